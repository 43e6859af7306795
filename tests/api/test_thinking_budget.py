"""A budget closes the block of reasoning, and changes nothing before that."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api import forced
from support.chat import CHAT, HELLO, TOOLS, chat_both_ways, chat_server, real_template, saying
from support.dialects import speaker

OPENED = "{{ messages[0].content }}<think>\n"
# So few tokens that n-grams recur, and guesses both hit and miss.
FEW = {"allowed_token_ids": [*b"xyz"], "logit_bias": {ord("x"): 4}, "temperature": 1.3}


@pytest.fixture(scope="module")
def guessing():
    with chat_server(OPENED, "--max-num-seqs", 5, "--kv-cache-tokens", 160) as server:
        yield server


def closer_of(server):
    return server.call("/tokenize", {"prompt": "</think>"})["tokens"]


def chat(server, **fields):
    body = {"messages": HELLO, "max_tokens": 60, "seed": 1, "return_token_ids": True, **fields}
    return server.call(CHAT, body)["choices"][0]


@pytest.mark.parametrize("budget", [0, 1, 17])
def test_the_reply_is_the_free_one_then_the_closer_then_the_answer(guessing, budget):
    free, closer = chat(guessing, **FEW)["token_ids"], closer_of(guessing)
    choice = chat(guessing, **FEW, thinking_token_budget=budget, logprobs=True)
    ids, message = choice["token_ids"], choice["message"]
    assert ids[: budget + len(closer)] == free[:budget] + closer
    assert (message["reasoning"] or "", message["content"]) == (
        bytes(free[:budget]).decode(),
        bytes(ids[budget + len(closer) :]).decode(),
    )
    prompt = guessing.call("/tokenize", {"messages": HELLO})["tokens"]
    scored = guessing.complete(prompt=prompt + ids, max_tokens=0, echo=True, logprobs=0)["choices"][0]["logprobs"]
    assert [entry["logprob"] for entry in choice["logprobs"]["content"]] == scored["token_logprobs"][len(prompt) :]


@pytest.mark.sanitize
def test_load_and_speculation_change_no_bit(guessing):
    constraints = [{}, {"guided_regex": "[xy]{9}", "allowed_token_ids": [*b"xyz\n"]}, {"bad_words": ["xxxxxx"]}]
    bodies = [
        {**FEW, **constraints[seed % 3], "seed": seed, "thinking_token_budget": 20 + seed}
        | {"logprobs": True, "top_logprobs": 2, "logprobs_mode": "processed"}
        for seed in range(9)
    ]
    bodies.append({**forced(ord("x")), "thinking_token_budget": 30})  # every draft runs past the budget
    with chat_server(OPENED, "--no-speculation") as plain:
        expected = [chat(plain, **body) for body in bodies]
    assert all(choice["message"]["content"] for choice in expected)
    assert [chat(guessing, **body) for body in bodies] == expected
    guessing.wait_until_idle()
    assert guessing.metric("spec_decode_num_accepted_tokens_total") > 0
    with ThreadPoolExecutor(len(bodies)) as pool:
        assert list(pool.map(lambda body: chat(guessing, **body), bodies)) == expected


def test_a_constraint_lets_a_character_end_first(guessing):
    fields = {"thinking_token_budget": 2, "guided_choice": ["yes"], **saying("a😀b")}
    message = chat(guessing, **fields)["message"]
    assert (message["reasoning"], message["content"]) == ("a😀", "yes")


@pytest.mark.parametrize(
    ("reply", "reasoning", "content"),
    [
        ("\n<think>abcdef", "abcd", ""),
        ("<think>a</think>", "a</t", ""),  # the closer that it began is cut too
        ("No <think>abcdef", None, "No <think>abcdef"),
    ],
)
def test_only_a_block_that_starts_the_reply_counts(qwen, reply, reasoning, content):
    (choice,) = chat_both_ways(qwen, thinking_token_budget=4, **saying(reply))
    assert (choice["message"]["reasoning"], choice["message"]["content"]) == (reasoning, content)


def test_a_block_that_ends_in_time_is_left_alone(qwen):
    reply = "<think>ab</think>\n\nSo <think>" + "c" * 20
    assert chat(qwen, thinking_token_budget=10, **saying(reply)) == chat(qwen, **saying(reply))


def test_each_spelling_and_the_least_of_them(qwen):
    for fields in [
        {"reasoning_budget_tokens": 2},
        {"thinking_budget_tokens": 2, "thinking_token_budget": -1},
        {"reasoning": {"max_tokens": 2}, "thinking_token_budget": 3},
        {"thinking": {"type": "enabled", "budget_tokens": 3}, "thinking_token_budget": 2},
    ]:
        assert chat(qwen, **fields, **saying("<think>abcdef"))["message"]["reasoning"] == "ab"
    response = qwen.call("/v1/responses", {"input": "Hi", "thinking_token_budget": 2, **saying("<think>abcdef")})
    assert response["output"][0]["content"][0]["text"] == "ab"


def test_a_required_call_follows(qwen):
    fields = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 200}
    message = chat(qwen, thinking_token_budget=2, **fields, **saying("<think>abcdef"))["message"]
    assert message["reasoning"] == "ab" and len(message["tool_calls"]) == 1


HEADER, FINAL = "<|channel|>analysis<|message|>", "<|start|>assistant<|channel|>final<|message|>"


def test_harmony_goes_on_in_the_final_channel():
    with speaker(real_template("gptoss"), HEADER + "<|end|>" + FINAL) as model:

        def said(text, **fields):
            ids = chat(model.server, thinking_token_budget=10, **saying(model.encode(text)), **fields)["token_ids"]
            return model.server.call("/detokenize", {"tokens": ids[:-1]})["prompt"]

        long, cut = HEADER + "a" * 20, HEADER + "a" * 10 + "<|end|>"
        assert said(long) == cut + FINAL
        assert said(long, guided_choice=["yes"]) == cut + FINAL + "ye"
        assert said(long, tools=TOOLS) == cut + "<|start|>assistant"
        # The budget is for all blocks together. `<|end|>` is the fifth token of the first.
        first = HEADER + "aaaa<|end|><|start|>assistant"
        assert said(first + long) == first + HEADER + "aaaaa<|end|>" + FINAL
