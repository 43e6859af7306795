"""A field of vLLM, SGLang or llama.cpp that would change the output is done or refused, and never ignored."""

import json

import pytest
from support.api import error_of, forced
from support.chat import CHAT, HELLO, prompt_of
from support.checkpoints import BOS_TOKEN, CONTEXT

pytestmark = pytest.mark.sanitize

COMPLETIONS, RESPONSES = "/v1/completions", "/v1/responses"
INPUTS = {COMPLETIONS: {"prompt": "x"}, CHAT: {"messages": HELLO}, RESPONSES: {"input": HELLO}}
EVERYWHERE = pytest.mark.parametrize("path", INPUTS)

# A field, a value that turns it on, and the values that leave it off in the server that has it.
REFUSED = [
    ("repetition_detection", {"max_pattern_size": 3, "min_count": 2}, {}),
    ("watermarking", True, False),
    ("vllm_xargs", {"target_token": 1}, {}),
    ("custom_logit_processor", "{}", None),
    ("custom_params", {"thinking_budget": 5}, {}),
    ("watermark", {"enabled": True}, {}, {"enabled": False}),
    ("session_params", {"id": "a"}, {}),
    ("beam_width", 2, 1),
    ("lora", [{"id": 0, "scale": 1}], []),
    ("n_indent", 4, 0),
    ("t_max_predict_ms", 500, 0, -1),
    ("top_n_sigma", 0.5, 0, -1.0),
    ("adaptive_target", 0, -1, -0.01),
    ("min_keep", 2, 0, 1),
    ("tfs_z", 0.9, 1.0),
    ("grammar_lazy", True, False),
    ("preserved_tokens", ["<s>"], []),
    ("n_probs", 5, 0),
    ("response_fields", ["content"], []),
    ("post_sampling_probs", True, False),
    *(
        (f"return_{what}", True, False)
        for what in ["tokens", "hidden_states", "prompt_token_ids", "prompt_text", "token_offsets"]
    ),
]
REFUSED_IN_COMPLETIONS = [
    (name, 5, -1) for name in ("thinking_token_budget", "reasoning_budget_tokens", "thinking_budget_tokens")
]
REFUSED_IN_CHAT = [
    ("input_ids", [1], None),
    ("task", "title", None),
    *((f"return_{side}_ids_in_sglext", True, False) for side in ("input", "output")),
    ("separate_reasoning", False, True),
    ("reasoning_format", "none", "auto", "deepseek"),
    ("generation_prompt", "<think>", ""),
    ("parse_tool_calls", False, True),
    ("chat_format", 1, None),
    ("chat_parser", "{}", None),
    *(("reasoning", {key: 1}, {}) for key in ("reasoning_effort", "enable")),
    ("thinking", {"effort": 1}, {}),
]
REFUSED_IN_RESPONSES = [
    ("logprob_token_ids", [1], []),
    ("return_routed_experts", True, False),
    ("return_sampling_mask", True, False),
    ("previous_input_messages", [{"role": "user"}], None),
    ("include_reasoning", False, True),
    ("enable_response_messages", True, False),
]


def texts(server, path, **fields):
    """The text of each choice, from a reply that ignored no field."""
    status, headers, data = server.send(path, {**INPUTS[path], **fields})
    assert (status, headers["x-ignored-fields"]) == (200, None), data
    reply = json.loads(data)
    if path == RESPONSES:
        return [item["content"][0]["text"] for item in reply["output"]]
    return [choice["text"] if path == COMPLETIONS else choice["message"]["content"] for choice in reply["choices"]]


def assert_refused(server, path, name, **fields):
    error = error_of(server.send(path, {**INPUTS[path], **fields}), 400)
    assert error["param"].startswith(name) and f"'{name}" in error["message"] and "not supported" in error["message"]


@pytest.mark.parametrize(
    ("path", "rows"),
    [
        (COMPLETIONS, REFUSED + REFUSED_IN_COMPLETIONS),
        (CHAT, REFUSED + REFUSED_IN_CHAT),
        (RESPONSES, REFUSED + REFUSED_IN_RESPONSES),
    ],
    ids=list(INPUTS),
)
def test_a_field_is_refused_unless_it_is_off(tiny, path, rows):
    fields = {"seed": 1, "max_tokens": 3}
    expected = texts(tiny, path, **fields)
    for name, on, *offs in rows:
        assert_refused(tiny, path, name, **{name: on})
        for off in offs:
            assert texts(tiny, path, **fields, **{name: off}) == expected, name


@EVERYWHERE
@pytest.mark.parametrize(
    ("limits", "length"),
    [
        ({"n_predict": 3}, 3),
        ({"max_new_tokens": 3}, 3),
        ({"max_tokens": 2, "max_completion_tokens": 5}, 5),
        ({"max_tokens": 5, "max_completion_tokens": 2}, 2),
        ({"max_tokens": 0, "max_output_tokens": 2}, 2),
        ({"max_tokens": 2, "max_completion_tokens": 4, "min_tokens": 3}, 4),
        ({"max_tokens": 2, "max_completion_tokens": 3, "n_predict": 4}, 4),
        ({"max_tokens": 2, "n_predict": -1}, 2),
    ],
    ids=str,
)
def test_which_limit_wins(tiny, path, limits, length):
    assert texts(tiny, path, **limits, **forced(65)) == ["A" * length]


@EVERYWHERE
@pytest.mark.parametrize(
    ("alias", "name", "value", "others"),
    [
        ("sampling_seed", "seed", 3, {}),
        ("min_new_tokens", "min_tokens", 3, {"stop": "A", **forced(65)}),
        ("no_stop_trim", "include_stop_str_in_output", True, {"stop": "AA", **forced(65)}),
    ],
)
def test_an_alias(tiny, path, alias, name, value, others):
    fields = {"max_tokens": 8, "ignore_eos": True, **others}
    assert texts(tiny, path, **fields, **{alias: value}) == texts(tiny, path, **fields, **{name: value})


def test_n_cmpl(tiny):
    assert texts(tiny, COMPLETIONS, n_cmpl=2, max_tokens=1, **forced(65)) == ["A", "A"]


LLAMA_CPP_ORDER = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"]
FILTERS = {"top_k": 5, "top_p": 0.9, "min_p": 0.1}


@pytest.mark.parametrize(
    ("name", "value", "others", "is_harmless"),
    [
        ("samplers", LLAMA_CPP_ORDER, {**FILTERS, "repeat_penalty": 1.1}, True),
        ("samplers", LLAMA_CPP_ORDER, {"temperature": 0.7, "top_k": 5}, True),
        ("samplers", LLAMA_CPP_ORDER, {"temperature": 0, "repeat_penalty": 1.1, **FILTERS}, True),
        ("samplers", LLAMA_CPP_ORDER, {"temperature": 0.7, "top_p": 0.9}, False),
        ("samplers", LLAMA_CPP_ORDER, {"temperature": 0.7, "min_p": 0.1}, False),
        ("samplers", ["temperature", "top_k", "top_p", "min_p"], {"temperature": 0.7, **FILTERS}, True),
        ("samplers", ["top_p", "top_k", "min_p"], FILTERS, False),
        ("samplers", ["top_k", "penalties", "temperature"], {"temperature": 0, "top_k": 2, "repeat_penalty": 2}, False),
        ("samplers", ["top_k"], {"temperature": 0.7}, False),
        ("samplers", ["top_p", "top_p"], {"top_p": 0.9}, False),
        ("samplers", ["infill"], {}, False),
        ("samplers", "kpt", {}, False),
        ("repeat_last_n", 8, {}, True),
        ("repeat_last_n", -1, {"repeat_penalty": 1.1}, True),
        ("repeat_last_n", CONTEXT, {"repeat_penalty": 1.1}, True),
        ("repeat_last_n", CONTEXT - 1, {"repeat_penalty": 1.1}, False),
        ("repeat_last_n", 0, {"presence_penalty": 1}, False),
    ],
)
def test_a_field_whose_effect_depends_on_others(tiny, name, value, others, is_harmless):
    fields = {"seed": 1, "max_tokens": 4, **others}
    if is_harmless:
        assert texts(tiny, COMPLETIONS, **fields, **{name: value}) == texts(tiny, COMPLETIONS, **fields)
    else:
        assert_refused(tiny, COMPLETIONS, name, **fields, **{name: value})


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({"reasoning": {"effort": "none"}}, False),
        ({"reasoning": {"enabled": False}}, False),
        ({"thinking": {"type": "disabled"}}, False),
        ({"reasoning": {"enabled": True}}, True),
        ({"reasoning": {"effort": "low"}, "reasoning_effort": "none"}, True),
        ({"thinking": {"type": "adaptive"}, "reasoning_effort": "none"}, True),
        ({"thinking": {"type": "disabled"}, "chat_template_kwargs": {"enable_thinking": True}}, True),
    ],
    ids=str,
)
def test_the_switches_of_thinking(qwen, fields, thinks):
    assert prompt_of(qwen, HELLO, **fields).endswith("assistant\n" if thinks else "</think>\n\n")
    reply = qwen.call(CHAT, {"messages": HELLO, "max_tokens": 0, "return_token_ids": True, **fields})
    assert reply["prompt_token_ids"] == qwen.call("/tokenize", {"messages": HELLO, **fields})["tokens"]


def test_the_fields_of_the_tokenizer_routes(tiny):
    assert tiny.call("/detokenize", {"tokens": [BOS_TOKEN, 65], "skip_special_tokens": True}) == {"prompt": "A"}
    error = error_of(tiny.send("/tokenize", {"prompt": "a", "return_token_strs": True}), 400)
    assert error["param"] == "return_token_strs"
