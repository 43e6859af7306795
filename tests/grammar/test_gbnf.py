"""GBNF against the definition of a grammar: the texts that it derives, listed up to a length."""

import itertools
import random

import pytest

LONGEST = 5
TEXTS = ["".join(letters) for n in range(LONGEST + 1) for letters in itertools.product("abé", repeat=n)]
NAMES = ["root", "x-1", "y_2"]
TERMINALS = {'"a"': {"a"}, '"b\\u00e9"': {"bé"}, '""': {""}, "[ab]": {"a", "b"}, "[^a]": {"b", "é"}, ".": set("abé")}
QUANTIFIERS = {"*": (0, 9), "+": (1, 9), "?": (0, 1), "{2}": (2, 2), "{ 1, 3 }": (1, 3), "{2,}": (2, 9), "{0}": (0, 0)}


def join(firsts, seconds):
    by_room = [[second for second in seconds if len(second) <= room] for room in range(LONGEST + 1)]
    return {first + second for first in firsts for second in by_room[LONGEST - len(first)]}


def random_expression(rng, depth):
    """Its source, and a function from the texts of each name to its own."""
    kind = rng.randrange(7 if depth else 2)
    if kind == 0 or (kind == 1 and rng.random() < 0.4):
        source = rng.choice(list(TERMINALS))
        return source, lambda texts: TERMINALS[source]
    if kind == 1:
        name = rng.choice(NAMES)
        return name, lambda texts: texts[name]
    (first, of_first), (second, of_second) = random_expression(rng, depth - 1), random_expression(rng, depth - 1)
    if kind < 5:
        return f"({first} {second})", lambda texts: join(of_first(texts), of_second(texts))
    if kind == 5:
        return f"({first} | {second})", lambda texts: of_first(texts) | of_second(texts)
    quantifier, (least, most) = rng.choice(list(QUANTIFIERS.items()))

    def repeat(texts):
        powers = itertools.accumulate([of_first(texts)] * most, join, initial={""})
        return set().union(*itertools.islice(powers, least, None))

    return first + quantifier, repeat


def random_grammar(rng):
    """Its source, and the least sets of texts that satisfy its equations."""
    rules = {name: [[random_expression(rng, 1), random_expression(rng, 2)] for _ in range(2)] for name in NAMES}
    lines = [f"{name} ::= " + " | ".join(f"{a[0]} {b[0]}" for a, b in rule) for name, rule in rules.items()]
    texts, before = dict.fromkeys(NAMES, frozenset()), None
    while texts != before:
        before = texts
        texts = {name: set().union(*(join(a[1](texts), b[1](texts)) for a, b in rule)) for name, rule in rules.items()}
    return "\n".join(lines), texts["root"]


def test_seeded_grammars_take_just_what_they_derive(probe):
    rng, n_compared = random.Random(1), 0
    for _ in range(200):
        source, derived = random_grammar(rng)
        reply = probe("gbnf", source, texts=TEXTS, by_bytes=True, walks=2, max_tokens=8, audit=True)
        if "error" in reply:
            assert "left recursion" in reply["error"] or ("no text" in reply["error"] and not derived), source
            continue
        verdicts = zip(TEXTS, reply["verdicts"], strict=True)
        assert {text for text, verdict in verdicts if verdict == "complete"} == derived, source
        n_compared += bool(derived)
    assert n_compared > 50


ARITHMETIC = """
# Left recursion, and alternatives on lines of their own.
root ::= sum
sum  ::= sum [+-] product
       | product  # "not a literal
product ::=
    product "*" atom |
    atom
atom ::= ( [1-9] [0-9]*
         | "(" sum ")" )
"""


@pytest.mark.sanitize
@pytest.mark.parametrize("source", [ARITHMETIC, "\ufeff" + ARITHMETIC.replace("\n", "\r\n")], ids=["clean", "windows"])
def test_arithmetic_is_python(accepted, written, source):
    good, bad = ["1", "12*(3-4)+5"], ["", "1+", "01", "(1", "1 + 1"]
    assert accepted("gbnf", source, good + bad, vocabulary="smollm2") == good
    texts = written("gbnf", source, audit=True)
    assert len(texts) > 5 and all(isinstance(eval(text), int) for text in texts)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        (r'"\x41\u00e9\U0001F642\t\r\n\\\"\[\]\-\0" "#"', ['Aé🙂\t\r\n\\"[]-\0#'], ["A"]),
        (r"[-a\]^#] [b-] [\^]", ["--^", "]b^", "^b^", "#b^"], ["bb^", "aa^"]),
        (r"[ぁ-ゟ] [^\x00-\x7F] .", ["ぁé\n"], ["ァé\n", "ぁe\n"]),
        ('"ab"* | "a" | ', ["", "abab", "a"], ["abb", "aba"]),
        ('[ab]{2}+ "c"{0,1000000}', ["ab", "ababccc"], ["aba"]),
    ],
)
def test_syntax(accepted, body, good, bad):
    assert accepted("gbnf", "root ::= " + body, good + bad) == good


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ('root ::= "é" x\r\nx ::= "é" | y', "no definition of 'y', at line 2, column 13"),
        ('root ::= "a"\nroot ::= "b"', "a second definition of 'root', at line 2, column 1"),
        ('root ::= x "a"\nx ::= "b"? root | "c"', "left recursion in 'root', at line 1, column 1"),
        ('root ::= "a', '" that is never closed, at line 1, column 10'),
        ("root ::= [a-", "[ that is never closed"),
        ('root ::= ("a"\nx ::= "b"', "( that is never closed, at line 1, column 10"),
        ('root ::= "a")', "never opened"),
        (r'root ::= "\d"', "unknown escape, at line 1, column 11"),
        *((f'root ::= "{escape}"', "bad \\x") for escape in (r"\x1", r"\U00110000", r"\UFFFFFFFF")),
        (r'root ::= "\ud83d"', "surrogate"),
        ("root ::= [b-a]", "backwards"),
        ("root ::= [^]", "empty class"),
        ("root ::= * .", "nothing to repeat"),
        ("root ::= .{,2}", "a count that is not"),
        ("root ::= .{2,1}", "minimum exceeds"),
        ("root ::= .{" + "9" * 30 + "}", "a count above"),
        ("root ::= <think> .*", "a token"),
        ('root ::= "a" (= "b")', "look-ahead"),
        ("root ::= 'a'", "unexpected character, at line 1, column 10"),
        ('start: "a"', "Lark"),
        ("", "no rule named 'root'"),
        ('root ::= "a" root', "no text can satisfy"),
        ("root ::= " + "(" * 257 + ")" * 257, "nested more than 256"),
        ('root ::= ("a"?){1000000}', "too many ways"),
        (5, "must be a string"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_faults(probe, source, reason):
    assert reason in probe("gbnf", source)["error"]


def test_large_grammars(accepted):
    levels = "".join(f'e{i} ::= e{i + 1} "<{i}>" e{i} | e{i + 1}\n' for i in range(40))
    good = "(1<3>1)<39>((1))<0>1"
    assert accepted("gbnf", f'root ::= e0\n{levels}e40 ::= "1" | "(" e0 ")"', [good, "1<40>1"]) == [good]
    words = " | ".join(f'"word {i}"' for i in range(20000))
    assert accepted("gbnf", f"root ::= {words}", ["word 19999", "word 20000"], vocabulary="smollm2") == ["word 19999"]
    links = "".join(f"r{i} ::= r{i + 1}\n" for i in range(20000))
    assert accepted("gbnf", f'root ::= r0\n{links}r20000 ::= "a"', ["a", "b"]) == ["a"]


@pytest.mark.parametrize("cache_bytes", [0, 64 << 20])
def test_ambiguity_is_shared_and_then_bounded(probe, accepted, cache_bytes):
    source = 'root ::= root root | "a" | "(" root ")"'  # a text has a Catalan number of readings
    good = "a" * 30 + "(aaa)" * 4
    assert accepted("gbnf", source, [good, good + ")"], cache_bytes=cache_bytes) == [good]
    reply = probe("gbnf", 'root ::= "a" root "b"? | ""', texts=["a" * 10000], by_bytes=True, may_fail=True)
    assert "too many ways" in reply["failure"]
