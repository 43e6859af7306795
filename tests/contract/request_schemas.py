"""Writes the request bodies in api/openapi.yaml from the server's table of fields. scripts/openapi runs it."""

import json
import re
import subprocess
import sys
import textwrap

import yaml
from support.contract import SPEC_FILE
from support.server import BUILD

BEGIN = "    # From here on, scripts/openapi writes this from src/server/fields/table.c. Edit that.\n"
END = "    # The end of what scripts/openapi writes.\n"
NO_LIMIT = 2**31 - 1

COMPLETIONS, CHAT, RESPONSES = "/v1/completions", "/v1/chat/completions", "/v1/responses"
GENERATE, MESSAGES, COUNT_TOKENS = "/inference/v1/generate", "/v1/messages", "/v1/messages/count_tokens"
REQUESTS = {
    COMPLETIONS: "CompletionRequest",
    CHAT: "ChatRequest",
    RESPONSES: "ResponseRequest",
    MESSAGES: "MessagesRequest",
    COUNT_TOKENS: "CountTokensRequest",
    GENERATE: "GenerateRequest",
    "/tokenize": "TokenizeRequest",
    "/detokenize": "DetokenizeRequest",
    "/pause": "PauseRequest",
    "/resume": "ResumeRequest",
    "/update_weights": "UpdateWeightsRequest",
    "/v1/load_lora_adapter": "LoadAdapterRequest",
    "/v1/unload_lora_adapter": "UnloadAdapterRequest",
}
# A field that all of a group's routes take is described once, in the first such group.
GROUPS = {
    "GenerationFields": (
        {COMPLETIONS, CHAT, RESPONSES, MESSAGES, GENERATE},
        "What the generating routes share. A field and its alias may both be sent only if they are equal. Under "
        "`--generation-config model`, the model's own sampling defaults replace those given here",
    ),
    "ChoiceFields": ({COMPLETIONS, CHAT, GENERATE}, "What the routes that reply with `choices` share"),
    "TemplateFields": (
        {CHAT, RESPONSES, MESSAGES, COUNT_TOKENS, "/tokenize"},
        "What goes into the chat template, beside the messages and the tools",
    ),
    "ConversationFields": ({CHAT, RESPONSES, MESSAGES}, "What the routes that answer a conversation share"),
    "AnthropicFields": ({MESSAGES, COUNT_TOKENS}, "What the two routes of Anthropic's API share"),
}


def read_tables():
    return json.loads(subprocess.check_output([BUILD / "tests/unit/server/tables_probe"]))


def ref(path):
    return {"$ref": f"#/components/schemas/{path}"}


def plain(number):
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def keywords_of(row):
    """A keyword whose value is None is left out."""
    low, neutral = plain(row["min"]), plain(row["neutral"])
    high = None if row["max"] == sys.float_info.max else plain(row["max"])
    n_items = {"minItems": low or None, "maxItems": high or None}

    def of_type(*names):
        names = [*names] if row["required"] else [*names, "null"]
        return {"type": names if len(names) > 1 else names[0]}

    match row["kind"]:
        case "anything":
            return {}
        case "boolean":
            return of_type("boolean") | {"default": bool(neutral)}
        case "integer" | "number" as kind:
            default = None if neutral == NO_LIMIT else neutral
            return of_type(kind) | {"minimum": low, "maximum": high, "default": default}
        case "count":
            return of_type("integer") | {"minimum": low}
        case "string":
            return of_type("string") | {"minLength": 1 if row["required"] else None, "maxLength": high}
        case "token_ids":
            return of_type("array") | n_items | {"items": ref("TokenId")}
        case "biases":
            bias = {"type": "number", "minimum": low, "maximum": high}
            return of_type("object", "array") | {
                "propertyNames": {"pattern": "^(0|[1-9][0-9]*)$"},
                "additionalProperties": bias | {"type": ["number", "null"]},
                "items": bias,
            }
        case "switch":
            return of_type("boolean")
        case "text":
            return of_type("string")
        case "object" | "map":
            return of_type("object")
        case "unsupported":
            harmless = json.loads(f"[{row['neutral_json'] or ''}]")
            return ref("Unsupported") | {"enum": [*harmless, None]}
    if not row["schema"]:
        raise ValueError(f"the reader of '{row['name']}' implies no schema, so its row needs one")
    return yaml.safe_load(row["schema"]) if row["schema"].startswith("{") else ref(row["schema"]) | n_items


def object_of(rows, schema_name):
    schema = {"type": "object"}
    if required := [row["name"] for row in rows if row["required"]]:
        schema["required"] = required
    for row in sorted(rows, key=lambda row: ("." in row["name"], row["kind"] == "unsupported")):
        parent, _, name = row["name"].rpartition(".")
        properties = (schema.setdefault("properties", {}).setdefault(parent, {}) if parent else schema).setdefault(
            "properties", {}
        )
        keywords = keywords_of(row) | {"description": row["about"]}
        properties[name] = {keyword: value for keyword, value in keywords.items() if value is not None}
        if row["alias"]:
            properties[row["alias"]] = ref(f"{schema_name}/properties/{name}")
    return schema


def schemas_of(tables):
    rows_of = {name: [] for name in [*GROUPS, *REQUESTS.values()]}
    for row in tables["fields"]:
        paths = {route["path"] for route in tables["routes"] if route["scope"] & row["scopes"]}
        for name, (group, _) in GROUPS.items():
            if group <= paths:
                rows_of[name].append(row)
                paths -= group
        for path in paths:
            rows_of[REQUESTS[path]].append(row)

    schemas = {name: {"description": about} | object_of(rows_of[name], name) for name, (_, about) in GROUPS.items()}
    for path, name in REQUESTS.items():
        shared = [ref(group) for group, (paths, _) in GROUPS.items() if path in paths]
        schemas[name] = ({"allOf": shared} if shared else {}) | object_of(rows_of[name], name)
    return schemas


class Dumper(yaml.SafeDumper):
    def increase_indent(self, flow=False, indentless=False):
        return super().increase_indent(flow, False)

    def represent_dict(self, mapping):
        is_short = len(str(mapping)) <= 80 and "properties" not in mapping
        return self.represent_mapping("tag:yaml.org,2002:map", mapping, flow_style=is_short)


Dumper.add_representer(dict, Dumper.represent_dict)
# Some readers take a bare y or n for a boolean, so they are to be quoted.
Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^[yn]$"), "yn")


def rewritten(text, tables):
    """The description, with the part between its markers written afresh."""
    written = yaml.dump(schemas_of(tables), Dumper=Dumper, sort_keys=False, default_flow_style=None, width=110)
    spaced = re.sub(r"(?m)^(?=\w)", "\n", written)
    return text[: text.index(BEGIN)] + BEGIN + textwrap.indent(spaced, "    ") + "\n" + text[text.index(END) :]


if __name__ == "__main__":
    SPEC_FILE.write_text(rewritten(SPEC_FILE.read_text(), read_tables()))
