"""api/openapi.yaml against the server's tables of routes and fields."""

import json
import sys

import pytest
from contract.request_schemas import NO_LIMIT, read_tables, rewritten
from support.contract import SPEC, SPEC_FILE, at

POSTS = [path for path, item in SPEC["paths"].items() if "post" in item]
TYPES = {kind: kind for kind in ("boolean", "integer", "number", "string", "object")}
TYPES |= {"switch": "boolean", "text": "string", "map": "object"}
UNSUPPORTED = "#/components/schemas/Unsupported"


@pytest.fixture(scope="module")
def tables():
    return read_tables()


def properties(schema):
    found = dict(schema.get("properties", {}))
    for part in [*schema.get("allOf", []), *([at(schema["$ref"])] if "$ref" in schema else [])]:
        for name, more in properties(part).items():
            # One route may have further members of an object that several share.
            found[name] = more | {"allOf": [found[name]]} if name in found else more
    return found


def resolved(schema):
    while schema.get("$ref", UNSUPPORTED) != UNSUPPORTED:
        schema = at(schema["$ref"])
    return schema


def rows_and_fields(tables, path):
    """A route's rows, and its fields in the description, under the rows' dotted names."""
    scope = next(route["scope"] for route in tables["routes"] if route["path"] == path)
    rows = [row for row in tables["fields"] if row["scopes"] & scope]
    fields = properties(SPEC["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"])
    for parent in (row["name"] for row in rows if row["kind"] == "object"):
        fields |= {f"{parent}.{name}": schema for name, schema in properties(fields.get(parent, {})).items()}
    return rows, fields


def keywords_for(row):
    """What a row's schema must say. None is a keyword that it must leave out."""
    low, high = row["min"], None if row["max"] == sys.float_info.max else row["max"]
    match row["kind"]:
        case "boolean":
            return {"default": bool(row["neutral"])}
        case "integer" | "number":
            return {"minimum": low, "maximum": high, "default": None if row["neutral"] == NO_LIMIT else row["neutral"]}
        case "string":
            return {"maxLength": high}
        case "token_ids":
            return {"minItems": low or None, "maxItems": high}
        case "biases":
            bias = {"type": "number", "minimum": low, "maximum": high}
            return {"items": bias, "additionalProperties": {**bias, "type": ["number", "null"]}}
        case "unsupported":
            harmless = json.loads(f"[{row['neutral_json'] or ''}]")
            return {"$ref": UNSUPPORTED, "enum": [*harmless, None]}
    return {"$ref": None}


def test_the_description_is_not_stale(tables):
    text = SPEC_FILE.read_text()
    assert rewritten(text, tables) == text, "run scripts/openapi"


@pytest.mark.parametrize("change", [{"max": 2.0}, {"about": "Other words"}, {"name": "top_q"}, {"alias": "nucleus"}])
def test_a_changed_row_makes_it_stale(tables, change):
    rows = [row | change if row["name"] == "top_p" else row for row in tables["fields"]]
    text = SPEC_FILE.read_text()
    assert rewritten(text, tables | {"fields": rows}) != text


def test_a_new_reader_needs_a_schema(tables):
    rows = [row | {"kind": "other"} if row["name"] == "top_p" else row for row in tables["fields"]]
    with pytest.raises(ValueError, match="top_p"):
        rewritten(SPEC_FILE.read_text(), tables | {"fields": rows})


def test_the_routes_are_the_same(tables):
    described = {(path.replace("{id}", ""), method) for path, item in SPEC["paths"].items() for method in item}
    assert described == {(route["path"], "post" if route["scope"] else "get") for route in tables["routes"]}


@pytest.mark.parametrize("path", POSTS)
def test_names_and_aliases_are_the_same(tables, path):
    rows, fields = rows_and_fields(tables, path)
    assert sorted(fields) == sorted(name for row in rows for name in (row["name"], row["alias"]) if name)
    for row in (row for row in rows if row["alias"]):
        assert resolved(fields[row["alias"]]) is resolved(fields[row["name"]]), row["alias"]


@pytest.mark.parametrize("path", POSTS)
def test_types_ranges_and_defaults_are_the_same(tables, path):
    rows, fields = rows_and_fields(tables, path)
    for row in rows:
        schema = resolved(fields[row["name"]])
        if json_type := TYPES.get(row["kind"]):
            assert schema["type"] in (json_type, [json_type, "null"]), row["name"]
        for keyword, value in keywords_for(row).items():
            # The limits of a float are written with a float's digits.
            expected = pytest.approx(value, rel=1e-7, abs=0) if isinstance(value, float) else value
            assert schema.get(keyword) == expected, (row["name"], keyword)
