"""What the tokenizer's files mean for requests: end tokens, ids that the model lacks, templates and long prompts."""

import json
import shutil

import pytest
from support import tokenizer_files
from support.api import error_of, first_choice, token_ids
from support.chat import CHAT, HELLO, TOOLS, chat_server, saying
from support.checkpoints import CHAT_TEMPLATE, CONTEXT, N_TOKENS, tiny_checkpoint
from support.resources import capped
from transformers import AutoTokenizer

COMPLETIONS = "/v1/completions"
LACKED = N_TOKENS  # the id of <image>
NAMING = "{{ pad_token }}|{{ sep_token }}|{{ boi_token }}|{{ cls_token is defined }}|" + CHAT_TEMPLATE


def amended(folder, files=(), **settings):
    shutil.copytree(tiny_checkpoint("llama"), folder, dirs_exist_ok=True)
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    for name, text in dict(files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    tokens = {"eos_token": "Hello", "pad_token": "ing", "sep_token": "<|im_end|>", "boi_token": "er"}
    folder = amended(tmp_path_factory.mktemp("named"), chat_template=NAMING, **tokens)
    with chat_server(None, model=folder) as server:
        yield server, AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    """As with Gemma 3's text models, the tokenizer has one more token than the model."""
    folder = amended(tmp_path_factory.mktemp("larger"))
    spec = json.loads((folder / "tokenizer.json").read_text())
    spec["added_tokens"].append({"id": LACKED, "content": "<image>", "special": False, "normalized": False})
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    with chat_server(None, model=folder) as server:
        yield server


def test_the_tokenizers_end_token_stops_a_choice(named):
    server, reference = named
    fields = {"prompt": "a", "max_tokens": 3, **saying([65, reference.eos_token_id, 66])}
    choice = first_choice(server, **fields)
    assert (choice["text"], choice["finish_reason"]) == ("A", "stop")
    assert token_ids(server, **fields, ignore_eos=True) == [65, reference.eos_token_id, 66]


@pytest.mark.parametrize("variables", [{}, {"sep_token": "mine"}], ids=str)
def test_a_template_reads_every_named_token(named, variables):
    server, reference = named
    messages = [{"role": "user", "content": "a"}]
    expected = reference.apply_chat_template(messages, add_generation_prompt=True, **variables)["input_ids"]
    assert server.call("/tokenize", {"messages": messages, "chat_template_kwargs": variables})["tokens"] == expected


def test_a_model_whose_only_template_is_for_tools(tmp_path):
    calls = "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
    template = "{{ tools | tojson }}{% for m in messages %}{{ m.content }}" + calls + "{% endfor %}"
    folder = amended(tmp_path, {"additional_chat_templates/tool_use.jinja": template})
    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(HELLO, tools=TOOLS)["input_ids"]
    with chat_server(None, model=folder) as server:
        assert server.call("/tokenize", {"messages": HELLO, "tools": TOOLS})["tokens"] == expected
        assert "without tools" in error_of(server.send(CHAT, {"messages": HELLO}), 400)["message"]


def asking(text):
    """Each way to put a text before the model, as the field, the route and the body."""
    messages = [{"role": "user", "content": text}]
    return [
        ("prompt", COMPLETIONS, {"prompt": text}),
        ("prompt", COMPLETIONS, {"prompt": ["a", text], "echo": True}),
        ("negative_prompt", COMPLETIONS, {"prompt": "a", "negative_prompt": text, "guidance_scale": 2}),
        ("messages", CHAT, {"messages": messages}),
        ("negative_messages", CHAT, {"messages": HELLO, "negative_messages": messages, "guidance_scale": 2}),
        ("input", "/v1/responses", {"input": text}),
    ]


def test_a_prompt_with_an_id_that_the_model_lacks_is_refused(larger):
    for param, path, body in [*asking("a<image>"), ("prompt", COMPLETIONS, {"prompt": [1, LACKED]})]:
        error = error_of(larger.send(path, body), 400)
        assert error["param"] == param
        assert f"token {LACKED}," in error["message"] or f"0 to {LACKED - 1}," in error["message"]


def test_the_tokenizers_routes_know_that_id(larger):
    assert larger.call("/tokenize", {"prompt": "a<image>"})["tokens"] == [97, LACKED]
    assert LACKED in larger.call("/tokenize", {"messages": [{"role": "user", "content": "<image>"}]})["tokens"]
    assert larger.call("/detokenize", {"tokens": [97, LACKED]})["prompt"] == "a<image>"
    error_of(larger.send("/detokenize", {"tokens": [LACKED + 1]}), 400)


@pytest.mark.parametrize(
    ("rule", "without_it"),
    [
        ({"logit_bias": {LACKED: 100, 7: 9}}, {"logit_bias": {7: 9}}),
        ({"logit_bias": [0] * 7 + [9] + [0] * (N_TOKENS - 8) + [100]}, {"logit_bias": {7: 9}}),
        ({"bad_words": ["<image>", "a<image>", "<image>a"]}, {}),
        ({"stop_token_ids": [LACKED], "min_tokens": 2}, {"min_tokens": 2}),
        ({"allowed_token_ids": [LACKED, 7, 8]}, {"allowed_token_ids": [7, 8]}),
    ],
    ids=["bias", "dense bias", "bad words", "stop ids", "allowed ids"],
)
def test_a_rule_on_that_id_has_no_effect(larger, tiny, rule, without_it):
    fields = {"prompt": "a", "seed": 1, "max_tokens": 20}
    assert token_ids(larger, **fields, **rule) == token_ids(tiny, **fields, **without_it)


def test_that_id_is_never_drawn(larger):
    assert token_ids(larger, prompt="a", guided_choice=["<image>"], max_tokens=9)[:7] == list(b"<image>")
    error = error_of(larger.send(COMPLETIONS, {"prompt": "a", "allowed_token_ids": [LACKED]}), 400)
    assert "the model lacks" in error["message"]


@pytest.fixture(scope="module", params=["smollm2", pytest.param("gpt2", marks=pytest.mark.full)])
def real_tokenizer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param) / "model"
    shutil.copytree(tiny_checkpoint("llama", vocab_size=50257), folder, ignore=shutil.ignore_patterns("token*"))
    tokenizer_files.copy(request.param, folder)
    with chat_server(CHAT_TEMPLATE, "--max-request-memory", 4096, model=folder) as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize("unit", [" ", *(pytest.param(unit, marks=pytest.mark.full) for unit in "a7😀")])
def test_a_prompt_far_past_the_context_is_not_tokenized_whole(real_tokenizer, unit):
    for _, path, body in asking(unit * (16_000_000 // len(unit.encode()))):
        with capped(real_tokenizer, mib=400, seconds=3):
            error = error_of(real_tokenizer.send(path, json.dumps(body, ensure_ascii=False).encode()), 400)
        assert error["code"] == "context_length_exceeded"
        assert error["message"].startswith(f"This model's maximum context length is {CONTEXT} tokens.")
        assert f"has more than {2 * CONTEXT} tokens" in error["message"]


def test_a_prompt_a_little_past_the_context_is_counted(tiny):
    error = error_of(tiny.send(COMPLETIONS, {"prompt": "~" * (2 * CONTEXT)}), 400)
    assert f"the prompt has {2 * CONTEXT} tokens" in error["message"]
