"""Configs and tensors as published models spell them, which is often not how transformers saves them today."""

import json

import numpy as np
import pytest
from safetensors import safe_open
from support import reference
from support.chat import CHAT
from support.checkpoints import DENSE_FAMILIES, N_TOKENS, TINY, tiny_checkpoint
from support.model_files import copy_of
from support.published_configs import MODELS, published_config, small_checkpoint
from support.server import Server, refusal

pytestmark = pytest.mark.slow

PROMPT = np.random.default_rng(1).integers(N_TOKENS, size=70).tolist()


def check(folder):
    """Returns the log."""
    with Server(folder, "--dtype", "float32", "--max-model-len", 128) as server:
        error = np.abs(reference.served_scores(server, PROMPT) - reference.scores(folder, PROMPT)).max()
        image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
        assert "image_url" in server.call(CHAT, {"messages": [image]}, 400)["error"]["message"]
    print(f"largest error {error:.1e}")
    assert error < reference.TOLERANCE
    assert "config.json has keys" not in server.log
    return server.log


def tensor_names(folder):
    with safe_open(folder / "model.safetensors", "np") as file:
        return list(file.keys())


def test_every_newer_family_has_a_published_config():
    configs = [published_config(model) for model in MODELS]
    assert {config.get("text_config", config)["model_type"] for config in configs} >= set(TINY) - set(DENSE_FAMILIES)


@pytest.mark.parametrize("model", MODELS)
def test_at_its_real_sizes_it_lacks_only_its_weights(tmp_path, model):
    folder = copy_of(tiny_checkpoint("gpt2"), tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(published_config(model)))
    last_line = refusal(folder)
    assert "embed" in last_line and last_line.endswith(".weight is missing")


@pytest.mark.parametrize("model", MODELS)
def test_a_small_model_with_its_spelling_matches(model):
    log = check(small_checkpoint(model))
    assert ("serving the language model alone" in log) == ("text_config" in published_config(model))


@pytest.mark.parametrize(
    "model",
    [
        "google/gemma-3-27b-it",
        "mistralai/Devstral-Small-2-24B-Instruct-2512",
        "Qwen/Qwen3.5-35B-A3B",
        "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    ],
)
def test_so_does_one_with_the_tensor_names_that_transformers_uses_in_memory(model):
    folder = small_checkpoint(model, original_format=False)
    assert set(tensor_names(folder)) != set(tensor_names(small_checkpoint(model)))
    check(folder)
