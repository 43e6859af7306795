"""Seeded random templates."""

import random

VARIABLES = {
    "s": " Hé<l>lo, 'wörld' 😀\n\nΣΑΣ a_b-c \u3000",
    "w": "a,b,,C a",
    "n": 7,
    "x": -2.5,
    "nothing": None,
    "numbers": [3, 1, 2.5, -4, 1, True],
    "words": ["b", "A", "é", "a", "", "B"],
    "d": {"b": 1, "a": [None, 1e-7], "É": {"k": 'q"\\\x01\x7f'}, "items": 2, "pop": 3},
    "rows": [{"k": "b", "v": 2}, {"k": "A", "v": 1, "o": {"p": 0}}, {"k": "a", "v": 2}],
}

# A capital in angle brackets stands for an expression: String, Integer, Number, List, Dict, Boolean or Any.
FORMS = {
    "S": r"""s ¦ w ¦ 'a' ¦ '' ¦ ',' ¦ ' ' ¦ 'é' ¦ "l'\n" ¦ '\x41\u00e9\t\q\101' ¦ '<&>' 'ß' ¦ ' 1_2 ' ¦ '-1.5e3' ¦ 'inf'
        ¦¦ <S> + <S> ¦ <A> ~ <A> ¦ <S> * <I> ¦ <S>[<I>] ¦ <S>[<I>:] ¦ <S>[:<I>] ¦ <S>[<I>:<I>:<I>] ¦ <S>[::-1]
        ¦ <S>.strip() ¦ <S>.lstrip(<S>) ¦ <S>.rstrip(<S>) ¦ <S>.replace(<S>, <S>) ¦ <S>.replace(<S>, <S>, <I>)
        ¦ <S>.upper() ¦ <S>.lower() ¦ <S>.title() ¦ <S>.capitalize() ¦ <S>.join(<L>) ¦ <S>.removeprefix(<S>)
        ¦ <S>.removesuffix(<S>) ¦ '{}-{{{}}}'.format(<A>, <A>) ¦ '{1}{k}{0}'.format(<A>, <A>, k=<A>) ¦ '%s%%' % <A>
        ¦ '%d %r' % (<I>, <A>) ¦ '%s'|format(<A>) ¦ <A>|string ¦ <A>|trim ¦ <S>|trim(<S>) ¦ <A>|upper ¦ <A>|lower
        ¦ <S>|title ¦ <S>|capitalize ¦ <A>|replace(<S>, <A>) ¦ <A>|safe ¦ <S>|e ¦ <S>|indent ¦ <S>|reverse ¦ <L>|join
        ¦ <S>|indent(<I>, <B>, blank=<B>) ¦ <S>|indent(<S>, true) ¦ <L>|join(<S>) ¦ rows|join(<S>, attribute='k')
        ¦ <A>|tojson ¦ <A>|tojson(indent=<I>) ¦ <A>|tojson(true) ¦ <D>|tojson(sort_keys=<B>, separators=(<S>, ':'))
        ¦ <D>|tojson(indent=<S>) ¦ strftime_now('%d %b %Y, %-d %B %H:%M%Z %A %%')""",
    "I": """0 ¦ 1 ¦ 2 ¦ 3 ¦ -1 ¦ -2 ¦ n ¦ -40 ¦ 1_0 ¦ true
        ¦¦ <I> + <I> ¦ <I> - <I> ¦ <I> * <I> ¦ <I> // <I> ¦ <I> % <I> ¦ -<I> ¦ +<I> ¦ <A>|length ¦ <L>|count ¦ <A>|int
        ¦ <S>|int(<I>) ¦ <S>.find(<S>) ¦ <S>.rfind(<S>) ¦ <S>.find('l', <I>, <I>) ¦ <S>.count(<S>) ¦ <S>.index(<S>)
        ¦ <S>.rindex('a') ¦ <L>.count(<A>) ¦ <L>.index(<A>) ¦ rows|sum(attribute='v', start=<I>)""",
    "N": """x ¦ 0.1 ¦ 1e16 ¦ 2.0 ¦ 1.5e-5 ¦ 0.0 ¦ n ¦ 3
        ¦¦ <I> ¦ <N> + <N> ¦ <N> - <N> * <N> ¦ <N> / <N> ¦ <N> // <N> ¦ <N> % <N> ¦ -<N> ¦ <N>|abs ¦ <A>|float
        ¦ <N>|abs ** 2 ¦ 2 ** <I> ¦ <N>|round ¦ <N>|round(2) ¦ numbers|sum""",
    "L": """numbers ¦ words ¦ rows ¦ [] ¦ () ¦ (1,) ¦ ['a', 'B',] ¦ range(3)|list
        ¦¦ [<A>, <A>] ¦ (<A>, <A>) ¦ <L> + <L> ¦ <I> * <L> ¦ <L>[<I>:<I>] ¦ <L>[<I>::<I>] ¦ <A>|list ¦ <S>.split()
        ¦ <S>.split(<S>) ¦ <S>.split(<S>, <I>) ¦ <S>.rsplit(<S>, <I>) ¦ <S>.split(maxsplit=<I>) ¦ <S>.rsplit(none, <I>)
        ¦ <S>.splitlines(<B>) ¦ <S>.partition(<S>) ¦ <S>.rpartition(<S>) ¦ <D>.items() ¦ <D>.keys() ¦ <D>.values()
        ¦ <D>|items|list ¦ <D>|dictsort ¦ <D>|dictsort(<B>, reverse=<B>) ¦ {'a': <N>, 'b': <N>}|dictsort(by='value')
        ¦ <L>|sort ¦ <L>|sort(<B>, <B>) ¦ rows|sort(attribute='v,k', reverse=<B>) ¦ <L>|reverse|list ¦ <L>.copy()
        ¦ <L>|unique|list ¦ rows|unique(<B>, 'k')|list ¦ <A>|select|list ¦ <L>|reject('string')|list
        ¦ <L>|select('>', <A>)|list ¦ <L>|select('in', <A>)|list ¦ <L>|selectattr('k', 'eq', <S>)|list
        ¦ <L>|rejectattr('o')|list ¦ <A>|map('upper')|list ¦ <L>|map('replace', <S>, <S>)|list
        ¦ <L>|map(attribute='o.p', default=<A>)|list ¦ <L>|map(attribute='0')|list ¦ range(<I>, <I>, <I>)|list""",
    "D": """d ¦ {} ¦ rows[1] ¦ rows.0 ¦ {1: 2, none: 3, 1.0: 4}
        ¦¦ {<S>: <A>, <S>: <A>} ¦ {<A>: 1} ¦ dict(<D>, a=<A>) ¦ dict(**<D>) ¦ dict(*[<D>|items]) ¦ <D>.copy()""",
    "B": """true ¦ False
        ¦¦ <A> == <A> ¦ <A> != <A> ¦ <S> < <S> ¦ <N> <= <N> < <N> ¦ <L> >= <L> ¦ <A> > <A> ¦ <A> in <A> ¦ <S> in <S>
        ¦ <A> not in <L> ¦ <S> in <D> ¦ not <A> ¦ <S>.startswith(<S>) ¦ <S>.endswith((<S>, <S>)) ¦ <S>.isspace()
        ¦ <S>.startswith('l', <I>) ¦ w[<I>].isalpha() ¦ (<I>|string).isdigit() ¦ <A> is defined ¦ <A> is not none
        ¦ <A> is string ¦ <A> is mapping ¦ <A> is iterable ¦ <A> is sequence ¦ <A> is number ¦ <A> is integer
        ¦ <A> is float ¦ <A> is boolean ¦ <A> is true ¦ <A> is false ¦ <A> is callable ¦ <A> is undefined ¦ <N> is odd
        ¦ <I> is even ¦ <I> is divisibleby 3 ¦ <A> is sameas false ¦ <A> is in(<L>) ¦ <N> is ge(<N>)
        ¦ <A>.title is defined ¦ <A>['keys'] is defined ¦ <A>.append is defined ¦ <A>.index is callable""",
    "A": """missing ¦ nothing ¦ none ¦ s ¦ n ¦ d ¦ words
        ¦¦ <S> ¦ <S> ¦ <I> ¦ <N> ¦ <L> ¦ <L> ¦ <D> ¦ <B> ¦ <B> ¦ <A> and <A> ¦ <A> or <A> ¦ <A> if <A> else <A>
        ¦ <A> if <B> ¦ <A>[<A>] ¦ <L>[<I>] ¦ <D>[<S>] ¦ <A>.a ¦ <D>.pop ¦ d['items'] ¦ <D>.get(<A>) ¦ <D>.get(<S>, <A>)
        ¦ <A>|default(<A>) ¦ <A>|d(<A>, <B>) ¦ <A>|first ¦ <A>|last ¦ <L>|min ¦ <L>|max(<B>) ¦ rows|max(attribute='k')
        ¦ namespace(a=<A>).a ¦ range(<I>)[<I>] ¦ <A> + <A> ¦ <A> * <A>""",
}
_CHOICES = {
    kind: [[form.strip() for form in half.split("¦")] for half in forms.split("¦¦")] for kind, forms in FORMS.items()
}


def expression(rng, kind="A", depth=3):
    """Mostly well typed. Some brackets are left out, which puts precedence to the test."""
    leaves, compounds = _CHOICES["A" if rng.random() < 0.03 else kind]
    text = rng.choice(compounds if depth > 0 else leaves)
    for inner in FORMS:
        while f"<{inner}>" in text:
            part = expression(rng, inner, rng.randrange(depth))
            text = text.replace(f"<{inner}>", part if rng.random() < 0.15 else f"({part})", 1)
    return text


def expressions(count, seed):
    rng = random.Random(seed)
    return ["{{ " + expression(rng, rng.choice("SSSINLLDBA")) + " }}" for _ in range(count)]


def _statements(rng, depth, in_loop):
    def tag(words, opening="{%", closing="%}"):
        signs = ["", "", "", "-", "+"]
        return f"{opening}{rng.choice(signs)} {words} {rng.choice(signs[:4] if closing == '}}' else signs)}{closing}"

    def name():
        return rng.choice(["n", "w", "a", "b"])

    def value():
        of_loop = ["index", "first", "last", "length", "revindex0", "previtem", "nextitem", "cycle(0, 1)", "depth"]
        more = [f"loop.{rng.choice(of_loop)}"] * 3 if in_loop else []
        return rng.choice([name(), name(), f"{name()} ~ 1", "ns.v", "ns.v ~ 'x'", "not ns.v", "0", *more])

    def body(loops=in_loop):
        return _statements(rng, depth - 1, loops)

    def otherwise(loops=in_loop):
        return tag("else") + body(loops) if rng.random() < 0.4 else ""

    def loop():
        head = rng.choice([f"{name()} in [0, 1, 'z']", f"{name()} in []", "a, (b, n) in [[0, 'xy'], (1, 'zw')]"])
        condition = f" if {value()}" if rng.random() < 0.4 else ""
        return tag(f"for {head}{condition}") + body(True) + otherwise() + tag("endfor")

    def macro():
        called = f"m{depth}({rng.choice(['', value(), 'b=' + value(), '1, 2'])})"
        definition = tag(f"macro m{depth}(a, b={name()})") + body(False) + tag("endmacro")
        return definition + body() + tag(called, "{{", "}}")

    simple = [
        *[lambda: rng.choice(["\n", "  ", "\n \t", "t", " t\r\n", "\n\n", "\xa0", "{ ", "%}"])] * 4,
        *[lambda: tag(value(), "{{", "}}")] * 3,
        *[lambda: tag(f"set {rng.choice([name(), name(), 'ns.v'])} = {value()}")] * 2,
        lambda: tag("note", "{#", "#}"),
        lambda: tag(f"if {value()}") + (tag(rng.choice(["break", "continue"])) if in_loop else "") + tag("endif"),
    ]
    nested = [
        *[loop] * 2,
        macro,
        lambda: tag(f"if {value()}") + body() + tag(f"elif {value()}") + body() + otherwise() + tag("endif"),
        lambda: tag(f"set {name()}{rng.choice(['', ' | trim'])}") + body(False) + tag("endset"),
        lambda: tag("filter upper") + body(False) + tag("endfilter"),
        lambda: tag("generation") + body(False) + tag("endgeneration"),
        lambda: rng.choice(["{% raw %}", "{%- raw -%}"]) + "\n {{ a }}\n " + tag("endraw"),
    ]
    return "".join(rng.choice(simple + nested * (depth > 0))() for _ in range(rng.randint(1, 5)))


def statements(count, seed):
    """Blocks, scopes and white space."""
    rng = random.Random(seed)
    return ["{% set ns = namespace(v=1) %}" + _statements(rng, 3, False) for _ in range(count)]
