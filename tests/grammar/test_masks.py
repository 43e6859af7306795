"""The short cuts that make masks fast change none of them."""

import pytest
from support.constraints import REGEXES, SCHEMAS, string

LIMITED_SCHEMAS = [
    string(maxLength=30),
    string(minLength=400, maxLength=420, pattern="^[a-z ]+$"),
    string(minLength=2, maxLength=400, pattern="ab"),
    string(minLength=7, maxLength=12, pattern="^(\\w\\w\\w|[^a-z]{5})+$"),
    {"anyOf": [string(minLength=n, maxLength=3 * n, pattern=f"^[^{n}]*{'e' * (n % 3)}$") for n in range(1, 6)]},
    string(pattern="^[^0-9]*(7[a-z]+)?$"),
    string(maxLength=9, pattern="^[^aé]+a$|e1"),
    {"type": "object", "minProperties": 3, "propertyNames": {"maxLength": 2}, "additionalProperties": {"const": 0}},
    {"type": "object", "minProperties": 3, "propertyNames": {"pattern": "^a+$"}, "additionalProperties": {"const": 0}},
    {"type": "array", "uniqueItems": True, "minItems": 4, "items": string(maxLength=1)},
]
LIMITED = [("schema", schema) for schema in LIMITED_SCHEMAS]
GRAMMARS = [
    *(("schema", schema) for schema, _ in SCHEMAS.values()),
    *LIMITED,
    *(("regex", regex) for regex in REGEXES),
]


@pytest.mark.parametrize(
    ("vocabulary", "grammars", "max_tokens"),
    [
        pytest.param("bytes", GRAMMARS, 500, marks=pytest.mark.sanitize, id="bytes"),
        pytest.param("smollm2", GRAMMARS[::3] + LIMITED, 20, id="smollm2"),
        pytest.param("qwen3", GRAMMARS[::8], 20, id="qwen3"),
        pytest.param("mistral", GRAMMARS[::8], 20, id="mistral"),
    ],
)
def test_masks_equal_trying_each_token(probe, vocabulary, grammars, max_tokens):
    for kind, source in grammars:
        assert len(probe(kind, source, vocabulary=vocabulary, walks=2, max_tokens=max_tokens, audit=True)["walks"]) == 2


@pytest.mark.sanitize
@pytest.mark.parametrize("cache_bytes", [0, 100000])
def test_a_tiny_cache_changes_nothing(probe, cache_bytes):
    for kind, source in GRAMMARS:
        roomy = probe(kind, source, walks=2, max_tokens=100)
        assert probe(kind, source, walks=2, max_tokens=100, cache_bytes=cache_bytes) == roomy
        assert len(roomy["walks"]) == 2


def test_a_hundred_limits_on_one_pattern_stay_within_a_masks_budget(accepted):
    schema = {"anyOf": [string(maxLength=20 + n, pattern="^[^0-9]*$") for n in range(100)]}
    texts = [f'"{"an old oak, " * n}"' for n in (9, 10)]
    assert accepted("schema", schema, texts, vocabulary="smollm2") == texts[:1]


@pytest.mark.parametrize("limits", [True, False])
def test_forty_patterns_stay_within_a_masks_budget_on_a_large_vocabulary(accepted, limits):
    branches = [string(pattern=f"^[^0-9]*({n})?$") | ({"maxLength": n} if limits else {}) for n in range(10, 50)]
    texts = ['"an old oak 13"', '"an old oak 12"', '"an old oak 50"']
    assert accepted("schema", {"anyOf": branches}, texts, vocabulary="qwen3") == texts[: 1 if limits else 2]
