"""The rules of sampling that no single field shows, through the API."""

import math
import shutil

import numpy as np
import pytest
from scipy.special import log_softmax
from support.api import first_choice, token_ids
from support.checkpoints import END_TOKENS, N_TOKENS, tiny_checkpoint
from support.model_files import edit_json
from support.server import Server

pytestmark = pytest.mark.sanitize

PROMPT = [65, 65, 66]
TOKENS = [65, 66, 67, 68]


def logprobs(server, **fields):
    """By id, of the tokens that can come first."""
    everything = {"logprobs": N_TOKENS, "return_tokens_as_token_ids": True, "max_tokens": 1}
    (top,) = first_choice(server, prompt=PROMPT, **everything, **fields)["logprobs"]["top_logprobs"]
    return {int(name.removeprefix("token_id:")): logprob for name, logprob in top.items()}


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"top_k": 2, "top_p": 0.6}, [0.5]),
        ({"min_p": 0.5, "top_p": 0.6}, [0.5, 0.3]),
        ({"temperature": 2, "top_p": 0.7}, np.sqrt([0.5, 0.3, 0.15])),
    ],
)
def test_the_order_of_the_filters(tiny, fields, kept):
    raw = logprobs(tiny)
    bias = {token: math.log(p) - raw[token] for token, p in zip(TOKENS, [0.5, 0.3, 0.15, 0.05], strict=True)}
    got = logprobs(tiny, logit_bias=bias, allowed_token_ids=TOKENS, logprobs_mode="processed", **fields)
    assert got == pytest.approx(dict(zip(TOKENS, log_softmax(np.log(kept)), strict=False)), abs=1e-4)


def test_frequency_and_presence_do_not_count_the_prompt(tiny):
    processed = logprobs(tiny, frequency_penalty=2, presence_penalty=2, logprobs_mode="processed")
    assert processed == pytest.approx(logprobs(tiny), abs=1e-4)


def test_raw_logprobs_are_those_of_the_conditional_branch(tiny):
    assert logprobs(tiny, cfg_scale=3, negative_prompt="no") == logprobs(tiny)


def test_neighbouring_seeds_share_no_choice(tiny):
    fields = {"prompt": PROMPT, "n": 4, "max_tokens": 8, "temperature": 5, "ignore_eos": True, "return_token_ids": True}
    choices = [choice for seed in (5, 6) for choice in tiny.complete(seed=seed, **fields)["choices"]]
    assert len({tuple(choice["token_ids"]) for choice in choices}) == 8


def test_the_largest_n_and_a_best_of_that_asks_for_no_more(tiny):
    fields = {"prompt": PROMPT, "n": 128, "max_tokens": 1, "seed": 1}
    choices = tiny.complete(**fields)["choices"]
    assert len(choices) == 128 and tiny.complete(best_of=128, **fields)["choices"] == choices


def test_the_last_of_64_stop_strings_is_matched(tiny):
    stops = [f"b{number}" for number in range(63)] + ["aa"]
    assert token_ids(tiny, prompt=PROMPT, stop=stops, allowed_token_ids=[ord("a")]) == [ord("a")] * 2


def test_without_a_bos_an_empty_prompt_starts_from_the_end_token(tmp_path):
    model = shutil.copytree(tiny_checkpoint("llama"), tmp_path / "model")
    edit_json(model / "tokenizer_config.json", bos_token=None)
    for name in "config.json", "generation_config.json":
        edit_json(model / name, bos_token_id=None)
    with Server(model) as server:
        assert first_choice(server, prompt="", return_token_ids=True)["prompt_token_ids"] == [END_TOKENS[0]]
