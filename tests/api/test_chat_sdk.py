"""Chat and Responses through the `openai` package."""

import asyncio
from typing import Literal

import openai
import pytest
from pydantic import BaseModel
from support.chat import HELLO, hermes_call, saying

pytestmark = pytest.mark.sanitize


class Weather(BaseModel):
    city: Literal["Oslo", "Orléans"]
    windy: bool


OSLO = Weather(city="Oslo", windy=True)
WEATHER_TOOL = openai.pydantic_function_tool(Weather)
CALL = hermes_call("Weather", OSLO.model_dump())


def settings(server, transport):
    return {
        "base_url": server.url + "/v1",
        "api_key": "unused",
        "max_retries": 0,
        "http_client": transport(trust_env=False),
    }


@pytest.fixture(scope="module")
def client(qwen):
    with openai.OpenAI(**settings(qwen, openai.DefaultHttpxClient)) as client:
        yield client


def says(output):
    return {"model": "tiny", "extra_body": saying(output)}


def test_text_plain_and_streamed(client):
    reply = client.chat.completions.create(messages=HELLO, logprobs=True, top_logprobs=1, **says("Hé"))
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    assert reply.choices[0].message.content == "Hé"
    chunks = list(client.chat.completions.create(messages=HELLO, stream=True, **says("Hé")))
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == "Hé"

    assert client.responses.create(input="Hello", **says("Hé")).output_text == "Hé"
    with client.responses.stream(input="Hello", **says("<think>a</think>Hé")) as stream:
        assert [event.snapshot for event in stream if event.type == "response.output_text.delta"] == ["H", "Hé"]
        assert stream.get_final_response().output_text == "Hé"


def test_async_clients_side_by_side(qwen):
    async def chat(client, text):
        async with client.chat.completions.stream(messages=HELLO, **says(text)) as stream:
            return (await stream.get_final_completion()).choices[0].message.content

    async def respond(client, text):
        async with client.responses.stream(input="Hello", **says(text)) as stream:
            return (await stream.get_final_response()).output_text

    async def run_all(texts):
        async with openai.AsyncOpenAI(**settings(qwen, openai.DefaultAsyncHttpxClient)) as client:
            return await asyncio.gather(*(ask(client, text) for ask in (chat, respond) for text in texts))

    texts = [f"Reply {i} " * i for i in range(1, 5)]
    assert asyncio.run(run_all(texts)) == texts * 2


def test_parse_gets_a_pydantic_model_from_a_random_model(client):
    reply = client.chat.completions.parse(messages=HELLO, response_format=Weather, **says("No JSON"))
    assert isinstance(reply.choices[0].message.parsed, Weather)
    assert isinstance(client.responses.parse(input="Hi", text_format=Weather, **says("No JSON")).output_parsed, Weather)
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(messages=HELLO, response_format=Weather, max_completion_tokens=3, **says("{"))


def test_a_tool_round_trip_in_chat(client):
    with client.chat.completions.stream(messages=HELLO, tools=[WEATHER_TOOL], **says(CALL)) as stream:
        first = stream.get_final_completion().choices[0]
    (call,) = first.message.tool_calls
    assert (first.finish_reason, first.message.content, call.function.parsed_arguments) == ("tool_calls", None, OSLO)
    messages = [*HELLO, first.message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
    fields = {**saying("Wet"), "return_token_ids": True}
    second = client.chat.completions.create(model="tiny", messages=messages, tools=[WEATHER_TOOL], extra_body=fields)
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == ("Wet", "stop")
    prompt = client.post("../detokenize", body={"tokens": second.prompt_token_ids}, cast_to=object)["prompt"]
    assert CALL in prompt and "<tool_response>\nRain" in prompt


def test_a_tool_round_trip_in_responses(client):
    with client.responses.stream(input=HELLO, tools=[WEATHER_TOOL], **says(CALL)) as stream:
        first = stream.get_final_response()
    (call,) = first.output
    assert call.parsed_arguments == OSLO
    items = [*HELLO, call, {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}]
    second = client.responses.parse(input=items, tools=[WEATHER_TOOL], **says("Wet"))
    assert second.output_text == "Wet" and second.usage.input_tokens > first.usage.input_tokens


@pytest.mark.parametrize("route", ["chat", "responses"])
def test_errors_are_typed(client, route):
    def create(**fields):
        if route == "chat":
            return client.chat.completions.create(messages=HELLO, **fields)
        return client.responses.create(input=HELLO, **fields)

    with pytest.raises(openai.NotFoundError) as caught:
        create(model="other")
    assert caught.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError) as caught:
        create(model="tiny", top_p=2, stream=True)
    assert caught.value.param == "top_p"
    stream = create(stream=True, **says([65, 66, -1]))
    with pytest.raises(openai.APIError, match="logits processor|plug-in"):
        list(stream)
