"""`truncate_prompt_tokens`, against the truncation of the tokenizers library."""

import pytest
from support.api import error_of, first_choice
from support.chat import CHAT
from support.checkpoints import tiny_checkpoint
from support.server import Server
from tokenizers import Tokenizer

CONTEXT = 64
TEXT = "the cat, 12 dogs and a bird; " * 30  # beyond twice the context, where counting otherwise stops


@pytest.fixture(scope="module")
def server():
    with Server(tiny_checkpoint("llama", add_bos=True), "--max-model-len", CONTEXT) as running:
        yield running


def prompt_ids(server, **fields):
    return first_choice(server, **{"max_tokens": 1, "return_token_ids": True, **fields})["prompt_token_ids"]


@pytest.mark.parametrize("side", [None, "left", "right"])
@pytest.mark.parametrize("adds_bos", [True, False])
def test_text_keeps_its_bos(server, side, adds_bos):
    reference = Tokenizer.from_file(str(tiny_checkpoint("llama", add_bos=True) / "tokenizer.json"))
    for text, most in (TEXT, 2), (TEXT, 20), ("the cat", 20):
        reference.enable_truncation(most, direction=side or "left")
        fields = {"truncate_prompt_tokens": most, "truncation_side": side, "add_special_tokens": adds_bos}
        assert prompt_ids(server, prompt=text, **fields) == reference.encode(text, add_special_tokens=adds_bos).ids


def test_ids_and_minus_one(server):
    ids = list(range(200))
    assert prompt_ids(server, prompt=ids, truncate_prompt_tokens=3) == ids[-3:]
    assert prompt_ids(server, prompt=ids, truncate_prompt_tokens=3, truncation_side="right") == ids[:3]
    for max_tokens, n_kept in (10, CONTEXT - 10), (0, CONTEXT - 1):
        assert prompt_ids(server, prompt=ids, truncate_prompt_tokens=-1, max_tokens=max_tokens) == ids[-n_kept:]


def test_an_echo_is_of_what_was_kept(server):
    fields = {"max_tokens": 0, "echo": True, "logprobs": 0, "seed": 1, "return_token_ids": True}
    cut = first_choice(server, prompt=TEXT, truncate_prompt_tokens=9, **fields)
    assert cut == first_choice(server, prompt=cut["prompt_token_ids"], **fields)


def test_a_conversation(server):
    body = {"messages": [{"role": "user", "content": TEXT}]}
    whole = server.call("/tokenize", body)["tokens"]
    reply = server.call(CHAT, {**body, "truncate_prompt_tokens": -1, "return_token_ids": True})
    assert reply["prompt_token_ids"] == whole[1 - CONTEXT :]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"truncate_prompt_tokens": 0}, "truncate_prompt_tokens"),
        ({"truncate_prompt_tokens": -2}, "truncate_prompt_tokens"),
        ({"truncate_prompt_tokens": -1, "max_tokens": CONTEXT}, "truncate_prompt_tokens"),
        ({"truncation_side": "top"}, "truncation_side"),
        ({"truncate_prompt_tokens": CONTEXT + 1}, "prompt"),
    ],
)
def test_what_cannot_be_done_is_named(server, fields, param):
    assert error_of(server.send("/v1/completions", {"prompt": TEXT, **fields}), 400)["param"] == param
