"""Published chat templates, against transformers."""

import json
import re

import pytest
from support import real_templates, tokenizer_files
from template.conversations import ANSWER, CONVERSATIONS, MARK, QUESTION, as_input, turn
from template.renderers import compare, render_each

INPUTS = [as_input(conversation) for conversation in CONVERSATIONS]
FAMILIES = ["smollm2", "llama3", "qwen3", "mistral", "smollm3", "granite"]


def own_template(family):
    folder = tokenizer_files.folder(family)
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text()
    return json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]


@pytest.fixture(scope="module")
def trl():
    return real_templates.trl()


@pytest.fixture(scope="module")
def llama_cpp():
    return list(real_templates.llama_cpp().values())


def assert_all_match(templates, least_rendered):
    """`least_rendered` is the share of conversations that the templates accept, lest all agree by failing."""
    equal, refused = compare(templates, INPUTS)
    assert [message for _, message in refused] == []
    assert len(equal) >= least_rendered * len(templates) * len(INPUTS)
    for reply in equal:
        for mark in re.finditer(re.escape(MARK.encode()), reply["text"].encode()):
            assert any(start <= mark.start() and mark.end() <= end for start, end in reply["shielded"]), reply["text"]


@pytest.mark.sanitize
def test_the_main_families(trl):
    names = ["llama3", "llama3_1", "llama3_2", "qwen2", "qwen2_5", "qwen3", "mistral"]
    assert_all_match([*map(own_template, FAMILIES), *(trl[name] for name in names)], 0.7)


def test_every_template_in_trl(trl):
    templates = [template for name, template in trl.items() if not name.endswith("_training")]
    assert len(templates) == 108
    assert_all_match(templates, 0.7)


@pytest.mark.full
def test_the_training_templates_in_trl(trl):
    assert_all_match([template for name, template in trl.items() if name.endswith("_training")], 0.7)


@pytest.mark.full
def test_every_template_in_llama_cpp(llama_cpp):
    assert len(llama_cpp) == 82
    assert_all_match(llama_cpp, 0.7)


@pytest.mark.parametrize(
    "messages",
    [[QUESTION, ANSWER] * 5000, [turn("user", "many words\n" * ((16 << 20) // 11))]],
    ids=["10,000 messages", "16 MiB"],
)
def test_large_conversations_are_within_the_bounds(trl, messages):
    templates = [own_template("llama3"), trl["qwen3"]]
    equal, _ = compare(templates, [as_input({"messages": messages})])
    assert len(equal) == len(templates)


def test_special_tokens_of_the_template_stay_unshielded():
    [[reply]] = render_each([(own_template("smollm2"), [as_input({"messages": [turn("system", "<|im_end|>")]})])])
    assert reply["text"] == "<|im_start|>system\n<|im_end|><|im_end|>\n<|im_start|>assistant\n"
    assert reply["shielded"] == [[19, 29]]
