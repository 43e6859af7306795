"""Schemas and regular expressions for the tests of constraints, and the independent judges of their texts."""

import datetime
import decimal
import enum
import json
import re
import uuid
from typing import Annotated, Literal

import jsonschema
from pydantic import AnyUrl, BaseModel, ConfigDict, EmailStr, Field, TypeAdapter

FORMATS = ["date", "time", "date-time", "duration", "uuid", "uri", "email", "ipv4", "ipv6"]
FORMAT_CHECKER = jsonschema.Draft202012Validator.FORMAT_CHECKER
assert set(FORMATS) <= set(FORMAT_CHECKER.checkers), "without its helper packages, jsonschema skips these formats"


def satisfies(schema, text):
    try:
        value = json.loads(text)
    except ValueError:
        return False
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # raises on infinities and lone surrogates
    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return validator(schema, format_checker=FORMAT_CHECKER).is_valid(value)


def longest_gap(text):
    """The longest run of whitespace between the tokens of a JSON text."""
    return max(map(len, re.findall(r"[ \t\r\n]*", re.sub(r'"(\\.|[^"\\])*"', '""', text))))


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def string(**keywords):
    return {"type": "string", **keywords}


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Address(BaseModel):
    street: str
    postcode: str = Field(pattern=r"^\d{5}$")


class Person(BaseModel):
    """Somebody."""

    name: str = Field(min_length=1, max_length=20, description="in full")
    age: int = Field(ge=0, lt=150)
    height: float | None = Field(None, gt=0, le=2.75)
    colour: Colour = Colour.RED
    addresses: list[Address] = Field(default_factory=list, max_length=2)


class Cat(Closed):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(Closed):
    kind: Literal["dog", "wolf"]
    is_good: bool


class Owner(Closed):
    pet: Cat | Dog = Field(discriminator="kind")


class Tree(Closed):
    label: str = Field(max_length=3)
    children: list["Tree"] = Field(default_factory=list, max_length=2)


class Event(Closed):
    id: uuid.UUID
    day: datetime.date
    at: datetime.datetime
    lasts: datetime.timedelta


class Contact(Closed):
    email: EmailStr
    site: AnyUrl


class Price(Closed):
    amount: decimal.Decimal
    rounded: decimal.Decimal = Field(max_digits=5, decimal_places=2)
    lots: int = Field(multiple_of=25, gt=-100, le=1000)


INTEGER, BOOLEAN = {"type": "integer"}, {"type": "boolean"}
DRAFT_4, DRAFT_7 = ({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (4, 7))
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"

# Name: (schema, valid documents in schema order).
SCHEMAS = {
    "person": (
        Person.model_json_schema(),
        [
            {"name": "Zoë 🙂", "age": 0},
            {"name": 'a"\\\n', "age": 149, "height": 1e-7, "colour": "grün", "notes": [None, {}], "nam": 1},
            {"name": "x" * 20, "age": 7, "height": None, "addresses": [{"street": "", "postcode": "01234"}]},
        ],
    ),
    "tagged union": (Owner.model_json_schema(), [{"pet": {"kind": "cat", "lives": 9}}]),
    "tree": (Tree.model_json_schema(), [{"label": "a", "children": [{"label": "日本語", "children": []}]}]),
    "event": (
        Event.model_json_schema(),
        [{"id": str(uuid.UUID(int=7)), "day": "2000-02-29", "at": "2024-12-31T23:59:59.5+05:30", "lasts": "P1Y2DT3M"}],
    ),
    "contact": (Contact.model_json_schema(), [{"email": "a.b+c@d-e.org", "site": "https://u@a.b:80/c%20d?e=f#g"}]),
    "price": (
        Price.model_json_schema(),
        [{"amount": "-12.50", "rounded": "123.45", "lots": -75}, {"amount": 3, "rounded": 0.5, "lots": 1000}],
    ),
    "tuple": (TypeAdapter(tuple[int, bool, Colour]).json_schema(), [[-3, True, "red"]]),
    "counts": (
        TypeAdapter(Annotated[dict[str, bool], Field(min_length=3, max_length=4)]).json_schema(),
        [{"a": True, "ab": False, "": True}, {"é": True, "è": True, "🙂": False, "🙃": True}],
    ),
    "keyed by enum": (TypeAdapter(dict[Colour, bool]).json_schema(), [{}, {"grün": True, "red": False}]),
    "zod": (
        DRAFT_7
        | record(
            email=string(format="email", pattern=ZOD_EMAIL),
            n=INTEGER | {"minimum": -(2**53) + 1, "maximum": 2**53 - 1},
            note={"anyOf": [{"not": {}}, {"type": "null"}]},
        ),
        [{"email": "a.b@c.de", "n": 2**53 - 1, "note": None}],
    ),
    "boolean": (BOOLEAN, [True, False]),
    "anything": (True, [None, -0.0, 1e300, 10**30, "\0/\x7f", [[], {"": [1.5e-9]}]]),
    "type list": ({"type": ["integer", "null", "string"], "maxLength": 2, "minimum": 5}, [5, None, "🙂🙂"]),
    "mixed enum": ({"enum": [1, 2.5, "1", None, [1, "a"], {"a": {}}, 'q"\n']}, [1, 2.5, [1, "a"], {"a": {}}, 'q"\n']),
    "enum and siblings": (string(enum=["a", "bb", "bc", "bbbb", 3], maxLength=3, pattern="b$"), ["bb"]),
    "const and siblings": (
        {"enum": [{"a": 1}, {"a": "x"}, {"b": 2}, [0]], "properties": {"a": INTEGER}, "required": ["a"], "maxItems": 0},
        [{"a": 1}],
    ),
    "search pattern": (string(pattern='a"|é\\\\', minLength=3, maxLength=5), ['xa"', "1é\\45"]),
    "lengths with gaps": (string(pattern="^(abc|🙂{5})+$", minLength=7, maxLength=9), ["abc🙂🙂🙂🙂🙂", "abc" * 3]),
    "negated classes": (string(pattern=r"^\W\D\S[^\w\s]\w\d\s.$"), ["!a€🙂_0 é"]),
    "exact length": (string(minLength=3, maxLength=3), ["a\t🙂", "\\\\\\"]),
    "open interval": ({"type": "number", "exclusiveMinimum": 0.1, "exclusiveMaximum": 0.3}, [0.10000000000000002]),
    "negative range": ({"type": "number", "minimum": -1e21, "exclusiveMaximum": -2.5}, [-3, -2.51, -1e20]),
    "multiples": (INTEGER | {"allOf": [{"multipleOf": 4}, {"multipleOf": 6}], "minimum": -30.5}, [-24, 0, 1200]),
    "old bounds": (DRAFT_4 | INTEGER | {"minimum": 1, "exclusiveMinimum": True, "maximum": 3}, [2, 3]),
    "old tuple": (DRAFT_7 | {"type": "array", "items": [BOOLEAN], "additionalItems": {"const": 0}}, [[], [True, 0, 0]]),
    "prefix and rest": (
        {"type": "array", "prefixItems": [BOOLEAN, {"const": 1}], "items": {"const": 2}, "minItems": 1, "maxItems": 4},
        [[True], [False, 1, 2, 2]],
    ),
    "optional": (
        record(a=BOOLEAN, b=BOOLEAN, never=False, ab=BOOLEAN)
        | {"required": [], "minProperties": 1, "maxProperties": 2},
        [{"b": True}, {"a": True, "ab": False}],
    ),
    "short extras": (
        {
            "type": "object",
            "properties": {"a": {"const": 0}, "é": {"const": 0}},
            "propertyNames": {"pattern": "^[abéè]+$", "maxLength": 1},
            "additionalProperties": {"const": 1},
            "minProperties": 4,
        },
        [{"a": 0, "é": 0, "è": 1, "b": 1}],
    ),
    "required only": ({"type": "object", "required": ["x/y"], "additionalProperties": BOOLEAN}, [{"x/y": True}]),
    "merged": (
        {
            "definitions": {"a/b c": {"type": "object", "properties": {"n": {"minimum": 2}}, "required": ["n"]}},
            "allOf": [{"$ref": "#/definitions/a~1b%20c"}, record(n=INTEGER | {"maximum": 4}, m=BOOLEAN)],
            "properties": {"n": {"multipleOf": 2}, "other": BOOLEAN},
        },
        [{"n": 4, "m": True}],
    ),
    "either field": (
        record(a=BOOLEAN, b=BOOLEAN) | {"required": [], "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": True}, {"b": True}, {"a": True, "b": True}],
    ),
    "one of": (
        {"oneOf": [INTEGER | {"maximum": 0}, {"type": "number", "exclusiveMinimum": 0}, record(a=BOOLEAN), record()]},
        [0, 0.5, {}, {"a": True}],
    ),
    "linked list": ({"anyOf": [{"type": "null"}, record(next={"$ref": "#"})]}, [{"next": {"next": None}}]),
    "ambiguous": (
        {"anyOf": [{"type": "array", "items": {"$ref": "#"}, "maxItems": n} for n in (1, 2)] + [{"const": 0}]},
        [[[[0, 0]], []]],
    ),
    "addresses": (
        record(
            t=string(format="time"), a=string(format="ipv4"), b=string(format="ipv6"), c=string(format="x", const="")
        ),
        [{"t": "00:00:00Z", "a": "10.0.255.1", "b": "fe80::1:2", "c": ""}],
    ),
}

# Expression: texts that match.
REGEXES = {
    r"\d{3}-\d{4}": ["555-0100", "١٢٣-4567"],
    r"(yes|no|maybe( not)?)\.": ["no.", "maybe not."],
    r"\w{2,6}\s\W\D\S": ["naïve\u3000!a🙂", "日本 €½x"],
    r"[^\W\d_]{3}[^a-z\n]": ["Ωab?"],
    r"[]a-c\]^-]{2}[\x41-\u0044][\0-\x02\101]": ["]-D\1", "^aAA"],
    r"[é日🙂-🙏]{1,4}": ["🙏é日"],
    r"(?i)straße [^k]\w[^é]": ["STRAßE j_e"],
    r"(?s:a.)b.(?a:\W)": ["a\nb\ré"],
    r"^(?P<x>a|b|)*?c{,2}d{2,}e{}$": ["dde{}", "abccddde{}"],
    r"(?=.*\d)(?!.*ab)[ab0-9]{4}": ["ba1b"],
    r"a(?!b$)[bc]\n?": ["ac\n"],
    r"(^a|b)+(c$|d)e?": ["abc", "bde"],
    r'"[^"\\]{0,5}"': ['""', '"a\nb"'],
    r"(a*)*(b|)+": ["", "aabb"],
}
