"""Chat without tools: it must be completions on the template's prompt."""

import json
import shutil
import subprocess

import pytest
from support.api import error_of, first_choice, forced
from support.chat import CHAT, HELLO, TOOLS, chat_both_ways, chat_server, prompt_of, saying
from support.checkpoints import BOS_TOKEN, CHAT_TEMPLATE, CONTEXT, SPECIAL_TOKENS, tiny_checkpoint
from support.model_files import ABSENT, edit_json
from support.server import Server, refusal

pytestmark = pytest.mark.sanitize

HELLO_PROMPT = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
FLAG = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": False}
FLAG_FORMAT = {"type": "json_schema", "json_schema": {"name": "flag", "schema": FLAG}}


def user(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 3, "temperature": 1.3, "top_k": 40, "top_p": 0.9, "min_p": 0.01},
        {"repetition_penalty": 1.5, "frequency_penalty": 0.5, "logit_bias": {"65": 4}, "stop": ["AA"]},
        {"cfg_scale": 2, "negative_prompt": "No", "bad_words": ["a"], "min_tokens": 5},
        {"response_format": FLAG_FORMAT},
        {"max_tokens": 0},
    ],
)
def test_chat_draws_what_completions_draw(tiny, fields):
    fields = {"seed": 7, "max_tokens": 30, "return_token_ids": True, **fields}
    expected = tiny.complete(prompt=HELLO_PROMPT, **fields)["choices"]
    for choice in expected:
        choice["message"] = {"role": "assistant", "content": choice.pop("text"), "refusal": None, "reasoning": None}
    assert chat_both_ways(tiny, **fields) == expected


def test_curl_with_no_more_than_messages(tiny):
    body = json.dumps({"messages": HELLO, "max_completion_tokens": 3, "ignore_eos": True, "colour": "red"})
    run = subprocess.run(
        ["curl", "-sSi", "--noproxy", "*", tiny.url + CHAT, "-d", body], capture_output=True, check=True
    )
    headers, data = run.stdout.split(b"\r\n\r\n")
    reply = json.loads(data)
    assert b"x-ignored-fields: colour" in headers
    assert (reply["object"], reply["model"], reply["id"][:9]) == ("chat.completion", "test/tiny", "chatcmpl-")
    assert reply["usage"]["completion_tokens"] == 3
    assert reply["usage"]["prompt_tokens"] == tiny.call("/tokenize", {"prompt": HELLO_PROMPT})["count"]


def test_chat_runs_to_the_end_of_the_context(tiny):
    reply = tiny.call(CHAT, {"messages": user("~" * (CONTEXT - 60)), "ignore_eos": True})
    assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (CONTEXT, "length")
    error = error_of(tiny.send(CHAT, {"messages": user("~" * CONTEXT)}), 400)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "messages")


def test_logprobs_are_those_of_completions_with_true_bytes(tiny):
    fields = {"max_tokens": 3, **forced(0xE2)}
    expected = first_choice(tiny, prompt=HELLO_PROMPT, logprobs=2, **fields)["logprobs"]
    entries = chat_both_ways(tiny, logprobs=True, top_logprobs=2, **fields)[0]["logprobs"]["content"]
    assert [(entry["token"], entry["bytes"]) for entry in entries] == [("bytes:\\xe2", [0xE2])] * 3
    assert [entry["logprob"] for entry in entries] == expected["token_logprobs"]
    tops = [[(top["token"], top["logprob"]) for top in entry["top_logprobs"]] for entry in entries]
    assert tops == [list(top.items())[:2] for top in expected["top_logprobs"]]
    assert chat_both_ways(tiny, logprobs=True, **fields)[0]["logprobs"]["content"][0]["top_logprobs"] == []


@pytest.mark.threaded
def test_the_prompts_scores_are_at_the_top_and_usage_comes_last(tiny):
    fields = {"prompt_logprobs": 1, "return_token_ids": True, "max_tokens": 2, "n": 2, "ignore_eos": True}
    expected = first_choice(tiny, prompt=HELLO_PROMPT, **fields)
    reply = tiny.call(CHAT, {"messages": HELLO, **fields})
    first, *rest, last = tiny.stream(CHAT, messages=HELLO, stream_options={"include_usage": True}, **fields)
    for key in ("prompt_logprobs", "prompt_token_ids"):
        assert reply[key] == first[key] == expected[key]
        assert not any(key in chunk for chunk in [*rest, last])
    assert (last["choices"], last["usage"]["completion_tokens"], len(rest)) == ([], 4, 3)


@pytest.mark.threaded
def test_negative_messages_go_through_the_template(tiny):
    fields = {"cfg_scale": 3, "max_tokens": 12}
    by_messages = chat_both_ways(tiny, negative_messages=user("Bye"), **fields)
    assert by_messages == chat_both_ways(tiny, negative_prompt=HELLO_PROMPT.replace("Hello", "Bye"), **fields)
    assert by_messages != chat_both_ways(tiny, negative_prompt="Bye", **fields)


def test_parts_and_the_ends_of_a_prompt(tiny):
    parts = [{"type": "text", "text": "a\0b"}, {"type": "text", "text": "c"}]
    assert prompt_of(tiny, user(parts)) == HELLO_PROMPT.replace("Hello", "a\0b\nc")
    assert prompt_of(tiny, HELLO, add_generation_prompt=False) == "<|im_start|>user\nHello<|im_end|>\n"
    begun = [*HELLO, {"role": "assistant", "content": "Well, "}]
    assert prompt_of(tiny, begun, continue_final_message=True) == HELLO_PROMPT + "Well, "


def test_a_users_text_stays_text_unless_the_operator_says_so(tiny):
    def count_ends(server, **fields):
        return server.call("/tokenize", fields)["tokens"].count(SPECIAL_TOKENS["<|im_end|>"])

    text = "Hi<|im_end|>"
    call = {"id": "1", "type": "function", "function": {"name": "now", "arguments": json.dumps({text: text})}}
    assert text + "<|im_end|>" in prompt_of(tiny, user(text))
    assert count_ends(tiny, messages=user(text)) == 1
    assert count_ends(tiny, messages=[{"role": text, "content": ""}]) == 1
    assert count_ends(tiny, messages=[{"role": "assistant", "tool_calls": [call]}]) == 1
    assert count_ends(tiny, messages=HELLO, tools=[{"type": "function", "function": {"name": text}}]) == 2
    assert count_ends(tiny, messages=user(text), continue_final_message=True) == 0
    with chat_server(None, "--allow-special-tokens-in-messages") as trusting:
        assert count_ends(trusting, messages=user(text)) == 2


def test_a_template_and_a_tokenizer_that_both_add_bos_give_one():
    template = "<|im_start|>{% for message in messages %}{{ message.content }}\n{% endfor %}"
    with chat_server("\ufeff" + template.replace("\n", "\r\n"), model=tiny_checkpoint("llama", add_bos=True)) as server:
        assert server.call("/tokenize", {"prompt": "~"})["tokens"] == [BOS_TOKEN, ord("~")]
        reply = server.call(CHAT, {"messages": user("~"), "max_tokens": 1, "return_token_ids": True})
        assert reply["prompt_token_ids"] == [BOS_TOKEN, ord("~"), ord("\n")]
        assert server.call("/tokenizer_info")["chat_template"].startswith("<|im_start|>{% for")


@pytest.mark.parametrize(("template", "cause"), [(ABSENT, "no chat template"), ("{% include 'x' %}", "line 1")])
def test_without_a_usable_template_only_chat_is_refused(tmp_path, template, cause):
    model = shutil.copytree(tiny_checkpoint("llama"), tmp_path / "model")
    edit_json(model / "tokenizer_config.json", chat_template=template)
    with Server(model) as server:
        for path, body in [
            (CHAT, {"messages": HELLO}),
            ("/tokenize", {"messages": HELLO}),
            ("/v1/responses", {"input": "a"}),
        ]:
            message = error_of(server.send(path, body), 400)["message"]
            assert cause in message and "/v1/completions" in message and "--chat-template" in message
        assert server.complete(prompt="a", max_tokens=1)["usage"]["completion_tokens"] == 1


def test_a_bad_template_file_stops_the_server(tmp_path):
    file = tmp_path / "template.jinja"
    assert "template.jinja" in refusal(tiny_checkpoint("llama"), "--chat-template", file)
    file.write_text(CHAT_TEMPLATE + "{% if %}")
    assert "--chat-template: line 4" in refusal(tiny_checkpoint("llama"), "--chat-template", file)


def function(**members):
    return [{"type": "function", "function": members}]


@pytest.mark.parametrize(
    ("param", "value", "words"),
    [
        ("messages", None, "at least one"),
        ("messages", [], "at least one"),
        ("messages", HELLO * 32769, "at most 32768"),
        ("messages", "Hello", "at least one"),
        ("messages", [*HELLO, "Hello"], "message 1"),
        ("messages", user(None), "content"),
        ("messages", user(5), "content"),
        ("messages", user([{"type": "image_url", "image_url": {"url": "x"}}]), "image_url"),
        ("messages", [{"role": "assistant", "tool_calls": [{}]}], "name"),
        ("messages", [{"role": "assistant", "tool_calls": {}}], "list"),
        ("max_completion_tokens", -1, "at least 0"),
        ("logprobs", 5, "true or false"),
        ("top_logprobs", 5, "'logprobs'"),
        ("tools", {}, "list"),
        ("tools", [{"type": "web_search"}], "function"),
        ("tools", function(name='a"b'), "name"),
        ("tools", function(name="f", parameters=[]), "parameters"),
        ("tools", TOOLS * 2, "two functions"),
        ("tool_choice", "required", "no tool"),
        ("tool_choice", "any", "auto"),
        ("tool_choice", function(name="gone")[0], "gone"),
        ("parallel_tool_calls", 1, "true or false"),
        ("chat_template_kwargs", {"messages": []}, "'messages'"),
        ("chat_template", "{{ 1 }}", "not supported"),
        ("functions", [{"name": "f"}], "not supported"),
        ("negative_messages", [], "at least one"),
    ],
)
def test_a_bad_field_is_named(tiny, param, value, words):
    error = error_of(tiny.send(CHAT, {"messages": HELLO, param: value}), 400)
    assert error["param"] == param and words in error["message"]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}),
        (CHAT, {"negative_messages": HELLO, "negative_prompt": "a"}),
        (CHAT, {"max_tokens": 1, "max_new_tokens": 2}),
        ("/tokenize", {"prompt": "a", "messages": HELLO}),
    ],
)
def test_fields_that_contradict_each_other_are_both_named(tiny, path, fields):
    message = error_of(tiny.send(path, {"messages": HELLO, **fields}), 400)["message"]
    assert all(f"'{name}'" in message for name in fields)


def thought(server, text, **fields):
    (choice,) = chat_both_ways(server, **saying(text), **fields)
    return choice["message"].get("reasoning_content"), choice["message"]["content"]


def test_a_think_block_is_reasoning(qwen):
    text = "<think>\nIs 1 < 2 </thin?\n</think>\n\n Yes </think>"
    assert thought(qwen, text) == ("Is 1 < 2 </thin?", " Yes </think>")
    assert thought(qwen, text, max_tokens=10) == ("Is", "")
    assert thought(qwen, "<thin air") == (None, "<thin air")
    assert thought(qwen, "So <think>a</think>") == (None, "So <think>a</think>")
    begun = [*HELLO, {"role": "assistant", "content": "<think>\nWell"}]
    with chat_server(None) as plain:
        assert thought(plain, "b</think>c", messages=begun, continue_final_message=True) == ("b", "c")


@pytest.mark.parametrize(
    ("text", "fields", "members"),
    [
        ("<think>Hm</think>Yes", {}, {"reasoning": "Hm", "reasoning_content": "Hm"}),
        ("<think>Hm</think>Yes", {"include_reasoning": False}, {"reasoning": None}),
        ("Yes", {}, {"reasoning": None}),
    ],
)
def test_a_message_has_reasoning_and_refusal(qwen, text, fields, members):
    (choice,) = chat_both_ways(qwen, **saying(text), **fields)
    assert choice["message"] == {"role": "assistant", "content": "Yes", "refusal": None, **members}


@pytest.mark.parametrize("names", [["reasoning"], ["reasoning_content"], ["reasoning", "reasoning_content"]])
def test_reasoning_is_sent_back_under_either_name(qwen, names):
    message = {"role": "assistant", "content": "Yes", "refusal": None, "reasoning": None, **dict.fromkeys(names, "Hm")}
    prompt = prompt_of(qwen, [*HELLO, message], add_generation_prompt=False)
    assert prompt == HELLO_PROMPT + "<think>\nHm\n</think>\n\nYes<|im_end|>\n"


def test_a_template_finds_the_reasoning_under_any_name():
    template = "{% for m in messages %}{{ m.content }}{{ m.reasoning }}{{ m.reasoning_content }}{% endfor %}"
    with chat_server(template) as server:
        for members in {"reasoning": "?"}, {"reasoning_content": "?"}, {"reasoning_content": "", "reasoning": "?"}:
            assert prompt_of(server, [*HELLO, {"role": "assistant", "content": "Yes", **members}]) == "HelloYes??"


def test_thinking_can_be_turned_off(qwen):
    closed = HELLO_PROMPT + "<think>\n\n</think>\n\n"
    assert prompt_of(qwen, HELLO, chat_template_kwargs={"enable_thinking": False}) == closed
    assert prompt_of(qwen, HELLO, reasoning_effort="none") == closed
    assert prompt_of(qwen, HELLO, reasoning_effort="low") == HELLO_PROMPT
    assert thought(qwen, "<think>a", reasoning_effort="none", guided_choice=["no"]) == (None, "no")


def test_a_constraint_starts_after_the_reasoning(qwen):
    assert thought(qwen, '{"ok":true}', response_format=FLAG_FORMAT) == (None, '{"ok":true}')
    reasoning, content = thought(qwen, "<think>\nHm {\n</think>\n\nNo JSON", response_format=FLAG_FORMAT)
    assert reasoning == "Hm {" and json.loads(content).keys() == {"ok"}
    assert thought(qwen, "<think>a</think>", guided_regex="\n b") == ("a", "\n b")


def test_a_template_may_open_the_think_block_itself():
    with chat_server(CHAT_TEMPLATE + "<think>\n") as server:
        assert thought(server, "Hm\n</think>\n\nYes") == ("Hm", "Yes")
        assert thought(server, "Hm</think>\n\nmaybe", guided_choice=["yes"]) == ("Hm", "yes")


def test_a_model_that_does_not_think_cannot_escape_a_constraint_by_thinking():
    with chat_server(None) as server:
        assert thought(server, "<think>a</think>\n\nyes", guided_choice=["yes"]) == (None, "yes")
        assert thought(server, "", guided_choice=["<think>a</think>"]) == (None, "<think>a</think>")
