"""The language, against Jinja as transformers sets it up."""

import math
import random
import struct
import unicodedata

import pytest
from template import programs
from template.renderers import compare, reference, render, render_each

INPUTS = [{"untrusted": programs.VARIABLES}]


def assert_mostly_equal(templates, least_equal, most_refused):
    equal, refused = compare(templates, INPUTS)
    assert len(equal) >= least_equal * len(templates)
    assert len(refused) <= most_refused * len(templates), refused


@pytest.mark.parametrize(
    ("count", "seed"),
    [pytest.param(1500, 1, marks=pytest.mark.sanitize), pytest.param(20000, 2, marks=pytest.mark.full)],
)
def test_random_expressions(count, seed):
    assert_mostly_equal(programs.expressions(count, seed), 0.7, 0.005)


@pytest.mark.parametrize(
    ("count", "seed"), [pytest.param(150, 1, marks=pytest.mark.sanitize), pytest.param(2000, 2, marks=pytest.mark.full)]
)
def test_random_statements(count, seed):
    assert_mostly_equal(programs.statements(count, seed), 0.95, 0)


@pytest.mark.parametrize(
    ("count", "seed"), [pytest.param(400, 1, marks=pytest.mark.sanitize), pytest.param(8000, 2, marks=pytest.mark.full)]
)
def test_damaged_templates_never_give_other_text(count, seed):
    rng = random.Random(seed)

    def damage(template):
        start, source = rng.randrange(len(template)), rng.randrange(len(template))
        return template[:start] + template[source : source + rng.randrange(3)] + template[start + rng.randrange(3) :]

    whole = programs.expressions(count, seed) + programs.statements(count // 5, seed)
    assert_mostly_equal(list(map(damage, whole)), 0.2, 0.02)


@pytest.mark.sanitize
def test_floats_print_as_in_python():
    rng = random.Random(3)
    numbers = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(1000)] + [2.0**e for e in range(-1074, 1024)]
    numbers = [x for x in numbers if math.isfinite(x)] + [10.0**e for e in range(-7, 24)] + [-0.0, 123456.789]
    assert render("{{ numbers }}", numbers=numbers)["text"] == str(numbers)


@pytest.mark.parametrize("limit", [0x3100, pytest.param(0x20000, marks=pytest.mark.full)])
def test_each_character_changes_case_and_prints_as_in_python(limit):
    chars = [c for c in map(chr, range(limit)) if unicodedata.category(c) not in ("Cn", "Cs")]
    template = "{% for c in chars %}{{ [c, c.upper(), c.lower(), c.strip(), c.splitlines(), c|tojson(true)] }}\n"
    template += "{% if c.upper()|length == 1 %}{{ c.title() }}{% endif %}{% endfor %}"
    inputs = [{"untrusted": {"chars": chars[start : start + 1000]}} for start in range(0, len(chars), 1000)]
    for reply, wanted in zip(render_each([(template, inputs)])[0], reference(template, inputs), strict=True):
        assert reply["text"].split("\n") == wanted.split("\n")


@pytest.mark.sanitize
def test_corners():
    templates = [
        "",
        "a\r\nb\rc\0\n\n",
        "{{ {'a': {'b': 1}} }}{{ '}}' '%}' }}{{ 1, 2 }}{{ 'a\\\nb' }}",
        "{% for i in [1] %}{{ n }}{% endfor %}{% set n = 1 %}",
        "{% macro f(i) %}{{ i }}{{ f(i - 1) if i }}{% endmacro %}{{ f(30) }}",
        "{% macro f(a=b, b=2) %}{{ a }}{{ b }}{% endmacro %}{{ f() }}{{ f(b=3) }}",
        "{% set a = s ~ 1 ~ 2 %}{% set b = a ~ 'b' %}{% set c = a ~ 'c' %}{{ a }}{{ b }}{{ c }}",
        "{% set a = [1] + [2] + [3] %}{% set b = a + [4] %}{% set c = a + [5] %}{{ a }}{{ b }}{{ c }}",
        "{% if false %}{{ s|from_json }}{% endif %}{{ s|from_json if false }}",
        "{{ 'Use \"'|safe + s }}",
        "{{ 9007199254740993 == 9007199254740992.0 }}",
        "{% if []|select %}a generator is true{% endif %}",
    ]
    assert_mostly_equal(templates, 1, 0)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% include 'a' %}", "the tag 'include' is not supported"),
        ("{% call f() %}{% endcall %}", "the tag 'call' is not supported"),
        ("{% for a in [] recursive %}{% endfor %}", "recursive loops are not supported"),
        ("{% macro f() %}{{ varargs }}{% endmacro %}", "the special variable 'varargs' is not supported"),
        ("{{ 'a'|wordwrap }}", "the filter 'wordwrap' is not supported"),
        ("{% if 1 %}{{ 'a' is lower }}{% endif %}", "the test 'lower' is not supported"),
        ("{{ 'a'.zfill(3) }}", "the method 'zfill' of a string is not supported"),
        ("{{ 'a'.__class__ }}", "the attribute '__class__' of a string is not supported"),
        ("{{ '%5s' % 1 }}", "only %s, %r, %d and %% are supported in a format"),
        ("{{ 2 ** 64 }}", "numbers this large are not supported"),
        ("{% set g = [1]|select %}{{ g|first }}{{ g|first }}", "reading a generator twice is not supported"),
        ("{{ [].append(1) }}", "'append' is undefined"),
        ("{{ message.role }}", "'message' is undefined"),
        ("{{ 'a' + none }}", "cannot apply + to a string and None"),
        ("{% set ns = namespace(_a=1) %}", "a namespace cannot hold '_a', which starts with an underscore"),
        ("{% if 1 %}", "expected endif before the end of the template"),
        ("{{ (1 }}\n\n", "a tag, or a bracket in it, is not closed"),
    ],
)
def test_an_error_gives_its_cause_and_line(template, message):
    assert render("a\r\n{# b\n #}" + template) == {"error": f"line 3: {message}", "raised": False}


@pytest.mark.sanitize
def test_a_raised_exception_carries_its_message():
    reply = render("a{{ raise_exception('No role ' ~ role) }}", role="é")
    assert reply == {"error": "No role é", "raised": True}
