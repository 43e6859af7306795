"""What cannot be compiled is refused, with its reason."""

import sys

import pytest
from support.constraints import BOOLEAN, INTEGER, record, string

pytestmark = pytest.mark.sanitize


def chain(count, link):
    """Definitions that each lead to the next."""
    links = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(count)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(count): BOOLEAN}}


REFUSED = ["unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"]
TOO_MUCH = "too large or too complex"


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        *((record(a={keyword: INTEGER}), f"'{keyword}' at #/properties/a cannot be enforced") for keyword in REFUSED),
        ({"items": {"uniqueItems": True, "items": record()}}, "'uniqueItems' at #/items cannot"),
        ({"uniqueItems": True, "prefixItems": [INTEGER]}, "'uniqueItems' at # cannot"),
        ({"uniqueItems": True, "minItems": 257}, "more than 256 items"),
        ({"not": {"$ref": "#"}}, "'$ref' leads from # back"),
        ({"dependentSchemas": {"a": {"if": True, "then": {"$ref": "#"}}}}, "'$ref' leads from # back"),
        ({"dependentRequired": {"a": [1]}}, "'dependentRequired' at #"),
        ({"dependentRequired": {f"a{i}": [f"b{i}"] for i in range(9)}}, "at # combine in more than 256 ways"),
        ({"allOf": [{"contains": {"const": i}} for i in range(9)]}, "more than 8 conditions"),
        ({"patternProperties": {"*": True}}, "'patternProperties' at #: the regular expression has a quantifier"),
        ({"$ref": "#"}, "'$ref' leads from # back"),
        ({"anyOf": [BOOLEAN, {"allOf": [{"$ref": "#"}]}]}, "'$ref' leads from # back"),
        ({"$ref": "#/$defs/gone"}, "#/$defs/gone"),
        ({"$ref": "other.json"}, "must point into this schema"),
        ({"$ref": "#/required", "required": []}, "must be an object or a boolean"),
        ({"items": {"$id": "inner", "items": {"$ref": "#"}}}, "'$id'"),
        ({"enum": []}, "'enum' at #"),
        ({"const": 2**64 + 1}, "'const'"),
        ({"anyOf": []}, "'anyOf' at #"),
        ({"type": "text"}, "'type' at #"),
        ({"required": True}, "'required' at #"),
        ({"minLength": -1}, "'minLength' at #"),
        ({"minimum": "1"}, "'minimum' at #"),
        ({"multipleOf": 1e-13}, "'multipleOf' at #"),
        ({"multipleOf": 0}, "'multipleOf' at #"),
        ({"multipleOf": 10**12}, "'multipleOf' at #"),
        ({"minProperties": 10**6}, "'minProperties'"),
        (record(a=string(pattern="*x")), "'pattern' at #/properties/a: the regular expression has a quantifier"),
        ({"oneOf": [{"const": 1}, {"const": 1.0}]}, "no text that can be written"),
        ({"properties": {"a": 5}}, "#/properties/a must be an object or a boolean"),
        ([], "must be an object or a boolean"),
        (False, "no text can satisfy"),
        ({"type": "number", "exclusiveMinimum": sys.float_info.max}, "no text can satisfy"),
        ({"type": "integer", "exclusiveMaximum": -sys.float_info.max}, "no text can satisfy"),
        (record(a=INTEGER | {"minimum": 0.2, "maximum": 0.8}), "nothing fits the keywords at #/properties/a"),
        (string(pattern="^(aa)*$", minLength=3, maxLength=3), "no text can satisfy"),
        (record(again={"$ref": "#"}), "no text can satisfy"),
        ({"type": "object", "propertyNames": {"enum": ["a", "b"]}, "minProperties": 3}, "no text can satisfy"),
        (chain(1000, lambda inner: inner), "nested too deeply"),
        (chain(30, lambda inner: {"allOf": [inner, inner]}), TOO_MUCH),
        ({"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(40)]}, TOO_MUCH),
        ({"description": "a" * 2**20}, "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_schemas(probe, schema, reason):
    assert reason in probe("schema", schema)["error"]


@pytest.mark.parametrize(
    ("regex", "reason"),
    [
        *((regex, "nothing to repeat") for regex in ["*x", "a**", "^*", "(|+)"]),
        *((regex, "never closed") for regex in ["(a", "[a", "[]", "[a-"]),
        *((regex, "back-reference") for regex in [r"(a)\1", "(?P<a>b)(?P=a)"]),
        *((regex, "escape") for regex in ["\\", r"\q", r"\x1", r"\U00110000"]),
        *((regex, "bad range") for regex in ["[b-a]", r"[\d-z]"]),
        *((regex, TOO_MUCH) for regex in ["(a{1000}){1000}", "[ab]*a[ab]{40}", "((){99999}){99999}"]),
        ("a)", "never opened"),
        ("a{2,1}", "minimum exceeds"),
        (r"\Bx", "word boundary"),
        (r"\N{DASH}", "name"),
        *((regex, "Unicode property") for regex in [r"\p{Nope}", r"\p{L", r"\p", r"\p{}", r"\p{L]}", r"\pé"]),
        ("a*+", "possessive"),
        ("(?>a)", "atomic"),
        ("(?m)a", "flag"),
        ("(" * 5000 + ")" * 5000, "nested too deeply"),
        (r"a^b|\ud800", "no text can satisfy"),
        (5, "must be a string"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_regexes(probe, regex, reason):
    assert reason in probe("regex", regex)["error"]


@pytest.mark.parametrize("choices", [[], ["a", 1], "a"])
def test_choices(probe, choices):
    assert "list of at least one string" in probe("choice", choices)["error"]


def test_long_and_doubling_chains_of_definitions_work(accepted):
    nested = "[" * 2000 + "true" + "]" * 2000
    arrays = chain(2000, lambda inner: {"type": "array", "items": inner})
    assert accepted("schema", arrays, [nested, nested[1:-1]]) == [nested]
    assert accepted("schema", chain(30, lambda inner: {"anyOf": [inner, inner]}), ["true", "1"]) == ["true"]


@pytest.mark.parametrize("cache_bytes", [0, 64 << 20])
def test_too_much_ambiguity_fails_one_matcher_and_no_other(probe, accepted, cache_bytes):
    schema = {"anyOf": [{"type": "array", "items": {"$ref": "#"}, "maxItems": n} for n in range(400)]}
    for _ in range(2):
        reply = probe("schema", schema, texts=["[[[[]]]]"], cache_bytes=cache_bytes, may_fail=True)
        assert "too many ways" in reply["failure"]
    assert accepted("schema", BOOLEAN, ["true"], cache_bytes=cache_bytes) == ["true"]
