import json

import pytest
from support.api import error_of
from support.chat import (
    CHAT,
    HELLO,
    STRICT_TOOLS,
    TOOLS,
    chat_both_ways,
    chat_server,
    hermes_call,
    outcome,
    prompt_of,
    real_template,
    saying,
)

pytestmark = pytest.mark.sanitize

OSLO, PARIS = '{"city": "Oslo"}', '{"city": "Paris"}'
IN_OSLO, IN_PARIS = (hermes_call("weather", json.loads(arguments)) for arguments in (OSLO, PARIS))
LEGAL = [("weather", {"city": "Oslo"}), ("weather", {"city": "Orléans"}), ("now", {})]


@pytest.fixture(scope="module")
def llama():
    with chat_server(real_template("llama3_1")) as server:
        yield server


def llama_call(arguments):
    return f'{{"name": "weather", "parameters": {arguments}}}'


def assert_legal(result, count=1):
    _, calls, finish = result
    assert (finish, len(calls)) == ("tool_calls", count)
    assert all((name, json.loads(arguments)) in LEGAL for name, arguments in calls)


@pytest.mark.parametrize(
    ("text", "content", "calls"),
    [
        (IN_OSLO, None, [("weather", OSLO)]),
        (f"Wait.\n\n{IN_OSLO}\n{IN_PARIS}\n", "Wait.", [("weather", OSLO), ("weather", PARIS)]),
        (f"<think>\n{IN_PARIS}\n</think>\n\n{IN_OSLO}", None, [("weather", OSLO)]),
        (hermes_call("weather", {"é": '"}</tool_call>'}), None, [("weather", '{"é": "\\"}</tool_call>"}')]),
        (hermes_call("now", {}), None, [("now", "{}")]),
        ('<tool_call>{"name": "now"}</tool_call>', None, [("now", "{}")]),
    ],
)
def test_auto_reads_hermes_calls(qwen, text, content, calls):
    assert outcome(qwen, tools=TOOLS, **saying(text)) == (content, calls, "tool_calls")


@pytest.mark.parametrize(
    "text", ["Use <tool_call> tags. \n", hermes_call("unknown", {}), '<tool_call>{"name": "now"', ""]
)
def test_text_that_only_looks_like_a_call_is_content(qwen, text):
    assert outcome(qwen, tools=TOOLS, **saying(text)) == (text, [], "stop")


def test_auto_reads_llamas_calls(llama):
    both = f"{llama_call(OSLO)}; {llama_call(PARIS)}"
    assert outcome(llama, tools=TOOLS, **saying(both)) == (None, [("weather", OSLO), ("weather", PARIS)], "tool_calls")
    for tools in (TOOLS, STRICT_TOOLS):
        for text in ('{"name": "Bob", "parameters": {}}', f"Say {llama_call(PARIS)}"):
            assert outcome(llama, tools=tools, **saying(text)) == (text, [], "stop")


@pytest.mark.threaded
def test_arguments_are_streamed_as_they_come(qwen):
    chunks = qwen.stream(CHAT, messages=HELLO, tools=TOOLS, **saying(IN_OSLO))
    calls = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", [])]
    assert [call["function"]["arguments"] for call in calls] == list(OSLO)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_cut_by_max_tokens_ends_with_length(qwen, choice):
    fields = {"tools": TOOLS, "tool_choice": choice, **saying(IN_OSLO)}
    assert outcome(qwen, max_tokens=IN_OSLO.index("slo"), **fields) == (None, [("weather", '{"city": "O')], "length")
    assert outcome(qwen, max_tokens=20, **fields) == (IN_OSLO[:20], [], "length")


def test_none_offers_no_tools_and_reads_no_calls(qwen):
    assert prompt_of(qwen, HELLO, tools=TOOLS, tool_choice="none") == prompt_of(qwen, HELLO)
    assert outcome(qwen, tools=TOOLS, tool_choice="none", **saying(IN_OSLO)) == (IN_OSLO, [], "stop")


@pytest.mark.parametrize("model", ["tiny", "llama"])
def test_a_random_model_obeys_required_and_named_choices(request, model):
    server = request.getfixturevalue(model)
    assert_legal(outcome(server, tools=TOOLS, tool_choice="required", parallel_tool_calls=False, seed=2))
    only_now = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[1:]}}
    for choice, name in [(TOOLS[0], "weather"), (TOOLS[1], "now"), (only_now, "now")]:
        result = outcome(server, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False)
        assert_legal(result)
        assert (result[0], result[1][0][0]) == (None, name)


@pytest.mark.threaded
def test_each_choice_has_its_own_calls(qwen):
    choices = chat_both_ways(qwen, tools=TOOLS, n=3, **saying(IN_OSLO + IN_PARIS))
    assert [len(choice["message"]["tool_calls"]) for choice in choices] == [2, 2, 2]


def test_how_many_calls_may_follow(qwen):
    twice = {"tools": TOOLS, **saying(f"{IN_OSLO}\n{IN_OSLO}")}
    assert_legal(outcome(qwen, tool_choice="required", **twice), count=2)
    assert_legal(outcome(qwen, tool_choice=TOOLS[0], **twice))
    assert_legal(outcome(qwen, parallel_tool_calls=False, **twice))
    loose = {"tools": TOOLS, "parallel_tool_calls": False}
    assert outcome(qwen, **loose, **saying(IN_PARIS)) == (None, [("weather", PARIS)], "tool_calls")
    assert outcome(qwen, **loose, **saying("No call")) == ("No call", [], "stop")


def test_a_required_call_may_follow_reasoning(qwen):
    (choice,) = chat_both_ways(qwen, tools=TOOLS, tool_choice=TOOLS[1], **saying("<think>Hm</think>\n\nNo"))
    assert (choice["message"]["reasoning_content"], choice["finish_reason"]) == ("Hm", "tool_calls")


def test_strict_constrains_arguments_under_auto(qwen, llama):
    result = outcome(qwen, tools=STRICT_TOOLS, **saying(f"Wait <tool> {IN_PARIS}"))
    assert_legal(result)
    assert result[0] == "Wait <tool>"
    assert outcome(qwen, tools=STRICT_TOOLS, **saying("No call <")) == ("No call <", [], "stop")
    assert_legal(outcome(llama, tools=STRICT_TOOLS, **saying(llama_call(PARIS))))
    assert_legal(outcome(llama, tools=STRICT_TOOLS, **saying('{"type": "function", ' + llama_call(PARIS)[1:])))
    for disguised in (llama_call(PARIS).replace("w", "\\u0077"), f'{{"parameters": {PARIS}, "name": "weather"}}'):
        assert outcome(llama, tools=TOOLS, **saying(disguised))[1] == [("weather", PARIS)]
        assert outcome(llama, tools=STRICT_TOOLS, **saying(disguised)) == (disguised, [], "stop")


def test_a_stop_string_cuts_free_text_but_not_a_strict_call(qwen):
    fields = {"tools": STRICT_TOOLS, "stop": ["Oslo", "END"]}
    assert outcome(qwen, **fields, **saying("So END more")) == ("So ", [], "stop")
    assert outcome(qwen, **fields, **saying(IN_OSLO)) == (None, [("weather", OSLO)], "tool_calls")


def test_only_a_strict_tool_needs_a_schema_that_can_be_enforced(qwen):
    parameters = {
        "type": "object",
        "properties": {"a": {"type": "array", "unevaluatedItems": False}},
        "required": ["a"],
    }
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    fields = {"messages": HELLO, "tools": [tool], "tool_choice": "required", **saying(hermes_call("f", {"a": [1]}))}
    assert outcome(qwen, **fields) == (None, [("f", '{"a": [1]}')], "tool_calls")
    tool["function"]["strict"] = True
    error = error_of(qwen.send(CHAT, fields), 400)
    assert error["param"] == "tools" and "'f'" in error["message"] and "unevaluatedItems" in error["message"]


def test_beside_a_schema_a_reply_is_calls_or_fits_it(qwen, llama):
    schema = {"enum": [{"name": "Bob"}]}
    fields = {"tools": TOOLS, "response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    for server, call in [(qwen, IN_PARIS), (llama, llama_call(PARIS))]:
        assert outcome(server, **fields, **saying(call)) == (None, [("weather", PARIS)], "tool_calls")
        content, calls, finish = outcome(server, **fields, **saying('{"name": "Bo, or other words'))
        assert (json.loads(content), calls, finish) == ({"name": "Bob"}, [], "stop")
