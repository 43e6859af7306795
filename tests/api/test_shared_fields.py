"""Chat and Responses honour the fields, and carry the members and headers, that the other tests try on completions."""

import json

import pytest
from support.api import error_of, first_choice, forced
from support.chat import CHAT, HELLO, prompt_of
from support.checkpoints import BOS_TOKEN, END_TOKENS, tiny_checkpoint
from support.server import Server

pytestmark = pytest.mark.sanitize

RESPONSES = "/v1/responses"
SEEDED = {"seed": 7, "max_tokens": 12}
# For each field, a value that changes the text, and the other fields that it takes to show that.
CHANGES = [
    ("seed", 8, {}),
    ("temperature", 0, {}),
    ("top_k", 2, {}),
    ("top_p", 0.1, {}),
    ("min_p", 0.9, {}),
    *((name, {"65": 100}, {}) for name in ("logit_bias", "logits_bias")),
    *((name, 100, forced(65)) for name in ("repetition_penalty", "repeat_penalty")),
    *((name, -2, {"temperature": 0}) for name in ("frequency_penalty", "presence_penalty")),
    *((name, 5, {}) for name in ("cfg_scale", "guidance_scale")),
    ("negative_prompt", [1, 2], {"cfg_scale": 5}),
    ("allowed_token_ids", [65, 66], {}),
    ("bad_words", ["AA"], forced(65)),
    ("min_tokens", 3, {"logit_bias": {END_TOKENS[0]: 100, 65: 50}}),
    ("ignore_eos", True, {"skip_special_tokens": False, **forced(END_TOKENS[0])}),
    ("skip_special_tokens", False, forced(BOS_TOKEN)),
    ("stop", "AAA", forced(65)),
    ("stop_token_ids", [65], forced(65)),
    ("include_stop_str_in_output", True, {"stop": "AAA", **forced(65)}),
    ("response_format", {"type": "json_object"}, {}),
    *(("structured_outputs", constraint, {}) for constraint in [{"json": {"const": 7}}, {"regex": "a+"}]),
    ("structured_outputs", {"choice": ["yes"]}, {}),
    ("guided_json", {"const": 7}, {}),
    ("guided_regex", "a+", {}),
    ("guided_choice", ["yes"], {}),
]


@pytest.mark.parametrize(("name", "value", "others"), CHANGES, ids=[change[0] for change in CHANGES])
def test_a_field_changes_the_text_as_in_completions(tiny, name, value, others):
    prompt, fields = prompt_of(tiny, HELLO), {**SEEDED, **others, name: value}
    expected = first_choice(tiny, prompt=prompt, **fields)["text"]
    assert expected != first_choice(tiny, prompt=prompt, **SEEDED, **others)["text"]
    assert tiny.call(CHAT, {"messages": HELLO, **fields})["choices"][0]["message"]["content"] == expected
    assert tiny.call(RESPONSES, {"input": HELLO, **fields})["output"][0]["content"][0]["text"] == expected


@pytest.mark.parametrize(
    ("path", "key", "details"),
    [(CHAT, "messages", "prompt_tokens_details"), (RESPONSES, "input", "input_tokens_details")],
)
def test_what_every_reply_carries(tiny, path, key, details):
    def n_cached(salt):
        body = {key: [{"role": "user", "content": "~" * 20}], "cache_salt": path + salt, "colour": "red", **SEEDED}
        _, headers, data = tiny.send(path, body, headers={"x-request-id": "trace"})
        reply = json.loads(data)
        assert (headers["x-request-id"], headers["x-ignored-fields"]) == ("trace", "colour")
        assert (reply["seed"], reply["system_fingerprint"]) == (7, tiny.complete(prompt="x")["system_fingerprint"])
        return reply["usage"][details]["cached_tokens"]

    assert [n_cached(salt) for salt in "aab"] == [0, 32, 0]
    assert error_of(tiny.send(path, {key: HELLO, "model": "other"}), 404)["code"] == "model_not_found"


def test_the_options_of_logprobs_in_chat(tiny):
    fields = {"logprobs": True, "logprobs_mode": "processed", "return_tokens_as_token_ids": True, "max_tokens": 1}
    (choice,) = tiny.call(CHAT, {"messages": HELLO, "allowed_token_ids": [65], **fields})["choices"]
    (entry,) = choice["logprobs"]["content"]
    assert (entry["token"], entry["logprob"], entry["bytes"]) == ("token_id:65", 0, [65])


def test_continuous_usage_in_chat(tiny):
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = tiny.stream(CHAT, messages=HELLO, max_tokens=3, stream_options=options, **forced(65))
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [1, 2, 3, 3]


def test_add_special_tokens_never_adds_a_bos_in_chat(tiny):
    body = {"messages": HELLO, "add_special_tokens": True, "return_token_ids": True, "max_tokens": 0}
    with Server(tiny_checkpoint("llama", add_bos=True)) as server:
        assert server.call(CHAT, body)["prompt_token_ids"] == tiny.call(CHAT, body)["prompt_token_ids"]
