"""Prompts: transformers' ids wherever its rendering loses nothing, and an adapted conversation elsewhere."""

import copy
import json
import re
import shutil
from contextlib import contextmanager

import pytest
from support import tokenizer_files
from support.api import error_of
from support.chat import (
    CHAT,
    HELLO,
    NOW,
    TOOLS,
    chat_both_ways,
    chat_server,
    hermes_call,
    outcome,
    prompt_of,
    real_template,
    saying,
)
from support.checkpoints import CHAT_TEMPLATE, tiny_checkpoint
from support.server import ROOT


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id_, arguments):
    return {"id": id_, "type": "function", "function": {"name": "weather", "arguments": arguments}}


def with_arguments_as_text(messages):
    messages = copy.deepcopy(messages)
    for each in (each for message in messages for each in message.get("tool_calls") or []):
        each["function"]["arguments"] = json.dumps(each["function"]["arguments"])
    return messages


SYSTEM = turn("system", "Be brief.")
TALK = [SYSTEM, turn("user", " Héllo 👋\n"), turn("assistant", "Hi", tool_calls=None), turn("user", "1 < 2?")]
ROUND_TRIP = [
    turn("user", "Weather?"),
    turn("assistant", None, tool_calls=[call("abcdefghi", {"city": "Orléans <b>", "days": 0.1})]),
    turn("tool", "Sunny", tool_call_id="abcdefghi"),
]
AWKWARD = [
    turn("system", "First rule"),
    turn("developer", "Second rule"),
    turn("user", "First question"),
    turn("assistant", "Some words", tool_calls=[call("a", {"city": "Bern"}), call("b", {"city": "Rome"})]),
    turn("tool", "First result", tool_call_id="a"),
    turn("tool", "Second result", tool_call_id="b"),
    turn("system", "Late rule"),
]
VOCABULARIES = {
    "smollm2": 49152,
    "llama3": 128256,
    "qwen3": 151669,
    "mistral": 32768,
    "smollm3": 128256,
    "granite": 49155,
}


@contextmanager
def serving(name, folder):
    """A server on a random model with that real tokenizer and template, and transformers' tokenizer."""
    from transformers import PreTrainedTokenizerFast

    model = folder / "model"
    random_model = tiny_checkpoint("llama", vocab_size=VOCABULARIES[name], bos_token_id=1, eos_token_id=2)
    shutil.copytree(random_model, model, ignore=shutil.ignore_patterns("token*"))
    tokenizer_files.copy(name, model)
    with chat_server(None, model=model) as server:
        yield server, PreTrainedTokenizerFast.from_pretrained(tokenizer_files.folder(name))


@pytest.fixture(scope="module", params=VOCABULARIES)
def family(request, tmp_path_factory):
    with serving(request.param, tmp_path_factory.mktemp("model")) as (server, tokenizer):
        yield request.param, server, tokenizer


@pytest.fixture(scope="module")
def smollm3(tmp_path_factory):
    with serving("smollm3", tmp_path_factory.mktemp("model")) as both:
        yield both


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    with serving("mistral", tmp_path_factory.mktemp("model")) as both:
        yield both


def test_the_ids_are_those_of_transformers(family):
    name, server, tokenizer = family
    cases = [
        (HELLO, {"add_generation_prompt": True}),
        (TALK, {"add_generation_prompt": True}),
        (TALK, {"add_generation_prompt": False}),
        ([*HELLO, turn("assistant", "It is ")], {"continue_final_message": True}),
    ]
    if name not in ("smollm2", "smollm3", "granite"):  # whose templates leave calls out
        cases += [(ROUND_TRIP, {"add_generation_prompt": True, "tools": tools}) for tools in (TOOLS, None)]
    for messages, fields in cases:
        expected = tokenizer.apply_chat_template(messages, return_dict=False, **fields)
        body = {"messages": with_arguments_as_text(messages), **fields}
        assert server.call("/tokenize", body)["tokens"] == expected
        assert server.call(CHAT, {**body, "max_tokens": 0, "return_token_ids": True})["prompt_token_ids"] == expected


def test_a_call_in_the_models_own_tokens_makes_the_round_trip(family):
    name, server, tokenizer = family
    text = {
        "llama3": '<|python_tag|>{"name": "weather", "parameters": {"city": "Oslo"}}',
        "mistral": '[TOOL_CALLS] [{"name": "weather", "arguments": {"city": "Oslo"}}]',
        "granite": '<|tool_call|>[{"name": "weather", "arguments": {"city": "Oslo"}}]',
    }.get(name, hermes_call("weather", {"city": "Oslo"}))
    fields = {"tools": TOOLS, **saying(tokenizer.encode(text, add_special_tokens=False))}
    for skips in (True, False):
        expected = (None, [("weather", '{"city": "Oslo"}')], "tool_calls")
        assert outcome(server, skip_special_tokens=skips, **fields) == expected
    message = server.call(CHAT, {"messages": HELLO, **fields})["choices"][0]["message"]
    result = turn("tool", "Sunny", tool_call_id=message["tool_calls"][0]["id"])
    prompt = prompt_of(server, [*HELLO, message, result], tools=TOOLS)
    assert text.removeprefix("<|python_tag|>")[:-2] in prompt and "Sunny" in prompt
    _, calls, finish = outcome(server, tools=TOOLS, tool_choice=TOOLS[1])
    assert ([(name, json.loads(arguments)) for name, arguments in calls], finish) == ([("now", {})], "tool_calls")


@pytest.mark.parametrize(
    ("messages", "variables", "thinks"),
    [
        (HELLO, {}, True),
        (HELLO, {"enable_thinking": False}, False),
        (HELLO, {"xml_tools": [NOW]}, True),
        ([turn("system", "/no_think"), *HELLO], {}, False),
        ([turn("system", "Be brief. /think"), *HELLO], {"enable_thinking": False}, True),
    ],
)
def test_smollm3_thinks_unless_it_is_told_not_to(smollm3, messages, variables, thinks):
    server, tokenizer = smollm3
    fields = {"messages": messages, "chat_template_kwargs": variables}
    expected = tokenizer.apply_chat_template(messages, return_dict=False, add_generation_prompt=True, **variables)
    assert server.call("/tokenize", fields)["tokens"] == expected
    text = "<think>\nHm.\n</think>\nHi"
    (choice,) = chat_both_ways(server, **fields, **saying(tokenizer.encode(text, add_special_tokens=False)))
    split = choice["message"].get("reasoning_content"), choice["message"]["content"]
    assert split == (("Hm.", "Hi") if thinks else (None, text))


def test_smollm3_keeps_its_own_prompt_for_tools_and_gets_past_calls_as_content(smollm3):
    server, tokenizer = smollm3
    written = turn("assistant", hermes_call("weather", {"city": "Orléans <b>", "days": 0.1}))
    for sent, meant in [(HELLO, HELLO), (ROUND_TRIP, [ROUND_TRIP[0], written, ROUND_TRIP[2]])]:
        expected = tokenizer.apply_chat_template(meant, tools=TOOLS, return_dict=False, add_generation_prompt=True)
        body = {"messages": with_arguments_as_text(sent), "tools": TOOLS}
        assert server.call("/tokenize", body)["tokens"] == expected


def test_long_call_ids_keep_mistrals_own_format(mistral):
    server, tokenizer = mistral

    def two_calls(first, second):
        calls = [call(first, {"city": "Bern"}), call(second, {"city": "Rome"})]
        results = [turn("tool", "Wet", tool_call_id=second), turn("tool", "Dry", tool_call_id=first)]
        return [*HELLO, turn("assistant", None, tool_calls=calls), *results]

    body = {"messages": with_arguments_as_text(two_calls("call_" + "x" * 35, "call_" + "x" * 34 + "y")), "tools": TOOLS}
    tokens = server.call("/tokenize", body)["tokens"]
    ids = re.findall(r'"id": "([a-zA-Z0-9]{9})"', tokenizer.decode(tokens))
    assert len(set(ids)) == 2
    assert tokens == tokenizer.apply_chat_template(two_calls(*ids), tools=TOOLS, return_dict=False)


def test_mistrals_call_may_follow_text_and_be_sent_back(mistral):
    server, tokenizer = mistral
    text = 'Let me look.[TOOL_CALLS] [{"name": "weather", "arguments": {"city": "Oslo"}}]'
    fields = {"tools": TOOLS, **saying(tokenizer.encode(text, add_special_tokens=False))}
    for skips in (True, False):
        content, calls, finish = outcome(server, skip_special_tokens=skips, **fields)
        assert (content.strip(), calls, finish) == ("Let me look.", [("weather", '{"city": "Oslo"}')], "tool_calls")
    message = server.call(CHAT, {"messages": HELLO, **fields})["choices"][0]["message"]
    result = turn("tool", "Sunny", tool_call_id=message["tool_calls"][0]["id"])
    prompt = prompt_of(server, [*HELLO, message, result, turn("assistant", "It is fine."), *HELLO], tools=TOOLS)
    assert all(prompt.count(part) == 1 for part in ("[TOOL_CALLS]", "Let me look.", "Sunny", "It is fine."))


def assert_nothing_is_lost(server):
    prompt = prompt_of(server, with_arguments_as_text(AWKWARD), tools=TOOLS)
    for text in [*(message["content"] for message in AWKWARD), "Bern", "Rome", "The weather in a city"]:
        assert prompt.count(text) == 1, prompt


def test_the_main_families_lose_nothing(family):
    assert_nothing_is_lost(family[1])


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["gemma", "llama3", "llama3_2", "phi3", "qwen2_5", "deepseekv3"])
def test_other_templates_lose_nothing(name):
    with chat_server(real_template(name)) as server:
        assert_nothing_is_lost(server)


@pytest.mark.sanitize
def test_the_fallback_prompt_is_the_documented_one(tiny):
    prompt = prompt_of(tiny, [SYSTEM, *with_arguments_as_text(ROUND_TRIP)], tools=TOOLS[1:])
    assert prompt.removesuffix("<|im_start|>assistant\n") in (ROOT / "docs/chat.md").read_text()


@pytest.mark.sanitize
def test_parallel_calls_take_a_turn_each_where_the_template_wants_that():
    with chat_server(real_template("llama3_1")) as server:
        prompt = prompt_of(server, with_arguments_as_text(AWKWARD[2:6]), tools=TOOLS)
    order = ["Some words", '"parameters": {"city": "Bern"}', "First result", '{"city": "Rome"}', "Second result"]
    assert sorted(order, key=prompt.index) == order


@pytest.mark.sanitize
def test_system_messages_change_only_as_far_as_they_must(tiny):
    rules = [turn("system", "A"), turn("developer", "B"), *HELLO]
    assert prompt_of(tiny, rules) == prompt_of(tiny, [turn("system", "A"), turn("system", "B"), *HELLO])
    assert prompt_of(tiny, rules).count("system") == 2
    guard = """{% for message in messages %}
        {%- if message.role in ('system', 'developer') and loop.index > limit %}{{ raise_exception('No!') }}{% endif %}
        {%- if message.role == 'robot' %}{{ raise_exception('No robots') }}{% endif %}
    {%- endfor %}"""
    with chat_server(guard + CHAT_TEMPLATE) as server:
        for limit, expected in [
            (2, rules),
            (1, [turn("system", "A\n\nB"), *HELLO]),
            (0, [turn("user", "A\n\nB\n\nHello")]),
        ]:
            turns = "".join(f"<|im_start|>{each['role']}\n{each['content']}<|im_end|>\n" for each in expected)
            assert prompt_of(server, rules, add_generation_prompt=False, chat_template_kwargs={"limit": limit}) == turns
        assert "No robots" in error_of(server.send(CHAT, {"messages": [turn("robot", "Beep")]}), 400)["message"]


@pytest.mark.sanitize
def test_a_message_that_cannot_be_kept_is_an_error(qwen):
    error = error_of(qwen.send(CHAT, {"messages": [*HELLO, turn("robot", "Beep")]}), 400)
    assert error["param"] == "messages" and "leave out a message with the role 'robot'" in error["message"]


@pytest.mark.sanitize
def test_reasoning_and_cut_arguments_reach_the_template(qwen):
    cut = turn("assistant", None, reasoning="Hm", tool_calls=[call("a", '{"city": "O')])
    prompt = prompt_of(qwen, [*HELLO, cut])
    assert "<think>\nHm\n</think>" in prompt and '"arguments": {"city": "O}' in prompt
