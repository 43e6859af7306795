import json

import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from support.api import error_of
from support.chat import CHAT, HELLO, NOW, TOOLS, WEATHER, hermes_call, saying

pytestmark = [pytest.mark.sanitize, pytest.mark.threaded]

RESPONSES = "/v1/responses"
FLAT_TOOLS = [{"type": "function", **function} for function in (WEATHER, NOW)]
EVENT = TypeAdapter(ResponseStreamEvent)


def events_of(server, **fields):
    status, _, data = server.send(RESPONSES, {**fields, "stream": True})
    assert status == 200, data
    *blocks, done, rest = data.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    events = []
    for number, block in enumerate(blocks):
        name, payload = block.split("\n")
        events.append(event := json.loads(payload.removeprefix("data: ")))
        assert (name, event["sequence_number"]) == (f"event: {event['type']}", number)
        EVENT.validate_python(event)
    return events


def without_ids(items):
    return [{key: value for key, value in item.items() if key not in ("id", "call_id")} for item in items]


def text_of(item):
    return item["arguments"] if item["type"] == "function_call" else item["content"][0]["text"]


def respond(server, **fields):
    """The plain response and the stream's events, having checked that they agree, and fit the SDK's types."""
    fields = {"input": "Hello", "seed": 1, "max_output_tokens": 500, **fields}
    response, events = server.call(RESPONSES, fields), events_of(server, **fields)
    Response.model_validate(response)
    final = events[-1]["response"]
    assert (events[-1]["type"], final["status"]) == (f"response.{response['status']}", response["status"])
    assert without_ids(final["output"]) == without_ids(response["output"])
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == final["output"]
    for item in final["output"]:
        assert "".join(event.get("delta", "") for event in events if event.get("item_id") == item["id"]) == text_of(
            item
        )
    return response, events


def test_a_response_is_chats_reply(qwen):
    fields = {"seed": 5, "top_k": 20, "temperature": 0.7}
    messages = [{"role": "system", "content": "Be brief"}, *HELLO]
    chat = qwen.call(CHAT, {"messages": messages, "max_tokens": 9, "ignore_eos": True, **fields})
    response, _ = respond(qwen, instructions="Be brief", max_output_tokens=9, ignore_eos=True, **fields)
    (item,) = response["output"]
    assert (text_of(item), item["status"]) == (chat["choices"][0]["message"]["content"], "incomplete")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert (response["usage"]["input_tokens"], response["usage"]["output_tokens"]) == (
        chat["usage"]["prompt_tokens"],
        9,
    )
    assert (response["instructions"], response["temperature"], response["seed"]) == ("Be brief", 0.7, 5)


def test_the_events_of_reasoning_words_and_a_call(qwen):
    text = "<think>H</think>\n\nW\n" + hermes_call("now", {})
    response, events = respond(qwen, tools=FLAT_TOOLS, **saying(text))
    assert [(item["type"], text_of(item)) for item in response["output"]] == [
        ("reasoning", "H"),
        ("message", "W"),
        ("function_call", "{}"),
    ]
    assert (response["status"], response["tools"]) == ("completed", FLAT_TOOLS)
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] == len(">H</think>")
    assert " ".join(event["type"].removeprefix("response.") for event in events) == (
        "created in_progress "
        "output_item.added content_part.added reasoning_text.delta reasoning_text.done "
        "content_part.done output_item.done "
        "output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done "
        "output_item.added function_call_arguments.delta function_call_arguments.delta function_call_arguments.done "
        "output_item.done completed"
    )


def test_output_items_sent_back_are_one_turn_of_chat(qwen):
    calls = [("weather", {"city": "Oslo"}), ("now", {})]
    text = "<think>Hm</think>\n\nWait" + "".join(hermes_call(*each) for each in calls)
    output = respond(qwen, tools=FLAT_TOOLS, **saying(text))[0]["output"]
    results = [{"type": "function_call_output", "call_id": item["call_id"], "output": "Fine"} for item in output[2:]]
    question = {"role": "user", "content": [{"type": "input_text", "text": "Hello"}]}
    foreign = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
    response, _ = respond(qwen, input=[question, foreign, *output, *results], tools=FLAT_TOOLS, max_output_tokens=6)

    message = qwen.call(CHAT, {"messages": HELLO, "tools": TOOLS, **saying(text)})["choices"][0]["message"]
    messages = [*HELLO, message, *[{"role": "tool", "content": "Fine"}] * 2]
    chat = qwen.call(CHAT, {"messages": messages, "tools": TOOLS, "max_tokens": 6, "seed": 1})
    assert response["usage"]["input_tokens"] == chat["usage"]["prompt_tokens"]
    assert text_of(response["output"][0]) == chat["choices"][0]["message"]["content"]


def test_formats_and_choices_are_enforced(tiny):
    text = {"format": {"type": "json_schema", "name": "one", "schema": {"const": {"a": 1}}}}
    assert json.loads(text_of(respond(tiny, text=text)[0]["output"][0])) == {"a": 1}
    (item,) = respond(tiny, tools=FLAT_TOOLS, tool_choice={"type": "function", "name": "now"})[0]["output"]
    assert (item["name"], json.loads(item["arguments"]), item["status"]) == ("now", {}, "completed")


def test_namespaces_are_prefixes_to_the_model(qwen):
    tools = [{"type": "namespace", "name": "a__b", "description": "Outside", "tools": FLAT_TOOLS}, FLAT_TOOLS[1]]
    text = hermes_call("a__b__now", {}) + hermes_call("now", {})
    output = respond(qwen, tools=tools, **saying(text))[0]["output"]
    assert [(item.get("namespace"), item["name"]) for item in output] == [("a__b", "now"), (None, "now")]

    described = {**FLAT_TOOLS[0], "name": "a__b__weather", "description": "Outside\n\n" + WEATHER["description"]}
    flat = [described, {**FLAT_TOOLS[1], "name": "a__b__now"}, FLAT_TOOLS[1]]
    flat_output = [{**output[0], "namespace": None, "name": "a__b__now"}, output[1]]
    replies = [
        respond(qwen, tools=offered, input=[*HELLO, *items], max_output_tokens=4, top_logprobs=1)[0]
        for offered, items in [(tools, output), (flat, flat_output)]
    ]
    assert without_ids(replies[0]["output"]) == without_ids(replies[1]["output"])


@pytest.mark.parametrize("stop", [None, "é <b> </s>!"])
def test_logprobs_are_those_of_the_tokens_of_the_text(qwen, stop):
    parts = ["<think>Hm</think>\n\n", "é <b> <tool", "\n" + hermes_call("now", {}), "So 😀"]
    fields = {"top_logprobs": 2, "stop": stop, **saying("".join(parts))}
    response, events = respond(qwen, tools=FLAT_TOOLS, **fields)
    (choice,) = qwen.call(CHAT, {"messages": HELLO, "tools": TOOLS, "logprobs": True, **fields})["choices"]
    entries = iter(choice["logprobs"]["content"])
    expected = [[next(entries) for _ in part.encode()] for part in parts][1::2]
    assert [item["content"][0]["logprobs"] for item in response["output"][1::2]] == expected
    deltas = [event["logprobs"] for event in events if event["type"] == "response.output_text.delta"]
    assert [entry for delta in deltas for entry in delta] == expected[0] + expected[1]
    assert [event["logprobs"] for event in events if event["type"] == "response.output_text.done"] == expected


@pytest.mark.parametrize(("include", "n_entries"), [(["message.output_text.logprobs"], 2), ([], 0)])
def test_include_asks_for_logprobs(qwen, include, n_entries):
    (item,) = respond(qwen, include=include, **saying("Hi"))[0]["output"]
    assert [entry["top_logprobs"] for entry in item["content"][0]["logprobs"]] == [[]] * n_entries


def test_an_empty_reply_and_a_cut_call(qwen):
    assert [text_of(item) for item in respond(qwen, **saying(""))[0]["output"]] == [""]
    text = hermes_call("weather", {"city": "Oslo"})
    response, _ = respond(qwen, tools=FLAT_TOOLS, max_output_tokens=text.index("slo"), **saying(text))
    assert [(text_of(item), item["status"]) for item in response["output"]] == [('{"city": "O', "incomplete")]


def test_what_frameworks_always_send_is_tolerated(qwen):
    body = {"input": "Hi", "store": True, "include": ["reasoning.encrypted_content"], "reasoning": {"effort": "low"}}
    status, headers, _ = qwen.send(RESPONSES, {**body, "tools": [], "metadata": {"a": "b"}, "max_output_tokens": 1})
    assert (status, headers["x-ignored-fields"]) == (200, None)


@pytest.mark.parametrize(
    ("param", "value", "words"),
    [
        ("previous_response_id", "resp_1", "whole conversation"),
        ("input", None, "at least one"),
        ("input", HELLO * 32769, "at most 32768"),
        ("input", {}, "at least one"),
        ("input", [*HELLO, {"type": "item_reference", "id": "msg_1"}], "item 1"),
        ("input", [{"role": "user", "content": [{"type": "input_image"}]}], "input_image"),
        ("input", [{"type": "function_call"}], "name"),
        ("input", [5], "role"),
        ("input", "~" * 5000, "maximum context length"),
        ("instructions", [], "string"),
        ("tools", [{"type": "web_search"}], "function"),
        ("tools", [{"type": "namespace", "name": "a", "tools": []}], "at least one function"),
        ("tools", [{"type": "namespace", "name": "a", "tools": [{"type": "custom", "name": "b"}]}], "function"),
        ("tools", [{"type": "namespace", "name": "a", "tools": FLAT_TOOLS * 513}], "at most 1024"),
        ("text", {"format": {"type": "json_schema", "schema": {"$dynamicRef": "#"}}}, "$dynamicRef"),
        ("n", 2, "1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_field_is_named(qwen, param, value, words):
    error = error_of(qwen.send(RESPONSES, {"input": "Hello", param: value}), 400)
    assert error["param"] == param and words in error["message"]
