"""Chat on a model that can answer."""

import json

import pytest
from support.chat import CHAT, TOOLS
from support.server import Server


@pytest.fixture(scope="module")
def server():
    with Server("HuggingFaceTB/SmolLM2-135M-Instruct") as server:
        yield server


def test_it_answers_and_stops(server):
    question = "What is the capital of France?"
    reply = server.call(CHAT, {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 99})
    (choice,) = reply["choices"]
    assert "Paris" in choice["message"]["content"] and choice["finish_reason"] == "stop"
    (item,) = server.call("/v1/responses", {"input": question, "temperature": 0})["output"]
    assert item["content"][0]["text"] == choice["message"]["content"]


def test_it_fills_in_a_call_and_uses_the_result(server):
    messages = [{"role": "user", "content": "What is the temperature in Oslo?"}]
    fields = {"messages": messages, "tools": TOOLS, "temperature": 0, "max_tokens": 60}
    message = server.call(CHAT, {**fields, "tool_choice": TOOLS[0]})["choices"][0]["message"]
    (call,) = message["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}
    messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": "It is 17 degrees in Oslo."}]
    assert "17" in server.call(CHAT, {**fields, "tool_choice": "none"})["choices"][0]["message"]["content"]


@pytest.mark.full
def test_smollm3_reasons_apart_from_its_answer():
    from openai import OpenAI

    with Server("HuggingFaceTB/SmolLM3-3B", "--max-model-len", 2048, "--served-model-name", "any") as server:
        assert "warning" not in server.log
        chat = OpenAI(base_url=f"{server.url}/v1", api_key="none", timeout=1800).chat.completions
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        (choice,) = chat.create(model="any", messages=messages, temperature=0, max_tokens=700).choices
    print(choice.message)
    assert choice.finish_reason == "stop" and "Paris" in choice.message.content
    assert "France" in choice.message.reasoning_content
    assert "think>" not in choice.message.content + choice.message.reasoning_content


@pytest.mark.full
def test_granite_calls_a_tool_through_the_sdk():
    from openai import OpenAI

    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {"name": "get_weather", "description": "The current weather in a city", "parameters": parameters}
    question = [{"role": "user", "content": "What is the weather in Oslo right now?"}]
    with Server(
        "ibm-granite/granite-3.1-1b-a400m-instruct", "--max-model-len", 1024, "--served-model-name", "any"
    ) as server:
        create = OpenAI(base_url=f"{server.url}/v1", api_key="none", timeout=1800).chat.completions.create
        fields = {"model": "any", "tools": [{"type": "function", "function": function}], "temperature": 0}
        for tool_choice in ("required", "auto"):
            (choice,) = create(messages=question, tool_choice=tool_choice, max_tokens=60, **fields).choices
            print(choice.message)
            (call,) = choice.message.tool_calls
            assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Oslo"})
            assert choice.finish_reason == "tool_calls"
        result = {"role": "tool", "tool_call_id": call.id, "content": '{"degrees": 17}'}
        (choice,) = create(messages=[*question, choice.message, result], max_tokens=60, **fields).choices
    print(choice.message)
    assert "17" in choice.message.content
