"""Anthropic's Messages API, through its SDK."""

import json

import anthropic
import pydantic
import pytest
from support.api import error_of, forced
from support.chat import CHAT, HELLO, NOW, TOOLS, WEATHER, chat_server, hermes_call, real_template, saying

MESSAGES = "/v1/messages"
BLOCK_TOOLS = [
    {"name": WEATHER["name"], "description": WEATHER["description"], "input_schema": WEATHER["parameters"]},
    {**NOW, "input_schema": {}},
]
CHAT_TOOLS = [TOOLS[0], {"type": "function", "function": {**NOW, "parameters": {}}}]


def client_of(server, key="unused"):
    http_client = anthropic.DefaultHttpxClient(trust_env=False)
    # Strict validation holds each reply and event to the SDK's own types.
    options = {"http_client": http_client, "max_retries": 0, "_strict_response_validation": True}
    return anthropic.Anthropic(base_url=server.url, api_key=key, **options)


@pytest.fixture(scope="module")
def client(qwen):
    with client_of(qwen) as made:
        yield made


def blocks_of(message):
    kept = {"type", "text", "thinking", "name", "input"}
    return [block.model_dump(include=kept) for block in message.content]


def create(client, extra, **fields):
    """The plain message, having checked that the SDK makes the same of the stream."""
    fields = {"model": "tiny", "messages": HELLO, "max_tokens": 400, "extra_body": {"seed": 1, **extra}, **fields}
    plain = client.messages.create(**fields)
    with client.messages.stream(**fields) as stream:
        joined = stream.get_final_message()
    assert blocks_of(joined) == blocks_of(plain)
    assert (joined.stop_reason, joined.stop_sequence) == (plain.stop_reason, plain.stop_sequence)
    assert (n_prompt_tokens(joined), joined.usage.output_tokens) == (n_prompt_tokens(plain), plain.usage.output_tokens)
    assert all(block.signature for block in plain.content + joined.content if block.type == "thinking")
    return plain


def n_prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def assert_as_in_chat(client, server, fields, chat_fields):
    """A random model's reply shows any change of the prompt."""
    sampling = {"allowed_token_ids": list(range(ord("a"), ord("z"))), "top_k": 20, "seed": 2}
    chat = server.call(CHAT, {"max_tokens": 24, **sampling, **chat_fields})
    message = create(client, sampling, max_tokens=24, **fields)
    assert blocks_of(message) == [{"type": "text", "text": chat["choices"][0]["message"]["content"]}]
    n_counted = client.messages.count_tokens(model="tiny", **fields).input_tokens
    assert n_counted == n_prompt_tokens(message) == chat["usage"]["prompt_tokens"]
    assert (message.stop_reason, message.seed, message.system_fingerprint) == (
        "max_tokens",
        2,
        chat["system_fingerprint"],
    )


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("fields", "chat_fields"),
    [
        ({"messages": HELLO, "system": "Be brief"}, {"messages": [{"role": "system", "content": "Be brief"}, *HELLO]}),
        (
            {
                "system": [text("x-anthropic-billing-header: cch=1"), text("A"), text("B") | {"cache_control": {}}],
                "messages": [{"role": "user", "content": [text("C"), text("D")]}, {"role": "user", "content": "E"}],
            },
            {"messages": [{"role": "system", "content": "A\nB"}, {"role": "user", "content": "C\nD\nE"}]},
        ),
        (
            {"messages": [*HELLO, {"role": "assistant", "content": "It is"}]},
            {"messages": [*HELLO, {"role": "assistant", "content": "It is"}], "continue_final_message": True},
        ),
        (
            {"messages": HELLO, "thinking": {"type": "disabled"}},
            {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": False}},
        ),
        ({"messages": HELLO, "tools": BLOCK_TOOLS, "tool_choice": {"type": "none"}}, {"messages": HELLO}),
    ],
)
def test_a_message_is_chats_reply(client, qwen, fields, chat_fields):
    assert_as_in_chat(client, qwen, fields, chat_fields)


@pytest.mark.sanitize
def test_a_round_of_tool_use_is_chats(client, qwen):
    reply = "<think>Hm</think>\n\nWait" + hermes_call("weather", {"city": "Orléans"}) + hermes_call("now", {})
    message = create(client, saying(reply), tools=BLOCK_TOOLS)
    assert message.stop_reason == "tool_use" and blocks_of(message) == [
        {"type": "thinking", "thinking": "Hm"},
        text("Wait"),
        {"type": "tool_use", "name": "weather", "input": {"city": "Orléans"}},
        {"type": "tool_use", "name": "now", "input": {}},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": message.content[2].id, "content": [text("Fine")]},
        {"type": "tool_result", "tool_use_id": message.content[3].id, "is_error": True},
    ]
    turn = qwen.call(CHAT, {"messages": HELLO, "tools": TOOLS, **saying(reply)})["choices"][0]["message"]
    chat_turns = [*HELLO, turn, {"role": "tool", "content": "Fine"}, {"role": "tool", "content": ""}]
    for words in [], ["Thanks"]:
        said = [{"type": "redacted_thinking", "data": "x"}, *message.content]
        turns = [
            *HELLO,
            {"role": "assistant", "content": said},
            {"role": "user", "content": [*results, *map(text, words)]},
        ]
        chat_fields = {"messages": chat_turns + [{"role": "user", "content": it} for it in words], "tools": CHAT_TOOLS}
        assert_as_in_chat(client, qwen, {"messages": turns, "tools": BLOCK_TOOLS}, chat_fields)


def test_the_sdks_own_loop_runs_a_tool(client):
    cities = []

    @anthropic.beta_tool
    def weather(city: str) -> str:
        """The weather in a city."""
        cities.append(city)
        return "Sunny"

    first = saying(hermes_call("weather", {"city": "Oslo"}))
    runner = client.beta.messages.tool_runner(
        model="tiny", max_tokens=200, messages=HELLO, tools=[weather], extra_body=first, max_iterations=3
    )
    reasons = []
    for message in runner:
        reasons.append(message.stop_reason)
        first.update(saying("Fine"))
    assert (cities, reasons, message.content[0].text) == (["Oslo"], ["tool_use", "end_turn"], "Fine")


def test_the_events_in_order(client):
    extra = saying("<think>H</think>\n\nW\n" + hermes_call("now", {}))
    events = client.messages.create(
        model="tiny", max_tokens=200, messages=HELLO, tools=BLOCK_TOOLS, stream=True, extra_body=extra
    )
    names = [event.delta.type if event.type == "content_block_delta" else event.type for event in events]
    assert " ".join(name.removeprefix("content_block_") for name in names) == (
        "message_start start thinking_delta signature_delta stop start text_delta stop "
        "start input_json_delta input_json_delta stop message_delta message_stop"
    )


def test_why_a_message_ends(client):
    stopped = create(client, saying("one, two"), stop_sequences=["!", ", "])
    assert (blocks_of(stopped), stopped.stop_reason, stopped.stop_sequence) == ([text("one")], "stop_sequence", ", ")
    empty = create(client, saying(""))
    assert (blocks_of(empty), empty.stop_reason) == ([text("")], "end_turn")
    thinking = create(client, saying("<think>Hmm"), max_tokens=9)
    assert (blocks_of(thinking), thinking.stop_reason) == ([{"type": "thinking", "thinking": "Hm"}], "max_tokens")
    with chat_server(None, "--max-model-len", 64) as server, client_of(server) as cramped:
        assert create(cramped, forced(65)).stop_reason == "model_context_window_exceeded"


def test_thinking_has_a_budget_and_may_be_omitted(client):
    thinking, extra = {"type": "enabled", "budget_tokens": 3}, saying("<think>Hmmmm")
    assert create(client, extra, thinking=thinking).content[0].thinking == "Hmm"
    assert create(client, extra, thinking=thinking | {"display": "omitted"}).content[0].thinking == ""


@pytest.mark.parametrize("arguments", ['{"city": "O', '{"city": NaN}', '{"city": Oslo}'])
def test_arguments_that_are_no_json_are_wrapped(qwen, arguments):
    reply = '<tool_call>\n{"name": "weather", "arguments": ' + arguments
    body = {"messages": HELLO, "tools": BLOCK_TOOLS, "max_tokens": len(reply), **saying(reply)}
    assert qwen.call(MESSAGES, body)["content"][0]["input"] == {"invalid_json": arguments}


def test_choices_and_formats_are_enforced(client):
    off = {"thinking": {"type": "disabled"}, "tools": BLOCK_TOOLS}
    (block,) = create(client, saying("No"), tool_choice={"type": "tool", "name": "weather"}, **off).content
    assert block.name == "weather" and block.input["city"] in ("Oslo", "Orléans")
    two = saying(hermes_call("now", {}) + "\n" + hermes_call("now", {}))
    for is_single, count in (False, 2), (True, 1):
        choice = {"type": "any", "disable_parallel_tool_use": is_single}
        assert [block.name for block in create(client, two, tool_choice=choice, **off).content] == ["now"] * count

    class Answer(pydantic.BaseModel):
        is_wet: bool

    fields = {"model": "tiny", "messages": HELLO, "max_tokens": 200, "extra_body": saying("No")}
    assert isinstance(
        client.messages.parse(output_format=Answer, thinking=off["thinking"], **fields).parsed_output, Answer
    )


def test_a_repeated_prompt_is_read_from_the_cache(client):
    fields = {"model": "tiny", "messages": [{"role": "user", "content": "~" * 100}], "max_tokens": 1}
    first, second = (client.messages.create(**fields, extra_body={"cache_salt": "own"}).usage for _ in range(2))
    assert first.cache_read_input_tokens == 0 and second.cache_read_input_tokens >= 96
    assert second.input_tokens + second.cache_read_input_tokens == first.input_tokens


@pytest.mark.sanitize
def test_errors_are_the_sdks():
    fields = {"model": "tiny", "messages": HELLO, "max_tokens": 9}
    with chat_server(real_template("qwen3"), "--api-key", "sesame") as server, client_of(server, "sesame") as client:
        for error, kind, caller, change in [
            (anthropic.AuthenticationError, "authentication_error", client.with_options(api_key="barley"), {}),
            (anthropic.NotFoundError, "not_found_error", client, {"model": "claude"}),
            (anthropic.BadRequestError, "invalid_request_error", client, {"system": "~" * 5000}),
        ]:
            with pytest.raises(error) as raised:
                caller.messages.create(**fields | change)
            body = raised.value.body
            assert (body["type"], body["error"]["type"], body["request_id"]) == ("error", kind, raised.value.request_id)
        assert body["error"]["message"].startswith("prompt is too long")
        with pytest.raises(anthropic.APIStatusError, match="a logits processor failed"):
            list(client.messages.create(**fields, stream=True, extra_body=saying([65, -1])))
        assert json.loads(server.send("/v1/messages/batches", {})[2])["error"]["type"] == "not_found_error"


def user(*blocks):
    return [{"role": "user", "content": list(blocks)}]


@pytest.mark.sanitize
@pytest.mark.parametrize("path", [MESSAGES, MESSAGES + "/count_tokens"])
def test_a_bad_field_is_named(qwen, path):
    for param, value, words in [
        ("messages", [], "at least one"),
        ("messages", [{"role": "tool", "content": "x"}], "message 0: its role"),
        ("messages", user(), "at least one block"),
        ("messages", user(text("a"), {"type": "image"}), "block 1: the type 'image'"),
        ("messages", user({"type": "tool_use", "name": "f", "input": {}}), "for the role user"),
        ("messages", user({"type": "tool_result", "content": [{"type": "image"}]}), "'image'"),
        ("messages", user(*[{"type": "tool_result"}] * 32769), "at most 32768"),
        ("messages", [{"role": "assistant", "content": [{"type": "tool_use", "name": "f"}]}], "an object as its input"),
        ("messages", [{"role": "assistant", "content": [{"type": "redacted_thinking"}]}], "at least one message"),
        ("system", [5], "text blocks"),
        ("tools", [{"type": "web_search_20250305", "name": "web_search"}], "the client's own tools"),
        ("tool_choice", "auto", "must have the type"),
        ("tool_choice", {"type": "any"}, "allows no tool"),
        ("tool_choice", {"type": "tool", "name": "f"}, "not in 'tools'"),
        ("mcp_servers", [{}], "not supported"),
    ]:
        error = error_of(qwen.send(path, {"messages": HELLO, "max_tokens": 1, param: value}), 400)
        assert error["param"] == param and words in error["message"]
