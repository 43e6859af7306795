"""What the files beside tokenizer.json do to the ids, against transformers' AutoTokenizer."""

import json

import pytest
from support.checkpoints import tiny_checkpoint
from support.server import Server
from text.test_components import LLAMA_DECODER, LLAMA_NORMALIZER, pre, trained
from transformers import AutoTokenizer

from text import probe

WORDS = ["<s>", "</s>", "<unk>", "<|endoftext|>", "<a>", "<b>", "<c>", " <a> ", "the", "<bos>", "<mask>"]
SAMPLES = [" Hi", "Hi<s>Hi", "</s> Hi", *probe.texts(300, 20, WORDS)]
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}


@pytest.fixture(scope="module")
def old_llama():
    """As Llama 2's file is: the normalizer puts in the spaces."""
    specials = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    spec = json.loads(trained(None, LLAMA_NORMALIZER, LLAMA_DECODER, specials, byte_fallback=True).to_str())
    del spec["added_tokens"][3:]
    return spec


@pytest.fixture(scope="module")
def byte_level():
    return json.loads(trained(pre.ByteLevel(add_prefix_space=False), specials=["<s>", "</s>"]).to_str())


def check(folder, spec, settings, others=()):
    probe.write_files(folder, {"tokenizer.json": spec, "tokenizer_config.json": settings, **dict(others)})
    reference = AutoTokenizer.from_pretrained(folder)
    probe.assert_same_as(reference.backend_tokenizer, folder, SAMPLES)
    info, _ = probe.run(folder)
    assert (info["size"], info["named_tokens"]) == (len(reference), reference.special_tokens_map)


@pytest.mark.parametrize("add_prefix_space", [None, False])
@pytest.mark.parametrize("legacy", [{}, {"legacy": False}, {"legacy": True}], ids=str)
def test_llamas_spaces(tmp_path, old_llama, legacy, add_prefix_space):
    settings = {**LLAMA, **legacy, "add_prefix_space": add_prefix_space}
    check(tmp_path, old_llama, settings, {"config.json": {"model_type": "llama"}})


@pytest.mark.parametrize("model_type", ["mistral", "mixtral", "phi3", "granite"])
def test_model_types_that_keep_the_file_as_it_is(tmp_path, old_llama, model_type):
    check(tmp_path, old_llama, {**LLAMA, "legacy": False}, {"config.json": {"model_type": model_type}})


def test_llamas_class_on_a_byte_level_file(tmp_path, byte_level):
    check(tmp_path, byte_level, LLAMA, {"config.json": {"model_type": "deepseek_v3"}})


def test_gpt2s_prefix_space(tmp_path, byte_level):
    check(tmp_path, byte_level, {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True})


def decoder(spec, *tokens):
    """An added_tokens_decoder with the file's tokens and these, listed against the order of their ids."""
    listed = {token["content"]: token for token in spec["added_tokens"]}
    vocabulary = spec["model"]["vocab"] | {content: token["id"] for content, token in listed.items()}
    for token in tokens:
        listed[token["content"]] = token | {"id": vocabulary.setdefault(token["content"], len(vocabulary))}
    flags = [(token["id"], {key: token[key] for key in token.keys() - {"id"}}) for token in listed.values()]
    return {"added_tokens_decoder": dict(reversed(flags))}


@pytest.mark.parametrize("class_name", ["PreTrainedTokenizerFast", "GPT2Tokenizer"])
@pytest.mark.parametrize(
    "tokens",
    [
        [{"content": "<a>", "special": True}, {"content": "<b>"}, {"content": "<c>", "lstrip": True}],
        [{"content": "the", "single_word": True}, {"content": "<a>", "rstrip": True}],
        [{"content": "</s>", "special": True, "lstrip": True, "rstrip": True}],
        [{"content": "<s>", "special": False, "normalized": False}],
    ],
    ids=["new", "in the vocabulary", "other flags", "no longer special"],
)
def test_added_tokens_decoder(tmp_path, byte_level, class_name, tokens):
    check(tmp_path, byte_level, {"tokenizer_class": class_name, "sep_token": "<b>", **decoder(byte_level, *tokens)})


def test_qwen_2s_class_makes_listed_tokens_special(tmp_path, byte_level):
    probe.write_files(tmp_path, {"tokenizer.json": byte_level, "config.json": {"model_type": "qwen2"}})
    spec = json.loads(AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer.to_str())
    tokens = decoder(spec, {"content": "<a>", "lstrip": True})
    check(tmp_path, spec, {"additional_special_tokens": ["<a>"], **tokens})


NAMING = {
    "by standard names": ({"pad_token": "<b>", "eos_token": "<a>", "cls_token": "the"}, {}),
    "by other names": ({"image_token": "<b>", "extra_special_tokens": {"boi_token": "<a>"}, "mask_token": "<c>"}, {}),
    "with flags": ({"pad_token": {"__type": "AddedToken", "content": "<a>", "lstrip": True}}, {}),
    "in a list": ({"additional_special_tokens": ["<b>", "<s>", "<a>"], "pad_token": "<c>"}, {}),
    "in the newer list": ({"extra_special_tokens": ["<b>"], "additional_special_tokens": ["<a>"]}, {}),
    "in the map": ({}, {"special_tokens_map.json": {"additional_special_tokens": ["<b>"], "pad_token": "<a>"}}),
    "and not read from text": ({"split_special_tokens": True}, {}),
}


@pytest.mark.parametrize(("settings", "others"), NAMING.values(), ids=NAMING)
def test_special_tokens_that_the_file_lacks(tmp_path, byte_level, settings, others):
    check(tmp_path, byte_level, GENERIC | settings, others)


def test_added_tokens_json(tmp_path, byte_level):
    size = len(byte_level["model"]["vocab"])
    check(tmp_path, byte_level, GENERIC | {"pad_token": "<a>"}, {"added_tokens.json": {"<a>": size + 1, "<b>": size}})


MODEL_TYPES = """gpt2 llama qwen2 qwen3 qwen3_moe qwen3_next qwen3_5 qwen3_5_text qwen3_5_moe gemma2 gemma3 gemma3_text
gemma4 mistral3 ministral3 olmo3 phi3 glm4_moe granitemoehybrid gpt_oss lfm2 nemotron_h deepseek_v3 smollm3"""


@pytest.mark.parametrize("stated", [None, "PreTrainedTokenizerFast", "GPT2Tokenizer"])
@pytest.mark.parametrize("model_type", MODEL_TYPES.split())
def test_the_class_and_so_the_assumed_tokens(tmp_path, byte_level, model_type, stated):
    files = {"config.json": {"model_type": model_type}, "tokenizer_config.json": {"tokenizer_class": stated}}
    probe.write_files(tmp_path, {"tokenizer.json": byte_level, **files})
    reference = AutoTokenizer.from_pretrained(tmp_path)
    info, _ = probe.run(tmp_path)
    assert (info["named_tokens"], info["eos"]) == (reference.special_tokens_map, reference.eos_token_id or -1)


def test_a_token_that_is_numbered_past_a_gap_is_warned_of(tmp_path):
    for file in tiny_checkpoint("qwen2").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    probe.write_files(tmp_path, {"tokenizer_config.json": {"added_tokens_decoder": {"9000": {"content": "<a>"}}}})
    [token] = AutoTokenizer.from_pretrained(tmp_path).encode("<a>")
    with Server(tmp_path, "--threads", 1) as server:
        assert server.call("/tokenize", {"prompt": "<a>"})["tokens"] == [token]
        assert f"numbered 9000 gets the id {token}" in server.log
