"""Input as people send it."""

import itertools
import json
import re

import pytest
from support.api import error_of, first_choice, scripted
from support.checkpoints import BOS_TOKEN

pytestmark = pytest.mark.sanitize

FIELDS = {"prompt": "é 🙂", "seed": 4, "max_tokens": 5, "temperature": 2, "logprobs": 1}
COMPACT = json.dumps(FIELDS, ensure_ascii=False).encode()


@pytest.fixture(scope="module")
def expected(tiny):
    return tiny.complete(**FIELDS)["choices"]


@pytest.mark.parametrize(
    "body",
    [
        COMPACT,
        b"\xef\xbb\xbf" + COMPACT,
        json.dumps(FIELDS, indent="\t").replace("\n", "\r\n").encode() + b"\r\n",
        {**FIELDS, "seed": 4.0, "max_tokens": 5.0, "temperature": 2.0, "logprobs": 1.0},
        {
            **FIELDS,
            **dict.fromkeys(["model", "n", "stop", "top_p", "logit_bias", "suffix", "stream", "stream_options"]),
        },
        {**FIELDS, "model": "test/tiny", "user": "someone", "stop": [], "logit_bias": {}, "stop_token_ids": []},
        {
            **FIELDS,
            "best_of": 1,
            "suffix": "",
            "response_format": {"type": "text"},
            "structured_outputs": {"json": None},
        },
        {**FIELDS, "bad_words": [], "logits_processors": [], "use_beam_search": False, "length_penalty": 1.0},
        {**FIELDS, "repetition_penalty": 1, "repeat_penalty": 1, "stream_options": {"include_usage": True}},
    ],
)
def test_other_spellings_give_the_same_reply(tiny, expected, body):
    status, headers, data = tiny.send("/v1/completions", body)
    assert (status, json.loads(data).get("choices")) == (200, expected), data
    assert "x-ignored-fields" not in headers


@pytest.mark.parametrize(
    "content_type", ["application/x-www-form-urlencoded", "text/plain", "application/json; charset=utf-8"]
)
def test_the_content_type_does_not_matter(tiny, expected, content_type):
    _, _, data = tiny.send("/v1/completions/?api-version=1", COMPACT, headers={"Content-Type": content_type})
    assert json.loads(data)["choices"] == expected


def test_nul_survives(tiny):
    choice = first_choice(tiny, prompt="x\0y", echo=True, return_token_ids=True, stop="b\1c", **scripted(b"ab\1c"))
    assert (choice["text"], choice["prompt_token_ids"]) == ("x\0ya", [120, 0, 121])
    assert first_choice(tiny, prompt="x", stop="b\0d", **scripted(b"ab\0c"))["text"] == "ab\0c"


@pytest.mark.parametrize("prompt", ["", [], [""], [[]]])
def test_an_empty_prompt_starts_from_bos(tiny, prompt):
    choice = first_choice(tiny, prompt=prompt, echo=True, return_token_ids=True, **scripted(b"a"))
    assert (choice["text"], choice["prompt_token_ids"]) == ("a", [BOS_TOKEN])


def test_half_a_surrogate_pair_becomes_the_replacement_character(tiny):
    """Python's codecs are the reference. The pieces meet in every order, and the last ends its string."""
    pieces = ["\ud83d", "\ude42", "\ud800", "\udbff", "\udc00", "\udfff", "\ud7ff", "\ue000", "\\", "ud83d", '"']
    texts = ["".join(parts) for parts in itertools.product(pieces, repeat=3)]
    expected = [text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace") for text in texts]
    body = json.dumps({"prompt": texts, "echo": True, "max_tokens": 0})
    in_capitals = re.sub(r"\\\\|\\u(\w{4})", lambda found: f"\\u{found[1].upper()}" if found[1] else found[0], body)
    for spelling in body, in_capitals:
        assert [choice["text"] for choice in tiny.call("/v1/completions", spelling.encode())["choices"]] == expected


def ignored(server, **fields):
    status, headers, _ = server.send("/v1/completions", {"prompt": "x", "max_tokens": 0, **fields})
    assert status == 200
    return headers["x-ignored-fields"]


def test_unknown_fields_are_named(tiny):
    fields = {"temprature": 1, "absent": None, "tokens": [1], "stream_options": {"include_usage": True, "extra": 1}}
    assert ignored(tiny, **fields) == ignored(tiny, stream=True, **fields) == "temprature, tokens, stream_options.extra"


def test_odd_keys_cannot_break_the_header(tiny):
    assert ignored(tiny, **{"a\r\nb: c": 1, "é,": 1, "": 1}) == 'a%0D%0Ab%3A%20c, %C3%A9%2C, ""'
    names = ignored(tiny, **{f"{i}" + "é" * 500: 1 for i in range(1000)})
    assert len(names) < 1300 and names.endswith(", ...")


@pytest.mark.parametrize("character", ["a", " ", "7"])
def test_a_long_run_of_one_character_is_answered(tiny, character):
    text = character * 200_000
    assert error_of(tiny.send("/v1/completions", {"prompt": text}), 400)["code"] == "context_length_exceeded"
    tokens = tiny.call("/tokenize", {"prompt": text})["tokens"]
    assert tiny.call("/detokenize", {"tokens": tokens}) == {"prompt": text}
