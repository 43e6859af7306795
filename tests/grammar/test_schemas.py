"""Schemas against the jsonschema library, in both directions."""

import datetime
import itertools
import json
import math
import operator
import random

import pytest
from support.constraints import (
    BOOLEAN,
    DRAFT_4,
    DRAFT_7,
    FORMATS,
    INTEGER,
    SCHEMAS,
    longest_gap,
    record,
    satisfies,
    string,
)

STYLES = [{}, {"ensure_ascii": False}, {"separators": (",", ":")}, {"indent": 2, "ensure_ascii": False}]


def spellings(documents):
    texts = dict.fromkeys(json.dumps(document, **style) for document in documents for style in STYLES)
    return [text for text in texts if longest_gap(text) <= 16]


def mutations(texts, rng, count):
    for _ in range(count):
        text = rng.choice(texts)
        at = rng.randrange(len(text))
        yield text[:at] + rng.choice(["", "", text[at] * 2, *'019-.e"\\,:[]{}aé ']) + text[at + rng.randint(0, 2) :]


@pytest.mark.sanitize
@pytest.mark.parametrize("name", SCHEMAS)
def test_every_walk_ends_in_a_valid_document(written, name):
    schema = SCHEMAS[name][0]
    texts = written("schema", schema, walks=30, max_tokens=1000)
    assert len(texts) >= 20
    assert [text for text in texts if not satisfies(schema, text) or longest_gap(text) > 16] == []


@pytest.mark.parametrize("vocabulary", ["smollm2", "llama3"])
def test_valid_documents_are_accepted_and_their_invalid_mutants_are_not(accepted, vocabulary):
    rng, n_invalid = random.Random(1), 0
    for schema, documents in SCHEMAS.values():
        texts = spellings(documents)
        assert all(satisfies(schema, text) for text in texts)
        assert accepted("schema", schema, texts, vocabulary=vocabulary) == texts
        invalid = [text for text in mutations(texts, rng, 60) if not is_valid(schema, text)]
        assert accepted("schema", schema, invalid, vocabulary=vocabulary) == []
        n_invalid += len(invalid)
    assert n_invalid > 30 * len(SCHEMAS)


def is_valid(schema, text):
    try:
        return satisfies(schema, text)
    except ValueError:
        return False


def random_text(rng, length):
    return "".join(rng.choices('ab "\\/\n\1é日🙂', k=length))


def random_case(rng, depth):
    """A schema, and a function that draws documents for it."""
    low = rng.randint(0, 2)
    high = low + rng.randint(0, 3)
    kind = rng.randrange(8 if depth else 4)
    if kind == 0:
        return string(minLength=low, maxLength=high), lambda: random_text(rng, rng.randint(low, high))
    if kind == 1:
        return INTEGER | {"minimum": -40 * low, "maximum": 70 * high}, lambda: rng.randint(-40 * low, 70 * high)
    if kind == 2:
        return {"type": "number", "exclusiveMinimum": low / 10}, lambda: low / 10 + 10 ** rng.uniform(-9, 20)
    if kind == 3:
        values = [random_text(rng, high), low, None, [high], {random_text(rng, 1): True}]
        return {"enum": values}, lambda: rng.choice(values)
    (first, draw_first), (second, draw_second) = random_case(rng, depth - 1), random_case(rng, depth - 1)
    if kind == 4:
        return {"anyOf": [first, second]}, lambda: rng.choice([draw_first, draw_second])()
    if kind == 5:
        schema = {"type": "array", "prefixItems": [first], "items": second, "minItems": low, "maxItems": high}
        return schema, lambda: [draw_second() if i else draw_first() for i in range(rng.randint(low, high))]
    names = list(dict.fromkeys(random_text(rng, rng.randint(0, 2)) for _ in range(6)))
    declared, others = names[:high], names[high:]
    required = [name for name in declared if rng.random() < 0.4]
    least = min(low, len(names))

    def draw():
        while len(chosen := [name for name in names if name in required or rng.random() < 0.5]) < least:
            pass
        return {name: draw_second() if name in others else draw_first() for name in chosen}

    properties = dict.fromkeys(declared, first)
    return record(**properties) | {"required": required, "additionalProperties": second, "minProperties": least}, draw


def test_seeded_schemas_take_their_documents_and_write_only_valid_ones(accepted, written):
    rng, n_written = random.Random(2), 0
    for _ in range(100):
        schema, draw = random_case(rng, 3)
        texts = spellings(draw() for _ in range(3))
        assert all(satisfies(schema, text) for text in texts)
        assert accepted("schema", schema, texts, vocabulary="smollm2") == texts
        texts = written("schema", schema, walks=5)
        assert all(satisfies(schema, text) for text in texts), schema
        n_written += len(texts)
    assert n_written > 300


def test_merged_schemas_take_what_fits_both_and_nothing_else(probe):
    rng, n_shared = random.Random(3), 0
    for _ in range(400):
        (first, draw), (second, _) = random_case(rng, 1), random_case(rng, 1)
        schema = {rng.choice(["allOf", "allOf", "oneOf"]): [first, second]}
        texts = [text for text in (json.dumps(draw()) for _ in range(5)) if "{" not in text]  # objects have an order
        reply = probe("schema", schema, texts=texts, walks=4, max_tokens=200)
        verdicts = [verdict in ("complete", "finished") for verdict in reply.get("verdicts", ["refused"] * len(texts))]
        valid = [satisfies(schema, text) for text in texts]
        assert all(map(operator.le, verdicts, valid)) if "oneOf" in schema else verdicts == valid, schema
        assert all(satisfies(schema, text) for text, end in reply.get("walks", []) if end != "incomplete"), schema
        n_shared += sum(verdicts)
    assert n_shared > 100


BOUNDS = [0, 1, -1, 0.1, -0.3, 9.99, 10, 100.5, 1e-5, -1.5e-7, 5e-324, 1e15, 1e16, 2**53 + 1, -(2**63), 123456.789]


@pytest.mark.parametrize("keyword", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"])
def test_bounds_hold_as_python_reads_the_number(accepted, written, keyword):
    near = [near for bound in BOUNDS for near in (bound, *(math.nextafter(bound, to) for to in (-1e99, 1e99)))]
    near += [math.floor(bound) + step for bound in BOUNDS for step in (-1, 0, 1)]
    usual = list(dict.fromkeys(repr(sign * number) for number in [*near, 1e100, 2.5e-100] for sign in (1, -1)))
    odd = [f"{n:{style}}" for n in near for style in (".25f", ".20E")] + ["1.00000000000000000001", "1e-400", "10e-1"]
    for bound in BOUNDS:
        schema = {"type": "number", keyword: bound}
        assert accepted("schema", schema, usual) == [text for text in usual if satisfies(schema, text)], bound
        assert all(satisfies(schema, text) for text in accepted("schema", schema, odd) + written("schema", schema))


def test_a_bound_beyond_int64_is_never_passed(accepted):
    texts = [str(n) for n in (0, 2**63, 2**64 - 1, 2**64)]
    assert accepted("schema", INTEGER | {"maximum": 2**64 - 1}, texts) == texts[:2]


def test_dates_follow_the_calendar(accepted):
    def exists(year, month, day):
        try:
            return datetime.date(year, month, day)
        except ValueError:
            return False

    days = [(2023, month, day) for month in range(14) for day in range(33)]
    days += [(year, 2, 29) for year in [*range(1890, 2010), *range(0, 10000, 100)]]
    texts = {day: '"{:04}-{:02}-{:02}"'.format(*day) for day in days}
    assert accepted("schema", string(format="date"), list(texts.values())) == [
        t for d, t in texts.items() if exists(*d)
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_formats(written, name):
    texts = written("schema", string(format=name), walks=200)
    assert len(texts) > 150
    assert [text for text in texts if not satisfies(string(format=name), text)] == []


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (BOOLEAN, ["\n true"], ["   true", "true ", "\ftrue"]),
        ({"type": "array"}, ["[" + "\n" * 16 + "]"], ["[" + "\n" * 17 + "]", "[1" + " " * 17 + "]", "[1,]", "[01]"]),
        (
            string(maxLength=1),
            [r'"\ud83d\uDE42"', r'"\u0041"', r'"\/"'],
            [r'"\ud83d"', r'"\ude42"', r'"\ud83d\u0041"', r'"\x"', '"\n"', '"e\u0301"'],
        ),
        (
            {"properties": {"é": BOOLEAN, "a": BOOLEAN}},
            [r'{"\u00E9":true,"éé":0}', '{"b":0,"a":true,"é":true}'],
            [r'{"\u00e9":0}', r'{"\u0061":0}', '{"a":true,"a":0}', r'{"b":0,"\u00e9":0}'],
        ),
        (
            {"minProperties": 3},
            ['{"é":0,"":0,"éé":0}', '{"a":{"a":0},"b":0,"c":0}'],
            ['{"a":0,"b":0,"a":0}', r'{"é":0,"b":0,"\u00e9":0}', r'{"\n":0,"\u000a":0,"c":0}'],
        ),
        ({"type": "number"}, ["1E+2", "-0.0e-0"], ["1e999", "9" * 400, "1.", ".5", "+1", "NaN"]),
        ({"const": 1.0}, ["1", "1.0"], ["true"]),
        ({"type": "array", "maxItems": 10**6, "items": string(maxLength=10**6)}, ['["a",""]'], ["[0]"]),
        ({"type": "array", "minItems": 10**6, "maxItems": 1e300}, [], ["[0]"]),
        (string(minLength=10**6, pattern="^a+$"), [], ['"a"']),
        (SCHEMAS["ambiguous"][0], ["[" * 300 + "0" + ",0]" * 300], ["[" * 300 + "0,0,0" + "]" * 300]),
        ({"uniqueItems": False, "x-vendor": {"not": 1}, "$defs": {"unused": {"if": 1}}}, ["[1,1]"], []),
    ],
)
def test_edges(accepted, schema, good, bad):
    assert accepted("schema", schema, good + bad) == good


def test_wide_schemas(accepted):
    names = [f"field {i}" for i in range(1000)]
    schema = record(**dict.fromkeys(names, BOOLEAN)) | {"required": [], "additionalProperties": {"enum": names}}
    good, bad = '{"field 3": true, "field 999": false, "field": "field 7"}', '{"field 3": "field 7"}'
    assert accepted("schema", schema, [good, bad], vocabulary="smollm2") == [good]
    union = {"oneOf": [record(value=INTEGER, tag={"const": name}) for name in names[:50]]}
    good, bad = (f'{{"value": 1, "tag": "field {i}"}}' for i in (49, 50))
    assert accepted("schema", union, [good, bad]) == [good]


def having(*names, **keywords):
    return {"type": "object", "properties": dict.fromkeys(names, BOOLEAN), **keywords}


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (having("a"), ["", "a"], ["x", "ax"]),
        (having(), [""], ["x"]),
        ({"type": "object"}, ["x"], []),
        (having("a", additionalProperties=True), ["ax"], []),
        (having("a", required=["x"]), ["ax"], ["axy"]),
        (having("a", minProperties=2), ["ax"], []),
        ({"allOf": [having("a"), having("b")]}, ["ab"], ["abx"]),
        ({"allOf": [having("a"), {"additionalProperties": BOOLEAN}]}, ["ax"], []),
        (having("b") | {"$ref": "#/$defs/a", "$defs": {"a": having("a")}}, ["ab"], ["abx"]),
        (having("a", anyOf=[having("b"), having("c")]), ["ab", "ac"], ["abc", "ax"]),
        ({"anyOf": [having("a"), having("b", required=["b"], additionalProperties=True)]}, ["a", "bx"], ["ax"]),
    ],
)
def test_closed_objects(accepted, written, schema, good, bad):
    texts = [json.dumps(dict.fromkeys(names, True)) for names in good + bad]
    assert accepted("schema", schema, texts) == texts
    assert accepted("schema", schema, texts, closed=True) == texts[: len(good)]
    assert all(satisfies(schema, text) for text in written("schema", schema, closed=True))


def test_closed_and_compact_documents_are_valid(written):
    for name, (schema, _) in SCHEMAS.items():
        texts = written("schema", schema, walks=10, max_tokens=1000, closed=True, compact=True)
        assert texts and all(satisfies(schema, text) and longest_gap(text) == 0 for text in texts), name


def object_text(names):
    return "{" + ",".join(f'"{name}":true' for name in names) + "}"


@pytest.mark.sanitize
def test_optional_properties_come_in_any_order_and_once(probe):
    rng, n_valid = random.Random(5), 0
    orders = [order for n in range(5) for order in itertools.product("abcd", repeat=n)]
    for _ in range(40):
        required = sorted(rng.sample("abcd", rng.randint(0, 3)))
        schema = having(*"abcd", required=required, additionalProperties=False, minProperties=rng.choice([0, 0, 2, 3]))
        schema["properties"][rng.choice("abcdxy")] = rng.choice([False, record(again={"$ref": "#/$defs/endless"})])
        schema["$defs"] = {"endless": record(again={"$ref": "#/$defs/endless"})}
        schema |= rng.choice([{}, {"maxProperties": rng.randint(1, 3)}])
        expected = [
            len(set(order)) == len(order)
            and [name for name in order if name in required] == required
            and satisfies(schema, object_text(order))
            for order in orders
        ]
        reply = probe("schema", schema, texts=[object_text(order) for order in orders], walks=5, max_tokens=300)
        if any(expected):
            assert [verdict == "finished" for verdict in reply["verdicts"]] == expected, schema
            assert all(satisfies(schema, text) for text, end in reply["walks"] if end == "finished"), schema
        else:
            assert "no text can satisfy" in reply["error"], schema
        n_valid += sum(expected)
    assert n_valid > 100


def test_undeclared_properties_follow_the_required_ones_and_bar_no_optional_one(accepted):
    good, bad = ["bax", "abxcy", "acxyb", "axyb"], ["xab", "abxb", "axx", "ax", "abcxyz"]
    schema = having(*"abc", required=["a"], minProperties=3, maxProperties=5)
    assert accepted("schema", schema, [object_text(names) for names in good + bad]) == [object_text(n) for n in good]


def test_hundreds_of_optional_properties_in_a_shuffled_order(accepted):
    names = [f"field_{i}" for i in range(300)]
    schema = having(*names, additionalProperties=False)
    random.Random(6).shuffle(names)
    texts = [object_text(names), object_text([*names[:40], names[7]])]
    assert accepted("schema", schema, texts, vocabulary="smollm2") == texts[:1]


@pytest.mark.parametrize("vocabulary", ["smollm2", "qwen3"])
def test_a_tagged_union_of_500(accepted, vocabulary):
    models = {
        f"M{i}": record(size=INTEGER, v={"const": 1}, kind={"const": f"k{i}"}, **{f"x{i}": BOOLEAN}) for i in range(500)
    }
    union = {"oneOf": [{"type": "null"}, *({"$ref": f"#/$defs/{name}"} for name in models)], "$defs": models}
    documents = [{"size": 1, "v": 1, "kind": f"k{i}", f"x{k}": True} for i, k in [(0, 0), (499, 499), (7, 8), (500, 5)]]
    texts = spellings([None, *documents])
    assert accepted("schema", union, texts, vocabulary=vocabulary) == [text for text in texts if satisfies(union, text)]
    titled = {"oneOf": [{"const": i, "title": str(i)} for i in range(2000)]}
    assert accepted("schema", titled, ["1999", "2000"], vocabulary=vocabulary) == ["1999"]


@pytest.mark.parametrize(
    "twin",
    [
        record(tag={"const": 3.0}),
        record(tag={"const": -0.0}),
        record(tag={"enum": [-1, 5]}),
        record(tag=INTEGER),
        {"type": "object", "required": ["tag"]},
    ],
)
def test_a_tag_hides_no_overlap(accepted, twin):
    union = {"oneOf": [*(record(tag={"const": i}) for i in range(20)), twin]}
    untyped = {"oneOf": [{"properties": {"tag": {"const": i}}, "required": ["tag"]} for i in range(3)]}
    texts = ["1", *(f'{{"tag":{i}}}' for i in range(-1, 21))]
    for schema in (union, untyped):
        assert accepted("schema", schema, texts) == [text for text in texts if satisfies(schema, text)]


@pytest.mark.parametrize("draft", [DRAFT_4, DRAFT_7, {}], ids=["4", "7", "2020"])
def test_the_siblings_of_a_reference_count_as_the_draft_says(accepted, probe, draft):
    def beside(**siblings):
        return {"$ref": "#/definitions/word", **siblings}

    draft = draft | {"definitions": {"word": string(maxLength=3)}}
    texts = ["[]", '[""]', '["a"]', '["abc"]', '["abcd"]', "[1]"]
    for siblings in [{"maxLength": 1}, {"type": "integer"}, {"enum": ["a"]}, {"allOf": [{"minLength": 2}]}]:
        schema = draft | {"type": "array", "items": beside(**siblings)}
        assert accepted("schema", schema, texts) == [text for text in texts if satisfies(schema, text)], siblings
    is_old = "$schema" in draft
    assert ("error" in probe("schema", draft | {"oneOf": [beside(maxLength=1), beside(minLength=2)]})) == is_old
    assert ("error" in probe("schema", draft | {"items": beside(unevaluatedItems=False, **{"$id": "a"})})) != is_old


def test_any_object(accepted, written):
    assert accepted("object", None, ["{}", '{"a": [1, {}]}', "[]", "1", "{} "]) == ["{}", '{"a": [1, {}]}']
    texts = written("object", None)
    assert len(texts) > 10 and all(satisfies({"type": "object"}, text) for text in texts)
