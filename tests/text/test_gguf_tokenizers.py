"""Tokenizers from GGUF files, against llama.cpp's vocabulary tests and against the models' own tokenizer.json."""

import json

import pytest
from support import tokenizer_files
from support.gguf_files import write_gguf
from support.llama_cpp import source_tree
from text.probe import assert_same_as, run, texts
from tokenizers import Tokenizer


@pytest.mark.full
@pytest.mark.parametrize("name", ["gemma-4", "gpt-2", "llama-bpe", "llama-spm", "phi-3", "qwen2", "qwen35", "refact"])
def test_the_ids_are_those_of_llama_cpps_vocabulary_tests(name):
    path = source_tree() / "models" / f"ggml-vocab-{name}.gguf"
    separator = "\n__ggml_vocab_test__\n"
    samples = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(separator).split(separator)
    expected = [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    assert len(samples) == len(expected) > 30
    _, replies = run(path, [{"text": text, "add_special_tokens": False} for text in samples])
    assert [reply["ids"] for reply in replies] == expected


def as_gguf(folder, pre, path):
    """What the converter would write. Without `pre`, the earlier a token is merged the higher its score."""
    file = json.loads((folder / "tokenizer.json").read_text())
    ids = file["model"]["vocab"] | {token["content"]: token["id"] for token in file["added_tokens"]}
    types = {token["id"]: 3 if token["special"] else 4 for token in file["added_tokens"]}
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in file["model"]["merges"]]
    tokens = sorted(ids, key=ids.get)
    keys = {"tokens": tokens, "token_type": [types.get(i, 1) for i in range(len(tokens))]}
    if pre:
        keys |= {"model": "gpt2", "pre": pre, "merges": merges}
    else:
        ranks = {pair.replace(" ", ""): rank for rank, pair in enumerate(merges)}
        scores = [-float(ranks.get(token, 0)) for token in tokens]
        keys |= {"model": "llama", "scores": scores, "unknown_token_id": 0, "bos_token_id": 1}
    return write_gguf(path, "llama", {f"tokenizer.ggml.{key}": value for key, value in keys.items()}, {})


LARGE = {"llama3": "llama-bpe", "smollm3": "smaug-bpe", "qwen3": "qwen2", "glm4": "glm4", "olmo": "dbrx"}
LARGE |= {"nemotron": "pixtral", "deepseek": "deepseek-v3", "gpt2": "gpt-2"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "pre"),
    [("smollm2", "smollm"), ("llama2", None), *(pytest.param(*pair, marks=pytest.mark.full) for pair in LARGE.items())],
)
def test_ids_and_text_are_those_of_the_models_own_file(tmp_path, name, pre):
    folder = tokenizer_files.folder(name)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    samples = texts(1500, 1, added[:3] + added[-5:])
    assert_same_as(reference, as_gguf(folder, pre, tmp_path / "vocabulary.gguf"), samples, add_special_tokens=not pre)
