"""The shape of /v1/completions: prompts, choices, streams, logprobs and usage."""

import json
import time

import pytest
from support.api import both_ways, first_choice, forced, joined_choices, scripted, token_ids
from support.checkpoints import BOS_TOKEN, END_TOKENS, N_TOKENS, tiny_checkpoint
from support.server import Server
from tokenizers import Tokenizer

pytestmark = [pytest.mark.sanitize, pytest.mark.threaded]

SEEDED = {"seed": 7, "max_tokens": 4, "ignore_eos": True}


def encode(text):
    return Tokenizer.from_file(str(tiny_checkpoint("llama") / "tokenizer.json")).encode(text).ids


def test_a_plain_reply(tiny):
    status, headers, data = tiny.send("/v1/completions", {"prompt": "xy", "seed": 5, **scripted(b"abc")})
    reply = json.loads(data)
    assert (status, headers["Content-Type"]) == (200, "application/json")
    assert reply.pop("id") == "cmpl-" + headers["x-request-id"]
    assert abs(reply.pop("created") - time.time()) < 3600
    assert reply.pop("system_fingerprint").startswith("fp_")
    assert reply == {
        "object": "text_completion",
        "model": "test/tiny",
        "seed": 5,
        "choices": [
            {"index": 0, "text": "abc", "logprobs": None, "finish_reason": "length", "stop_reason": None, "seed": 5}
        ],
        "usage": {
            "prompt_tokens": 2,
            "completion_tokens": 3,
            "total_tokens": 5,
            "prompt_tokens_details": {"cached_tokens": 0},
        },
    }


def test_a_stream_has_one_chunk_for_each_token(tiny):
    fields = {"prompt": "xy", **scripted(b"abc")}
    assert tiny.send("/v1/completions", {**fields, "stream": True})[1]["Content-Type"] == "text/event-stream"
    chunks = tiny.stream(**fields)
    parts = [chunk.pop("choices")[0] for chunk in chunks]
    assert [(part["text"], part["finish_reason"]) for part in parts] == [("a", None), ("b", None), ("c", "length")]
    assert chunks[0] == chunks[1] == chunks[2]
    assert chunks[0].keys() == {"id", "object", "created", "model", "system_fingerprint", "seed"}


def test_the_four_prompt_forms_agree(tiny):
    texts = ["Hello world", "the cat é"]
    ids = [encode(text) for text in texts]
    alone = [first_choice(tiny, prompt=text, return_token_ids=True, **SEEDED) for text in texts]
    assert [choice["prompt_token_ids"] for choice in alone] == ids
    assert first_choice(tiny, prompt=ids[0], return_token_ids=True, **SEEDED) == alone[0]
    for prompt in texts, ids:
        choices = tiny.complete(prompt=prompt, return_token_ids=True, **SEEDED)["choices"]
        assert choices == [alone[0], {**alone[1], "index": 1}]


def test_choices_come_prompt_by_prompt(tiny):
    choices = tiny.complete(prompt=[[65], [66]], n=3, return_token_ids=True, **SEEDED)["choices"]
    assert [choice["index"] for choice in choices] == list(range(6))
    assert [choice["prompt_token_ids"] for choice in choices] == [[65]] * 3 + [[66]] * 3
    assert len({tuple(choice["token_ids"]) for choice in choices}) == 6


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"prompt": ["Hello", " world é"], "n": 2, "logprobs": 2, "return_token_ids": True},
        {"echo": True, "logprobs": 3, "prompt_logprobs": 1, "return_tokens_as_token_ids": True},
        {"echo": True, "logprobs": 0, "max_tokens": 0},
        {"n": 3, "ignore_eos": False, "logit_bias": {END_TOKENS[0]: 6}, "logprobs": 1},
        {"cfg_scale": 2, "negative_prompt": "no", "logprobs": 1, "logprobs_mode": "processed", "top_k": 5},
    ],
)
def test_the_joined_stream_equals_the_plain_reply(tiny, fields):
    choices, _ = both_ways(tiny, **{"prompt": "Hello 日", **SEEDED, "max_tokens": 8, **fields})
    assert all(choice["finish_reason"] for choice in choices)


def test_a_reply_of_many_megabytes_arrives_whole(tiny):
    fields = {"prompt": list(range(64)), "n": 8, "echo": True, "logprobs": N_TOKENS, **SEEDED, "max_tokens": 1}
    choices, _ = both_ways(tiny, **fields)
    assert len(json.dumps(choices)) > 3 << 20
    assert {len(top) for choice in choices for top in choice["logprobs"]["top_logprobs"][1:]} == {N_TOKENS}


def test_special_tokens_are_added_to_text_only():
    with Server(tiny_checkpoint("llama", add_bos=True)) as server:

        def prompt_ids(prompt, **fields):
            return first_choice(server, prompt=prompt, max_tokens=0, return_token_ids=True, **fields)[
                "prompt_token_ids"
            ]

        assert prompt_ids("A") == [BOS_TOKEN, 65]
        assert prompt_ids("A", add_special_tokens=False) == prompt_ids([65]) == [65]
        assert server.call("/tokenize", {"prompt": "A"})["tokens"] == [BOS_TOKEN, 65]
        assert server.call("/tokenize", {"prompt": "A", "add_special_tokens": False})["tokens"] == [65]
        choice = first_choice(server, prompt="AB", echo=True, logprobs=0, **scripted(b"c"))
        assert (choice["text"], choice["logprobs"]["text_offset"]) == ("ABc", [0, 0, 1, 2])


def test_logprobs_in_the_legacy_shape(tiny):
    logprobs = first_choice(tiny, prompt="x", logprobs=2, **scripted(b"a\xe2\x82\xacb"))["logprobs"]
    assert logprobs["tokens"] == ["a", "bytes:\\xe2", "bytes:\\x82", "bytes:\\xac", "b"]
    assert logprobs["text_offset"] == [0, 1, 1, 1, 2]
    for token, logprob, top in zip(*map(logprobs.get, ["tokens", "token_logprobs", "top_logprobs"]), strict=True):
        assert top[token] == logprob < 0
        assert len(top) == (2 if token in list(top)[:2] else 3)
        assert list(top.values()) == sorted(top.values(), reverse=True)


def test_zero_logprobs_gives_the_chosen_token(tiny):
    logprobs = first_choice(tiny, prompt="x", logprobs=0, return_tokens_as_token_ids=True, **scripted(b"a"))["logprobs"]
    assert logprobs["tokens"] == ["token_id:97"]
    assert logprobs["top_logprobs"] == [{"token_id:97": logprobs["token_logprobs"][0]}]


def test_top_k_of_one_with_five_logprobs(tiny):
    fields = {"prompt": "Hello", "top_k": 1, "logprobs": 5, **SEEDED}
    raw = first_choice(tiny, **fields)["logprobs"]
    assert [len(top) for top in raw["top_logprobs"]] == [5] * 4
    assert raw["token_logprobs"] == [max(top.values()) for top in raw["top_logprobs"]]
    for mode in "processed", "processed_logprobs":
        processed = first_choice(tiny, logprobs_mode=mode, **fields)["logprobs"]
        assert processed["top_logprobs"] == [{token: 0} for token in raw["tokens"]]


def test_echo_scores_the_prompt(tiny):
    prompt = "Hello 日€<|im_end|> cat"
    for form in prompt, encode(prompt):
        choice = first_choice(tiny, prompt=form, echo=True, logprobs=1, **scripted(b"AB"))
        logprobs = choice["logprobs"]
        assert choice["text"] == prompt + "AB"
        euro = ["bytes:\\xe2", "bytes:\\x82", "bytes:\\xac"]
        assert logprobs["tokens"] == ["Hello", " ", "日", *euro, "<|im_end|>", " cat", "A", "B"]
        assert logprobs["text_offset"] == [0, 5, 6, 7, 7, 7, 8, 18, 22, 23]
        for key in "token_logprobs", "top_logprobs":
            assert [value is None for value in logprobs[key]] == [True] + [False] * 9


def test_echo_needs_neither_logprobs_nor_output(tiny):
    reply = tiny.complete(prompt="Hello", echo=True, max_tokens=0, return_token_ids=True)
    (choice,) = reply["choices"]
    assert (choice["text"], choice["token_ids"], choice["finish_reason"]) == ("Hello", [], "length")
    assert reply["usage"]["completion_tokens"] == 0


def test_echo_on_a_cached_prompt_equals_the_cold_values(tiny):
    fields = {"seed": 1, "prompt": list(range(40, 90)), "cache_salt": "echo", "max_tokens": 1, "temperature": 0}
    cold = first_choice(tiny, echo=True, logprobs=2, **{**fields, "cache_salt": "cold echo"})
    assert len(cold["logprobs"]["top_logprobs"]) == 51
    tiny.complete(**fields)
    for _ in "cached without scores", "cached with them":
        assert first_choice(tiny, echo=True, logprobs=2, **fields) == cold


def test_prompt_logprobs_are_the_echo_scores_in_another_shape(tiny):
    prompt = [72, 0x80, 33, 100]
    fields = {"prompt": prompt, "max_tokens": 0, "echo": True, "return_tokens_as_token_ids": True}
    choice = first_choice(tiny, logprobs=N_TOKENS, prompt_logprobs=2, **fields)
    first, *entries = choice["prompt_logprobs"]
    assert first is None
    for token, entry, top in zip(prompt[1:], entries, choice["logprobs"]["top_logprobs"][1:], strict=True):
        ranked = sorted(top, key=top.get, reverse=True)
        assert list(entry.items()) == [
            (
                name.removeprefix("token_id:"),
                {"logprob": top[name], "rank": ranked.index(name) + 1, "decoded_token": name},
            )
            for name in dict.fromkeys([f"token_id:{token}", *ranked[:2]])
        ]
    alone = first_choice(tiny, prompt=prompt, max_tokens=1, prompt_logprobs=0)
    assert alone["logprobs"] is None
    assert alone["prompt_logprobs"][2] == {"33": {**entries[1]["33"], "decoded_token": "!"}}


def test_the_end_token_is_counted_but_not_shown(tiny):
    reply = tiny.complete(prompt="x", logprobs=0, return_token_ids=True, **scripted([97, END_TOKENS[0], 98]))
    (choice,) = reply["choices"]
    assert (choice["text"], choice["token_ids"]) == ("a", [97, END_TOKENS[0]])
    assert choice["logprobs"]["tokens"] == ["a", "<|endoftext|>"]
    assert reply["usage"]["completion_tokens"] == 2


def test_usage_adds_up_cold_cached_streamed_and_with_n(tiny):
    def usage(n_prompt, n_output, n_cached):
        counts = {"prompt_tokens": n_prompt, "completion_tokens": n_output, "total_tokens": n_prompt + n_output}
        return {**counts, "prompt_tokens_details": {"cached_tokens": n_cached}}

    prompt = list(range(40))  # two full blocks of 16
    fields = {"prompt": prompt, "cache_salt": "usage", **SEEDED}
    assert tiny.complete(**fields)["usage"] == usage(40, 4, 0)
    assert tiny.complete(**fields)["usage"] == usage(40, 4, 32)
    assert tiny.complete(**fields, n=3)["usage"] == usage(40, 12, 32)
    assert tiny.complete(**{**fields, "prompt": [prompt, prompt, [1]]})["usage"] == usage(81, 12, 64)
    assert tiny.complete(**{**fields, "cache_salt": "another"}, n=3)["usage"] == usage(40, 12, 0)

    *chunks, last = tiny.stream(**fields, n=3, stream_options={"include_usage": True})
    assert (last["choices"], last["usage"]) == ([], usage(40, 12, 32))
    assert [chunk["usage"] for chunk in chunks] == [None] * 12
    chunks = tiny.stream(**fields, stream_options={"include_usage": True, "continuous_usage_stats": True})
    assert [chunk["usage"] for chunk in chunks] == [usage(40, n, 32) for n in (1, 2, 3, 4, 4)]
    assert joined_choices(chunks) == tiny.complete(**fields)["choices"]


def test_a_drawn_seed_replays(tiny):
    fields = {"prompt": "x", "max_tokens": 4}
    replies = [tiny.complete(**fields), tiny.complete(**fields, seed=-1), tiny.complete(**fields, seed=None)]
    assert len({reply["seed"] for reply in replies}) == 3
    for reply in replies:
        assert 0 <= reply["seed"] < 2**53
        assert tiny.complete(**fields, seed=reply["seed"])["choices"] == reply["choices"]


@pytest.mark.parametrize("seed", [0, -2, 2**53 + 1, 2**63 - 1, -(2**63)])
def test_any_int64_is_a_seed(tiny, seed):
    assert tiny.complete(prompt="x", max_tokens=0, seed=seed)["seed"] == seed


def test_max_tokens_is_16_unless_given(tiny):
    assert token_ids(tiny, prompt="x", **forced(97)) == [97] * 16
