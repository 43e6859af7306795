"""Which names and how much whitespace a constrained object may have, in answers and in tools' arguments."""

import json

import pytest
from pydantic import BaseModel
from support.api import error_of, first_choice
from support.chat import CHAT, HELLO, WEATHER, chat_server, hermes_call, outcome, real_template, saying
from support.constraints import DRAFT_7, record, satisfies

pytestmark = pytest.mark.sanitize


class Flag(BaseModel):
    on: bool


FLAG = Flag.model_json_schema()
WORDY = '{"on": true, "why": 1}'
UNENFORCEABLE = record(a={"type": "array", "unevaluatedItems": False})


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def answer(server, **fields):
    return outcome(server, chat_template_kwargs={"enable_thinking": False}, **saying(WORDY), **fields)[0]


def schema_format(schema=FLAG, **more):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "f", "schema": schema, **more}}}


def test_strict_closes_an_object_and_the_default_does_not(qwen):
    assert answer(qwen, **schema_format()) == WORDY
    assert answer(qwen, **schema_format(FLAG | {"additionalProperties": True}, strict=True)) == WORDY
    assert json.loads(answer(qwen, **schema_format(strict=True))) == {"on": True}
    beside_tools = {"tools": [tool(**WEATHER)], **schema_format(strict=True)}
    assert json.loads(answer(qwen, **beside_tools)) == {"on": True}
    text = {"format": {"type": "json_schema", "name": "f", "schema": FLAG, "strict": True}}
    reply = qwen.call("/v1/responses", {"input": "Hello", "text": text, **saying(WORDY)})
    assert json.loads(reply["output"][-1]["content"][0]["text"]) == {"on": True}


@pytest.mark.parametrize(("choice", "strict"), [("required", False), ("auto", True)])
def test_enforced_arguments_are_closed(qwen, choice, strict):
    said = saying(hermes_call("f", json.loads(WORDY)))
    fields = {"tools": [tool("f", FLAG, strict=strict)], "tool_choice": choice, "parallel_tool_calls": False}
    _, ((_, arguments),), _ = outcome(qwen, **fields, **said)
    assert json.loads(arguments) == {"on": True}


def test_fields_and_flags_close_objects_and_drop_whitespace(qwen):
    def completion(server, **options):
        fields = {"structured_outputs": {"json": FLAG, **options}, "max_tokens": 100}
        return first_choice(server, prompt="Hello", **fields, **saying(WORDY))["text"]

    both = {"disable_any_whitespace": True, "disable_additional_properties": True}
    assert json.loads(completion(qwen, disable_additional_properties=True)) == {"on": True}
    tight = completion(qwen, **both)
    assert tight in ('{"on":true}', '{"on":false}')
    with chat_server(real_template("qwen3"), "--disable-any-whitespace", "--disable-additional-properties") as server:
        assert completion(server) == tight
        assert completion(server, **dict.fromkeys(both, False)) == WORDY
        fields = {"tools": [tool("f", FLAG)], "tool_choice": "required", "parallel_tool_calls": False}
        _, ((_, arguments),), _ = outcome(server, **fields, **saying(hermes_call("f", {"on": True})))
        assert arguments in ('{"on":true}', '{"on":false}')
    error = error_of(qwen.send(CHAT, {"messages": HELLO, "structured_outputs": {"disable_any_whitespace": 1}}), 400)
    assert "true or false" in error["message"]


def loosened(server, tools):
    status, headers, _ = server.send(
        CHAT, {"messages": HELLO, "tools": tools, "tool_choice": "required", "max_tokens": 1}
    )
    assert status == 200
    return headers["x-loosened-tools"]


def test_only_the_tool_that_cannot_be_enforced_is_loosened(qwen):
    tools = [tool("a, é", UNENFORCEABLE), tool(**WEATHER)]
    fields = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    _, ((name, arguments),), _ = outcome(qwen, **fields, **saying(hermes_call("weather", {"city": "Paris"})))
    assert name == "weather" and satisfies(WEATHER["parameters"], arguments)
    assert outcome(qwen, **fields, **saying(hermes_call("a, é", {"b": 1})))[1] == [("a, é", '{"b": 1}')]
    assert loosened(qwen, tools) == "a%2C%20%C3%A9"
    assert loosened(qwen, tools[1:]) is None


def test_schemas_that_are_too_large_together_are_all_named(qwen):
    large = record(a={"type": "string", "pattern": "^(a{300}){150}$"})
    assert loosened(qwen, [tool("f", large)]) is None
    assert loosened(qwen, [tool(name, large) for name in "abcd"] + [tool("e", FLAG, strict=True)]) == "a, b, c, d"


def test_arguments_are_an_object_even_where_a_draft_ignores_the_siblings_of_a_reference(qwen):
    parameters = DRAFT_7 | {"$ref": "#/definitions/a", "definitions": {"a": {"enum": [1, {}]}}}
    fields = {"tools": [tool("f", parameters, strict=True)], "tool_choice": "required", "parallel_tool_calls": False}
    _, ((_, arguments),), _ = outcome(qwen, **fields, **saying(hermes_call("f", 1)))
    assert json.loads(arguments) == {}
