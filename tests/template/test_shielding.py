"""Which bytes of the output count as the request's."""

import random
import re

import pytest
from template import programs
from template.renderers import render, render_each

pytestmark = pytest.mark.sanitize


def bracketed(reply):
    """The text with «» around each shielded range."""
    text = reply["text"].encode()
    for start, end in reversed(reply["shielded"]):
        text = text[:start] + "«".encode() + text[start:end] + "»".encode() + text[end:]
    return text.decode()


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        ("{{ bos }}{{ u }}{{ empty }}{{ u }}.", "<s>« é,b  é,b »."),
        ("{{ ('<' + u + '>')[:3] }}{{ (u ~ 'x')[::-1] }}", "<« é»x« b,é »"),
        ("{{ (u + '> ')|trim }}{{ ('x' ~ u)|upper }}", "«é,b »>X« É,B »"),
        ("{{ (u ~ 'x').split(',')|join('-') }}", "« é»-«b »x"),
        ("{{ u.replace(',', bos) }}{{ 'a.c'|replace('.', u) }}", "« é»<s>«b »a« é,b »c"),
        ("{{ d|tojson }}", '{"«k»": ["«\\n\\"»", 1]}'),
        ("{{ {'a': u}|tojson(true) }}{{ d }}", '{"a": "« \\u00e9,b »"}' + "{'«k»': ['«\\n\"»', 1]}"),
        ("{% for k in d %}{{ k }}{% endfor %}{{ {'k': bos}[d|first] }}", "«k»<s>"),
        ("{% macro m(x) %}<{{ x }}>{% endmacro %}{% set b %}{{ m(u) }}{% endset %}{{ b * 2 }}", "<« é,b »>" * 2),
        ("{{ '<{}>'.format(u) }}{{ '<%s>' % u }}", "<« é,b »>" * 2),
        ("{{ '<'|safe + d.k[0] }}{{ d.k[0]|indent(1) }}", '<«\n&#34;\n» «"»'),
        ("{% for m in turns %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}", "<|user|>«user»<|«end»|>«x»"),
    ],
)
def test_ranges(template, wanted):
    turns = [{"role": "user", "content": "user"}, {"role": "end", "content": "x"}]
    reply = render(template, {"bos": "<s>"}, bos="overridden", u=" é,b ", empty="", d={"k": ['\n"', 1]}, turns=turns)
    assert bracketed(reply) == wanted


def test_random_expressions_shield_exactly_the_untrusted_characters():
    # Only the request has Han characters, and it has nothing else. No operation turns one into a digit or a bracket.
    untrusted = {"s": "一二三", "words": ["四", "二一"], "d": {"五": ["六"]}, "rows": [{"七": "八"}, {}]}
    trusted = {"w": "☃,☃ ☃", "n": 2, "x": 0.5, "numbers": [1, 2], "nothing": None}
    rng = random.Random(4)
    templates = ["{{ " + programs.expression(rng, "S", 4) + " }}" for _ in range(4000)]
    templates = [template for template in templates if "tojson(true)" not in template]
    mixed = 0
    for template, [reply] in zip(
        templates, render_each((t, [{"trusted": trusted, "untrusted": untrusted}]) for t in templates), strict=True
    ):
        if "text" in reply:
            assert bracketed(reply) == re.sub("[一-鿿]+", r"«\g<0>»", reply["text"]), template
            mixed += bool(reply["shielded"]) and reply["shielded"] != [[0, len(reply["text"].encode())]]
    assert mixed > 300
