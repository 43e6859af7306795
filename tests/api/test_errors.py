"""Every refusal has OpenAI's shape, the right status, and names its cause."""

import json
import re

import pytest
from support.api import error_of, joined_choices, open_request, read_reply
from support.checkpoints import CONTEXT, END_TOKENS, N_TOKENS

pytestmark = pytest.mark.sanitize

NUMBERS = ["temperature", "top_p", "min_p", "repetition_penalty", "frequency_penalty", "presence_penalty", "cfg_scale"]
INTEGERS = ["top_k", "seed", "max_tokens", "min_tokens", "n", "logprobs", "prompt_logprobs", "best_of"]
BOOLEANS = ["echo", "stream", "ignore_eos", "include_stop_str_in_output", "skip_special_tokens", "add_special_tokens"]
BOOLEANS += ["return_token_ids", "return_tokens_as_token_ids"]
ID_LISTS = ["prompt", "negative_prompt", "stop_token_ids", "allowed_token_ids"]
BAD_IDS = [N_TOKENS, -1, "abc", 1.5, 2**32, None]

# Field, and values as Python objects or, in bytes, as they are spelt in the body.
BAD_VALUES = [
    *((name, [b"1e39", b"1e999", b"-1e999", b"NaN", b"-Infinity", "nan", "1", []]) for name in NUMBERS + INTEGERS),
    *((name, [True]) for name in NUMBERS + INTEGERS if name != "logprobs"),
    *((name, [1.5]) for name in INTEGERS),
    *((name, [1, "true"]) for name in BOOLEANS),
    *((name, [5, {}, *([1, bad] for bad in BAD_IDS)]) for name in ID_LISTS),
    ("temperature", [-0.1]),
    ("top_k", [-2]),
    ("top_p", [-0.1, 1.01]),
    ("min_p", [-0.1, 1.01]),
    ("repetition_penalty", [0, -1, 1e-50]),
    ("repeat_penalty", [0]),
    ("frequency_penalty", [-2.01, 2.01]),
    ("presence_penalty", [-2.01, 2.01]),
    ("guidance_scale", [0.99]),
    ("seed", [2**63, -(2**63) - 1]),
    ("max_tokens", [-1]),
    ("min_tokens", [-1, 17]),
    ("n", [0, 129, 999999]),
    ("logprobs", [-1, N_TOKENS + 1, 999999]),
    ("prompt_logprobs", [-1, 999999]),
    ("logprobs_mode", ["raw_logits", 1]),
    ("model", [1]),
    ("prompt", [None, ["a", 1], [[1], [N_TOKENS]], [[[1]]], ["a"] * 4097]),
    ("allowed_token_ids", [[]]),
    ("stop_token_ids", [[1] * 1025]),
    ("stop", ["", [""], 5, [5], ["a"] * 65, "a" * 1025]),
    ("cache_salt", [5, "a" * 1025]),
    ("stream_options", [True]),
    ("logit_bias", [{str(bad): 1} for bad in [*BAD_IDS, "", "01", " 1", "9" * 30]]),
    ("logit_bias", [5, {"1": 101}, {"1": "1"}, b'{"1": NaN}', [0] * (N_TOKENS - 1), [0] * (N_TOKENS + 1)]),
    ("logit_bias", [[0] * (N_TOKENS - 1) + [last] for last in (-101, None)]),
]

UNIMPLEMENTED = {
    "suffix": "end",
    "best_of": 2,
    "use_beam_search": True,
    "typical_p": 0.5,
}


def refusals(server, name, values):
    for value in values:
        spelling = value if isinstance(value, bytes) else json.dumps(value).encode()
        prompt = b"" if name == "prompt" else b'"prompt": "x", '
        reply = server.send("/v1/completions", b'{%s"%s": %s}' % (prompt, name.encode(), spelling))
        assert reply[0] == 400, f"{name}: {spelling[:80]}"
        yield error_of(reply, 400)


@pytest.mark.parametrize(("name", "values"), BAD_VALUES, ids=[name for name, _ in BAD_VALUES])
def test_a_bad_value_is_named(tiny, name, values):
    for error in refusals(tiny, name, values):
        assert (error["type"], error["param"]) == ("invalid_request_error", name)
        assert f"'{name}'" in error["message"]


def test_the_message_gives_the_range(tiny):
    (error,) = refusals(tiny, "presence_penalty", [3])
    assert "from -2 to 2" in error["message"]


@pytest.mark.parametrize("name", UNIMPLEMENTED)
def test_what_is_not_implemented_is_refused(tiny, name):
    (error,) = refusals(tiny, name, [UNIMPLEMENTED[name]])
    assert error["param"] == name and "not supported" in error["message"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"cfg_scale": 2, "guidance_scale": 3}, "cfg_scale"),
        ({"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        ({"prompt": ["a"] * 33, "n": 128}, "prompt"),
    ],
)
def test_fields_that_are_wrong_together(tiny, fields, param):
    assert error_of(tiny.send("/v1/completions", {"prompt": "x", **fields}), 400)["param"] == param


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "invalid JSON"),
        (b'{"prompt": "x",\n "n": }', "line 2, column 7"),
        (b'{"prompt": "\xff"}', "0xff"),
        (b'{"prompt": "\\ud80"}', "invalid escape"),
        (b'{"prompt": \xe2\x82\xac\xe2}', "invalid JSON"),
        ('{"prompt": "x"}'.encode("utf-16"), "UTF-16"),
        (b'["x"]', "must be a JSON object"),
        (b"[" * 100_000, "128 levels"),
        (b'{"x": [' + b"{}," * (1 << 20) + b"{}]}", "more than 1048576 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body(tiny, body, message):
    assert message in error_of(tiny.send("/v1/completions", body), 400)["message"]


def test_the_body_limit(tiny):
    body = b'{"prompt": "x", "max_tokens": 0}'.ljust(16 << 20)
    assert tiny.send("/v1/completions", body)[0] == 200
    for too_large in body + b" ", body * 3:
        assert "16 MiB" in error_of(tiny.send("/v1/completions", too_large), 413)["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_leaves_no_room(tiny, stream):
    error = error_of(tiny.send("/v1/completions", {"prompt": [[1], [1] * (CONTEXT + 7)], "stream": stream}), 400)
    assert error["code"] == "context_length_exceeded"
    assert re.match(rf"This model's maximum context length is {CONTEXT}\b.*\b{CONTEXT + 7}\b", error["message"])


@pytest.mark.parametrize("stream", [False, True])
def test_settings_that_leave_nothing_to_draw(tiny, stream):
    fields = {"prompt": "x", "allowed_token_ids": END_TOKENS, "min_tokens": 1, "stream": stream}
    assert error_of(tiny.send("/v1/completions", fields), 400)["type"] == "invalid_request_error"


def test_unknown_routes_methods_and_models(tiny):
    assert "/v1/nothing" in error_of(tiny.send("/v1/nothing%FF"), 404)["message"]
    for path, method, allowed in ("/v1/completions", "GET", "POST"), ("/health", "DELETE", "GET, HEAD"):
        reply = tiny.send(path, method=method)
        assert method in error_of(reply, 405)["message"] and reply[1]["Allow"] == allowed
    for reply in tiny.send("/v1/models/other"), tiny.send("/v1/completions", {"model": "other", "prompt": "x"}):
        error = error_of(reply, 404)
        assert (error["code"], error["param"]) == ("model_not_found", "model")
        assert "'other'" in error["message"] and "'test/tiny'" in error["message"]


def test_refusals_leave_other_streams_unchanged(tiny):
    fields = {"prompt": "Hello", "seed": 1, "max_tokens": 40, "ignore_eos": True, "logprobs": 1}
    expected = tiny.complete(**fields)["choices"]
    for name, value in ("temperature", b"1e999"), ("n", 999999), ("prompt", [N_TOKENS]):
        client = open_request(tiny, {**fields, "stream": True})
        list(refusals(tiny, name, [value]))
        events = read_reply(client)[2].split(b"\n\n")[:-2]
        assert joined_choices([json.loads(event.removeprefix(b"data: ")) for event in events]) == expected
