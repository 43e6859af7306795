"""Regular expressions and choices against Python's `re`."""

import itertools
import json
import random
import re
import unicodedata

import pydantic_core
import pytest
from support.constraints import REGEXES, string


@pytest.mark.sanitize
@pytest.mark.parametrize("regex", REGEXES)
def test_both_directions(accepted, written, regex):
    assert all(re.fullmatch(regex, text) for text in REGEXES[regex])
    assert accepted("regex", regex, REGEXES[regex]) == REGEXES[regex]
    texts = written("regex", regex, walks=100)
    assert len(texts) > 90
    assert [text for text in texts if not re.fullmatch(regex, text)] == []


def fixed_width(rng, depth):
    """What Python can look behind for."""
    pieces = ["a", "b", "[^a]", ".", "^", "$", "(?:ab|ba)", f"(?{rng.choice('=!')}{random_regex(rng, depth // 2)})"]
    if depth:
        pieces.append(f"(?<{rng.choice('=!')}{fixed_width(rng, depth - 1)})")
    return "".join(rng.choices(pieces, k=rng.randint(1, 2)))


def random_regex(rng, depth):
    kind = rng.randrange(8) if depth else 0
    if kind == 0:
        return rng.choice(["a", "b", "é", "[ab]", "[^a]", ".", "", "^", "$", "a", "b"])
    first, second = random_regex(rng, depth - 1), random_regex(rng, depth - 1)
    if kind == 1:
        return f"(?:{first}){rng.choice(['*', '+', '*?', '{2,}'])}"
    if kind == 2:
        return f"({first}){rng.choice(['?', '{2}', '{1,2}', '{,2}'])}"
    if kind == 3:
        return f"(?{rng.choice('=!')}{first}){second}"
    if kind == 4:
        return f"{first}(?<{rng.choice('=!')}{fixed_width(rng, depth - 1)}){second}"
    return f"({first}|{second})" if kind == 5 else first + second


@pytest.mark.sanitize
def test_seeded_expressions_match_what_python_matches(probe):
    rng, n_matches = random.Random(4), 0
    texts = ["".join(letters) for n in range(5) for letters in itertools.product("abé", repeat=n)]
    for regex in (random_regex(rng, 4) for _ in range(600)):
        whole = probe("regex", regex, texts=texts)
        within = probe("schema", string(pattern=regex), texts=[json.dumps(text) for text in texts])
        for reply, match in [(whole, re.fullmatch), (within, re.search)]:
            assert "no text can satisfy" in reply.get("error", "no text can satisfy"), regex
            found = [verdict in ("complete", "finished") for verdict in reply.get("verdicts", [""] * len(texts))]
            assert found == [bool(match(regex, text)) for text in texts], regex
            n_matches += sum(found)
    assert n_matches > 10000


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "regex",
    [r"^[a.]+(?<!\.)$", r"^(?:(?!a\.).)*$", r"\ba\b", r"^(?!.*\ba\b)", r"(?<=^a)\.(?!$)", r"^(?:a|(?<!\.)\.)+(?!a$)"],
)
def test_look_arounds_and_word_boundaries(accepted, regex):
    texts = ["".join(letters) for n in range(6) for letters in itertools.product("a. ", repeat=n)]
    expected = [json.dumps(text) for text in texts if re.search(regex, text)]
    assert 10 < len(expected) < len(texts)
    assert accepted("schema", string(pattern=regex), [json.dumps(text) for text in texts]) == expected


def characters():
    """Both sides of every change of category, which is where classes begin and end."""
    kinds = [(unicodedata.category(chr(c)), chr(c).isspace()) for c in range(0x110000)]
    edges = {c + side for c in range(1, len(kinds)) if kinds[c] != kinds[c - 1] for side in (-1, 0)}
    return [chr(c) for c in sorted(edges | {*range(0x180), 0x212A, 0x1E4F0, 0x31350}) if kinds[c][0] != "Cs"]


def test_classes_never_exceed_pythons_and_equal_them_in_the_first_plane(accepted):
    texts = characters()
    for regex in [r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"[^\W\d]", r"(?a)\W", "."]:
        ours, pythons = set(accepted("regex", regex, texts)), {text for text in texts if re.fullmatch(regex, text)}
        assert ours <= pythons, regex
        assert {c for c in pythons - ours if c <= "\uffff" and unicodedata.category(c) != "Cn"} == set(), regex


def test_general_categories_are_pythons(accepted):
    texts = [c for c in characters() if c < "\U000f0000"]
    assigned = {c: kind for c in texts if (kind := unicodedata.category(c)) != "Cn"}
    for regex, belongs in {
        r"\p{L}": lambda kind: kind[0] == "L",
        r"\PL": lambda kind: kind[0] != "L",
        r"[\p{Uppercase_Letter}\p{gc=Nd}]": lambda kind: kind in ("Lu", "Nd"),
        r"[^\p{P}\p{Symbol}]": lambda kind: kind[0] not in "PS",
        r"(?!\p{^M}).": lambda kind: kind[0] == "M",
    }.items():
        ours = [c for c in accepted("regex", regex, texts) if c in assigned]
        assert ours == [c for c, kind in assigned.items() if belongs(kind)], regex


@pytest.mark.parametrize(
    "pattern",
    [r"^\p{L}{1,100}$", r"^\p{Greek}$", r"^\p{Script=Han}$", r"^\P{Latin}$", r"^\p{Emoji}$", r"(?i)^\P{Lu}$"],
)
def test_properties_never_exceed_pydantics(accepted, pattern):
    validator = pydantic_core.SchemaValidator(pydantic_core.core_schema.str_schema(pattern=pattern))
    texts = accepted("schema", string(pattern=pattern), [json.dumps(c) for c in characters()])
    assert len(texts) > 10
    assert [text for text in texts if not validator.isinstance_python(json.loads(text))] == []


@pytest.mark.parametrize("regex", ["(?i)[a-zà-ӿẀ-ⓩ]", "(?i)[^a-z]", "(?i)[^ſµ]", "(?ia)[^k]", "(?i)(?!s|İ)."])
def test_ignoring_case_never_exceeds_python(accepted, regex):
    texts = accepted("regex", regex, [chr(c) for c in range(0x2500)])
    assert len(texts) > 50
    assert [text for text in texts if not re.fullmatch(regex, text)] == []


def test_a_pattern_keeps_to_what_ecmascript_accepts_too(accepted):
    texts = [json.dumps(text) for text in ["1a!", "١a!", "1é!", "1a\r", "1a!\n"]]
    assert accepted("schema", string(pattern=r"^\d\w.$"), texts) == texts[:1]


@pytest.mark.sanitize
def test_choices(probe):
    choices = ["a", "ab", "日本", "x\0.*", "a"]
    reply = probe("choice", choices, texts=["", "a", "ab", "日本", "x\0.*", "x\0", "b"], walks=40, max_tokens=10)
    assert reply["verdicts"] == ["incomplete", "complete", *["finished"] * 3, "incomplete", "refused"]
    assert {text for text, _ in reply["walks"]} == set(choices)
    assert probe("choice", [""], texts=[""])["verdicts"] == ["finished"]


def test_a_byte_that_the_vocabulary_lacks_is_no_dead_end(probe, written):
    assert set(written("regex", "a\x04|b", vocabulary="smollm2")) == {"b"}
    assert "no text can satisfy" in probe("choice", ["\x04"], vocabulary="smollm2")["error"]
    assert {json.loads(text) for text in written("schema", {"const": "\x04"}, vocabulary="smollm2")} == {"\x04"}
