"""Special tokens and chat templates from the files beside tokenizer.json, against transformers."""

import pytest
from transformers import AutoTokenizer

from text import probe

SPELLINGS = ["<|endoftext|>", "<s>", "</s>", "<unk>", "<pad>"]
TOKENIZER = {
    "added_tokens": [],
    "decoder": {"type": "Fuse"},
    "model": {"type": "BPE", "vocab": {spelling: i for i, spelling in enumerate(SPELLINGS)}, "merges": []},
}
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
NAMED = [{"name": name, "template": f"{name} é"} for name in ["rag", "tool_use", "default"]]
PADDING = {"strategy": "BatchLongest", "direction": "Left", "pad_id": 4, "pad_type_id": 0, "pad_token": "<pad>"}
CASES = {
    "gpt2 names no token": {"config.json": {"model_type": "gpt2"}, "tokenizer_config.json": {"model_max_length": 1024}},
    "qwen3 alone": {"config.json": {"model_type": "qwen3"}},
    "llama by class": {"tokenizer_config.json": {"tokenizer_class": "LlamaTokenizerFast"}},
    "null overrides a default": {"tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer", "bos_token": None}},
    "strings and objects": {
        "tokenizer_config.json": {
            **GENERIC,
            "bos_token": "<s>",
            "eos_token": {"__type": "AddedToken", "content": "</s>"},
            "model_max_length": 10**30,
            "chat_template": "{{ messages }}",
        }
    },
    "the map wins over old settings": {
        "tokenizer_config.json": {**GENERIC, "bos_token": "<s>", "eos_token": "<s>"},
        "special_tokens_map.json": {"eos_token": {"content": "</s>"}, "pad_token": "<pad>"},
    },
    "new settings win over the map": {
        "tokenizer_config.json": {**GENERIC, "eos_token": "<s>", "added_tokens_decoder": {}},
        "special_tokens_map.json": {"eos_token": "</s>"},
    },
    "named templates": {"tokenizer_config.json": {**GENERIC, "chat_template": NAMED}},
    "template files": {
        "tokenizer_config.json": {**GENERIC, "chat_template": "old"},
        "chat_template.jinja": "new\r\né\n",
        "additional_chat_templates/tool_use.jinja": "tools",
    },
    "named templates as an object": {
        "tokenizer_config.json": {**GENERIC, "chat_template": {"tool_use": "tools", "default": "plain"}}
    },
    "the default among the named files": {
        "tokenizer_config.json": {**GENERIC, "chat_template": NAMED},
        "chat_template.jinja": "new",
        "additional_chat_templates/default.jinja": "newer",
    },
    "names of the model's own": {
        "tokenizer_config.json": {
            **GENERIC,
            "sep_token": "<s>",
            "image_token": "<pad>",
            "add_bos_token": True,
            "video_token": {"__type": "AddedToken", "content": "<new>"},
            "extra_special_tokens": {"boi_token": "</s>"},
        },
        "special_tokens_map.json": {"mask_token": "<unk>", "audio_token": "<s>"},
    },
    "the padding of tokenizer.json": {
        "tokenizer.json": TOKENIZER | {"padding": PADDING},
        "tokenizer_config.json": GENERIC,
    },
    "a template file replaces named ones": {
        "tokenizer_config.json": {**GENERIC, "chat_template": NAMED},
        "chat_template.jinja": "new",
    },
}


@pytest.mark.parametrize("files", CASES.values(), ids=CASES)
def test_info_equals_transformers(tmp_path, files):
    probe.write_files(tmp_path, {"tokenizer.json": TOKENIZER, **files})
    reference = AutoTokenizer.from_pretrained(tmp_path)
    templates = reference.chat_template
    if not isinstance(templates, dict):
        templates = {"default": templates or ""}

    info, _ = probe.run(tmp_path)
    for role in ["bos", "eos", "pad", "unk"]:
        assert (SPELLINGS[info[role]] if info[role] >= 0 else None) == getattr(reference, f"{role}_token"), role
    assert info["chat_template"] == templates["default"]
    assert info["tool_chat_template"] == templates.get("tool_use", "")
    assert info["named_tokens"] == reference.special_tokens_map
