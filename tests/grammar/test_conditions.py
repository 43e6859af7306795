"""Negation, conditions, patterns of names, sets and decimal multiples, against the jsonschema library."""

import decimal
import itertools
import json
import random
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter
from support.constraints import BOOLEAN, DRAFT_4, DRAFT_7, INTEGER, Colour, record, satisfies, string

SCALARS = [None, True, False, 0, 1, 2, -3, 0.5, 2.5, "", "a", "ab", "b", "é"]
NAMES = ["a", "b", "ab", "é"]
PATTERNS = ["a", "^a", "b$", r"^\w$", "^.?$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=2):
    kind = rng.randrange(4 if depth else 1)
    if kind == 0:
        return rng.choice(SCALARS)
    if kind == 1:
        return [random_value(rng, rng.randrange(depth)) for _ in range(rng.randint(0, 3))]
    return {name: random_value(rng, rng.randrange(depth)) for name in NAMES if rng.random() < 0.4}


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1) if rng.random() < 0.9 else rng.random() < 0.5

    def some(choices):
        return sorted(rng.sample(choices, rng.randint(1, 2)))

    sizes = [side + what for side in ("min", "max") for what in ("Length", "Items", "Properties")]
    leaves = [
        lambda: {"type": some(TYPES)},
        lambda: {"type": rng.choice(TYPES)},
        lambda: {"const": random_value(rng, rng.randint(0, 1))},
        lambda: {"enum": [random_value(rng, rng.choice([0, 0, 1])) for _ in range(3)]},
        lambda: {rng.choice(sizes): rng.randint(0, 2)},
        lambda: {rng.choice(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]): rng.choice([0, 1, 2.5])},
        lambda: {"multipleOf": rng.choice([0.5, 1.5, 2])},
        lambda: {"pattern": rng.choice(PATTERNS)},
        lambda: {"required": some(NAMES)},
        lambda: {"dependentRequired": {rng.choice(NAMES): some(NAMES)}},
        lambda: {"uniqueItems": True},
    ]
    branches = [
        lambda: {"not": inner()},
        lambda: {"not": inner()},
        lambda: {"oneOf": [inner() for _ in range(rng.randint(2, 3))]},
        lambda: {rng.choice(["anyOf", "allOf"]): [inner(), inner()]},
        lambda: {"if": inner()} | {name: inner() for name in some(["then", "else"])},
        lambda: {"properties": {name: inner() for name in some(NAMES)}},
        lambda: {"patternProperties": {pattern: inner() for pattern in some(PATTERNS)}},
        lambda: {"dependentSchemas": {rng.choice(NAMES): inner()}},
        lambda: {rng.choice(["additionalProperties", "propertyNames", "items"]): inner()},
        lambda: {"prefixItems": [inner()]},
        lambda: {"contains": inner(), rng.choice(["minContains", "maxContains", "title"]): rng.randint(0, 2)},
    ]
    schema = {}
    for _ in range(rng.randint(1, 3 if depth else 2)):
        schema |= rng.choice(branches if depth and rng.random() < 0.65 else leaves)()
    return schema


def compare_with_jsonschema(probe, seed, n_schemas):
    """Gives how many valid documents were tried, and how many of those were accepted."""
    rng, n_valid, n_accepted = random.Random(seed), 0, 0
    for _ in range(n_schemas):
        schema = random_schema(rng, rng.randint(1, 3))
        validator = jsonschema.Draft202012Validator(schema)
        values = [random_value(rng) for _ in range(20)]
        reply = probe(
            "schema", schema, texts=[json.dumps(value) for value in values], by_bytes=True, walks=6, max_tokens=60
        )
        if "error" in reply:
            assert any(cause in reply["error"] for cause in ("no text", "uniqueItems", "ways", "too large")), schema
            continue
        for value, verdict in zip(values, reply["verdicts"], strict=True):
            is_valid = validator.is_valid(value)
            assert is_valid or verdict != "complete", (schema, value)
            n_valid += is_valid
            n_accepted += verdict == "complete"
        for text, progress in reply["walks"]:
            assert progress == "incomplete" or validator.is_valid(json.loads(text)), (schema, text)
    return n_valid, n_accepted


def test_seeded_conditions_allow_nothing_invalid_and_most_that_is_valid(probe):
    n_valid, n_accepted = compare_with_jsonschema(probe, 1, 400)
    assert n_accepted > 0.85 * n_valid > 2000


def flags(*names, **keywords):
    return {"type": "object", "properties": dict.fromkeys(names, BOOLEAN), **keywords}


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


def set_of(items, **keywords):
    return array(items, uniqueItems=True, **keywords)


def subsets(*names):
    choices = itertools.product([None, True, False], repeat=len(names))
    return [{name: value for name, value in zip(names, values, strict=True) if value is not None} for values in choices]


def lists(*items):
    return [list(chosen) for n in range(5) for chosen in itertools.product(items, repeat=n)]


IS_A = {"properties": {"a": {"const": True}}}
NUMBERS = [n / 4 if n % 4 else n // 4 for n in range(-20, 21)]
EXACT = {
    "not required": (flags(*"abc", **{"not": {"required": ["a", "b"]}}), subsets(*"abc")),
    "one of required": (flags(*"abc", oneOf=[{"required": ["a"]}, {"required": ["b", "c"]}, IS_A]), subsets(*"abc")),
    "if": (flags(*"abc", **{"if": IS_A, "then": {"required": ["b"]}, "else": {"required": ["c"]}}), subsets(*"abc")),
    "dependencies": (DRAFT_7 | flags(*"abc", dependencies={"a": ["c"], "c": IS_A}), subsets(*"abc")),
    "patterns": (
        {"patternProperties": {"a": {"const": True}, "b$": BOOLEAN}, "additionalProperties": {"const": False}},
        subsets("a", "ab", "b", "c"),
    ),
    "names": (
        {"propertyNames": {"anyOf": [{"const": "ab"}, {"maxLength": 1, "not": {"const": "b"}}]}},
        subsets("a", "ab", "b", "bb"),
    ),
    "not listed": ({"not": {"enum": [1, "a", [1], {"a": True}]}}, [*SCALARS, *lists(1, 2), *subsets("a", "b")]),
    "not an integer": ({"oneOf": [INTEGER, {"type": "number", "maximum": 2}]}, NUMBERS),
    "multiples": ({"multipleOf": 0.75, "not": {"multipleOf": 1.5}, "minimum": -3}, NUMBERS),
    "common multiples": ({"allOf": [{"multipleOf": 0.75}, {"multipleOf": 0.5}], "enum": NUMBERS}, NUMBERS),
    "contains": (array(INTEGER, contains={"minimum": 2}, minContains=2, maxContains=3, minItems=3), lists(1, 2, "a")),
    "old contains": (DRAFT_7 | {"contains": {"const": 1}, "minContains": 0, "maxItems": 3}, lists(1, 2)),
    "not items": ({"not": {"prefixItems": [INTEGER], "items": string()}}, lists(1, "a")),
    "set of strings": (set_of(string(), minItems=2, maxItems=3), lists("", "a", "ab", "é")),
    "set of few strings": (set_of(string(pattern="^[ab]?$")), lists("", "a", "b", "c")),
    "set of integers": (set_of(INTEGER | {"minimum": -1, "maximum": 10}), lists(-1, 1, 10, 11)),
    "set of values": (
        set_of({"anyOf": [{"enum": [1, "a", [1]]}, {"enum": [1.0, None]}]}, minItems=2),
        lists(1, "a", [1], None),
    ),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("name", EXACT)
def test_everyday_conditions_are_exact(accepted, written, name):
    schema, values = EXACT[name]
    texts = [json.dumps(value) for value in values]
    valid = [text for text in texts if satisfies(schema, text)]
    assert 0 < len(valid) < len(texts)
    assert accepted("schema", schema, texts, by_bytes=True) == valid
    texts = written("schema", schema, walks=8, max_tokens=200, audit=True, cache_bytes=100000)
    assert texts and all(satisfies(schema, text) for text in texts)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (set_of(string()), ['["a","A"]'], [r'["a","\u0061"]', r'["/","\/"]']),
        (set_of({"type": "number"}), ["[1,1.5,2]", "[1.0,1.5]"], ["[1,1.0]", "[1.5,1.50]", "[0.0,-0.0]", "[1,1e0]"]),
        (set_of(True), ['["a","b",1,2,null,{}]'], ["[{},{}]", '["a",1,"a"]', "[true,true]"]),
        (set_of(record(), maxItems=1), ["[{}]"], ["[{},{}]"]),
        ({"not": INTEGER}, ["1.5"], ["1.0", "1e0", "1.00000000000000000001"]),
        ({"type": "integer", "not": {"multipleOf": 1.5}}, ["1"], ["7095966331514302"]),
        ({"not": {"const": 0.1}}, ["0.11"], ["0.10", "1e-1", "0.100000000000000001"]),
        ({"not": {"pattern": r"^\w$"}}, ['"-"'], ['"é"', r'"a\n"']),
        ({"not": {"additionalProperties": INTEGER}}, ['{"x":true}'], ['{"x":true,"x":1}', "{}"]),
        (
            {"patternProperties": {r"^\w$": INTEGER}, "properties": {"é": True}},
            ['{"é":1}'],
            ['{"é":true}', '{"ü":true}'],
        ),
        (DRAFT_7 | {"prefixItems": [{"type": "number"}], "items": INTEGER}, ["[1,2]"], ["[1.5,2]"]),
        (DRAFT_4 | {"not": {"minimum": 1, "exclusiveMinimum": True}}, ["1"], ["1.5"]),
        (DRAFT_4 | {"not": {"contains": INTEGER, "type": "array"}}, ["1"], ["[]"]),
        ({"not": {"dependencies": {"a": ["b"]}, "type": "object"}}, ["1"], ['{"a":1}']),
        ({"not": {"format": "date", "type": "string"}}, ["1"], ['"a"']),
    ],
)
def test_what_readers_could_take_for_invalid_is_left_out(accepted, schema, good, bad):
    assert accepted("schema", schema, good + bad) == good


def test_closed_objects_keep_their_patterns(accepted):
    schema = flags("a", patternProperties={"^x": BOOLEAN})
    assert accepted("schema", schema, ['{"a":true,"xy":true}', '{"y":true}'], closed=True) == ['{"a":true,"xy":true}']


def test_multiples_are_those_of_the_decimal(accepted, written):
    texts = [str(decimal.Decimal(n).scaleb(-3)) for n in range(-300, 300)]
    for divisor in ("0.01", "0.07", "0.125"):
        schema = {"type": "number", "multipleOf": float(divisor)}
        multiples = [text for text in texts if decimal.Decimal(text) % decimal.Decimal(divisor) == 0]
        assert accepted("schema", schema, texts, by_bytes=True) == multiples
        assert all(decimal.Decimal(text) % decimal.Decimal(divisor) == 0 for text in written("schema", schema))


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    age: int


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    age: int
    tricks: int


@pytest.mark.parametrize(
    ("annotation", "document"),
    [
        (set[str], ["a", "b"]),
        (set[int | None], [1, 2, None]),
        (frozenset[Colour], ["grün", "red"]),
        (dict[Annotated[str, Field(pattern="^x", max_length=3)], int], {"xa": 1}),
        (Annotated[decimal.Decimal, Field(multiple_of=decimal.Decimal("0.01"), le=1000)], 0.07),
        (Annotated[float, Field(multiple_of=0.5)], 2.5),
        (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog", "age": 1, "tricks": 2}),
    ],
)
def test_pydantic_reads_what_its_schema_writes(accepted, written, annotation, document):
    adapter = TypeAdapter(annotation)
    schema = adapter.json_schema()
    assert accepted("schema", schema, [json.dumps(document)], vocabulary="smollm2")
    texts = written("schema", schema, closed=True)
    assert len(texts) > 10
    for text in texts:
        if not text.strip().startswith('"'):  # a Decimal's schema allows any string
            value = adapter.validate_json(text)
            assert not isinstance(value, set | frozenset) or len(value) == len(json.loads(text))


def test_a_long_set_on_a_large_vocabulary(accepted):
    words = [f"tag {i}" for i in range(10)]
    texts = [json.dumps(words), json.dumps([*words, words[7]])]
    assert accepted("schema", set_of(string(maxLength=20)), texts, vocabulary="qwen3") == texts[:1]
    texts = [json.dumps(list(range(n))) for n in (256, 257)]
    assert accepted("schema", set_of(INTEGER), texts, by_bytes=True) == texts[:1]


def test_a_chain_of_conditions_on_one_tag_does_not_multiply(accepted):
    def rule(i):
        return {"if": {"properties": {"tag": {"const": i}}}, "then": {"required": [f"x{i}"]}}

    schema = {
        "type": "object",
        "properties": {"tag": INTEGER},
        "required": ["tag"],
        "allOf": [rule(i) for i in range(40)],
    }
    texts = ['{"tag":39,"x39":0}', '{"tag":40}', '{"tag":39,"x38":0}']
    assert accepted("schema", schema, texts, vocabulary="smollm2") == texts[:2]
