"""Constrained replies from the real server, judged by jsonschema and `re`."""

import json
import re

import pytest
from support.api import both_ways, error_of, first_choice
from support.checkpoints import END_TOKENS
from support.constraints import BOOLEAN, REGEXES, SCHEMAS, longest_gap, record, satisfies, string
from support.server import Server

pytestmark = pytest.mark.threaded

N_SEEDS = 20


def biases(*groups):
    return {byte: bias for text, bias in groups for byte in text}


# The tiny model is random, so it needs a push to close what it opens.
CLOSING = [(b'"]}', 4), (b",@.:", 3)]
BIASES = {
    "mild": biases(*CLOSING),
    "end tokens and whitespace": biases(*CLOSING, (END_TOKENS, 100), (b" \n", 3), (b"\0\xff\xc0", 100)),
    "escapes and split characters": biases(*CLOSING, (b"\\u", 4), (b"dD-e9\xed\xf4\xe0\x80\xa0", 3), (END_TOKENS, 4)),
}


def stopped_texts(server, bias, **constraint):
    fields = {"prompt": "Hello", "max_tokens": 400, "logit_bias": bias, "structured_outputs": constraint}
    choices = [first_choice(server, seed=seed, **fields) for seed in range(N_SEEDS)]
    return [choice["text"] for choice in choices if choice["finish_reason"] == "stop"]


@pytest.mark.parametrize("bias", BIASES)
@pytest.mark.slow
def test_a_reply_that_stops_satisfies_its_schema(tiny, bias):
    n_stopped = 0
    for name, (schema, _) in SCHEMAS.items():
        texts = stopped_texts(tiny, BIASES[bias], json=schema)
        assert texts, name
        assert [text for text in texts if not satisfies(schema, text) or longest_gap(text) > 16] == [], name
        n_stopped += len(texts)
    assert len(SCHEMAS) >= 30 and n_stopped > 0.8 * N_SEEDS * len(SCHEMAS)


@pytest.mark.parametrize("bias", BIASES)
def test_a_reply_that_stops_matches_its_regex(tiny, bias):
    for regex in REGEXES:
        texts = stopped_texts(tiny, BIASES[bias], regex=regex)
        assert len(texts) > 0.8 * N_SEEDS, regex
        assert [text for text in texts if not re.fullmatch(regex, text)] == [], regex


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": 7}}}}, r"\s*7"),
        ({"response_format": {"type": "json_object"}}, r"\s*\{\s*\}"),
        ({"structured_outputs": {"json": '{"const": 7}'}}, r"\s*7"),
        ({"structured_outputs": {"json_object": True}}, r"\s*\{\s*\}"),
        ({"structured_outputs": {"choice": ["é🙂", "日"]}}, "é🙂|日"),
        ({"structured_outputs": {"choice": [""]}}, ""),
        ({"guided_json": {"const": 7}}, r"\s*7"),
        ({"guided_regex": "[ab]{3}"}, "[ab]{3}"),
        ({"guided_choice": ["yes", "no"]}, "yes|no"),
        ({"structured_outputs": {"grammar": 'root ::= "é" [ab]{2}'}}, "é[ab]{2}"),
        *(({name: 'root ::= "a" | "b"'}, "a|b") for name in ("guided_grammar", "ebnf", "grammar")),
        ({"grammar": "", "guided_regex": "a"}, "a"),
    ],
)
def test_every_spelling_plain_and_streamed(tiny, fields, pattern):
    choices, _ = both_ways(tiny, prompt="Hello", n=3, seed=1, max_tokens=50, logit_bias=biases((b"}", 100)), **fields)
    assert all(re.fullmatch(pattern, choice["text"]) and choice["finish_reason"] == "stop" for choice in choices)


@pytest.mark.sanitize
@pytest.mark.parametrize(("schema", "pattern"), [(BOOLEAN, "true"), (True, "true"), (record(), r"\{\s{16}\}")])
def test_forced_whitespace_runs_out(tiny, schema, pattern):
    fields = {"logit_bias": biases((b" \n", 100), (b"t", 50)), "max_tokens": 30}
    choice = first_choice(tiny, prompt="Hello", guided_json=schema, **fields)
    assert re.fullmatch(r"\s{2}" + pattern, choice["text"]) and choice["finish_reason"] == "stop"


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "fields", [{"min_tokens": 10}, {"ignore_eos": True}, {"stop": "b"}, {"stop_token_ids": [ord("z")]}], ids=str
)
def test_only_the_constraint_decides_when_the_text_is_whole(tiny, fields):
    bias = biases((END_TOKENS, 100), (b"z", 100))
    choice = first_choice(tiny, prompt="Hello", guided_regex="abc", logit_bias=bias, **fields)
    assert (choice["text"], choice["finish_reason"]) == ("abc", "stop")


def test_an_end_token_is_legal_once_the_text_is_complete(tiny):
    fields = {"prompt": "Hello", "guided_regex": "a{3,}", "logit_bias": biases((END_TOKENS, 100)), "max_tokens": 8}
    for more, text, reason in [
        ({}, "aaa", "stop"),
        ({"min_tokens": 5}, "a" * 5, "stop"),
        ({"ignore_eos": True}, "a" * 8, "length"),
    ]:
        choice = first_choice(tiny, **fields, **more)
        assert (choice["text"], choice["finish_reason"]) == (text, reason)


def test_a_set_has_no_item_twice(tiny):
    schema = {"type": "array", "items": string(maxLength=1), "uniqueItems": True, "minItems": 3}
    texts = stopped_texts(tiny, biases((b'a"', 100), (b"]", 100)), json=schema)
    assert len(texts) == N_SEEDS and all(satisfies(schema, text) for text in texts)


def test_a_limit_of_a_million_is_just_a_limit(tiny):
    schema = {"type": "array", "maxItems": 10**6, "minItems": 2, "items": string(maxLength=10**6)}
    texts = stopped_texts(tiny, BIASES["mild"], json=schema)
    assert texts and all(satisfies(schema, text) for text in texts)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("guided_json", {"$ref": "#"}, "$ref"),
        ("guided_json", {"$ref": "#/$defs/gone"}, "#/$defs/gone"),
        ("guided_json", {"enum": []}, "enum"),
        ("guided_json", string(pattern="*x"), "pattern"),
        ("guided_json", "{", "invalid JSON"),
        ("guided_regex", "(a{1000}){1000}", "too complex"),
        ("guided_grammar", "root ::= a", "no definition of 'a', at line 1, column 10"),
        ("guided_choice", [], "at least one"),
        ("structured_outputs", {"regex": "a", "choice": ["a"]}, "only one"),
        ("response_format", {"type": "json_schema", "json_schema": {"schema": {"$dynamicRef": "#"}}}, "$dynamicRef"),
    ],
)
def test_a_faulty_constraint_gets_a_400(tiny, field, value, reason):
    error = error_of(tiny.send("/v1/completions", {"prompt": "Hello", field: value}), 400)
    assert error["param"].split(".")[0] == field and reason in error["message"]


def test_a_real_model_fills_in_a_schema():
    schema = record(country=string(maxLength=20), capital=string(maxLength=20))
    prompt = '{"country": "Italy", "capital": "Rome"}\nNow the same for France:\n'
    with Server("HuggingFaceTB/SmolLM2-135M-Instruct") as server:
        choice = first_choice(server, prompt=prompt, guided_json=schema, temperature=0, max_tokens=40)
    assert json.loads(choice["text"]) == {"country": "France", "capital": "Paris"}
