"""What holds for every family: its keys are accounted for, and only its own file knows of it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import reference
from support.checkpoints import FAMILIES, N_TOKENS, TINY, tiny_checkpoint
from support.mixed_requests import bits
from support.model_files import copy_of
from support.server import ROOT, Server

WARNING = "config.json has keys"
PUBLISHED = ["HuggingFaceTB/SmolLM3-3B", "ibm-granite/granite-3.3-2b-instruct"]


def test_every_family_has_a_file_and_a_tiny_model():
    files = {path.stem for path in (ROOT / "src/model/families").glob("*.c")}
    assert files - {"family"} == set(TINY)


def test_no_kernel_names_a_family():
    names = re.compile(
        "|".join({r"(?<![a-z])" + re.match("[a-z]+", family)[0] + "(?![a-z])" for family in TINY}), re.IGNORECASE
    )
    sources = [path for path in (ROOT / "kernels").rglob("*") if path.is_file()]
    assert len(sources) > 50
    assert [path.name for path in sources if names.search(path.read_text())] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_every_key_that_transformers_writes_is_known(family):
    with Server(tiny_checkpoint(family)) as server:
        assert WARNING not in server.log


@pytest.mark.sanitize
def test_unknown_keys_are_named_on_one_line(tmp_path):
    folder = copy_of(tiny_checkpoint("llama"), tmp_path / "model", **{"sink_scale": 2, "a\n\x1b[1m": False})
    with Server(folder) as server:
        (line,) = [line for line in server.log.splitlines() if WARNING in line]
    assert json.loads(line[line.index("[") :]) == ["sink_scale", "a\n\x1b[1m"]


@pytest.mark.parametrize("model", PUBLISHED)
def test_a_published_config_opens_and_matches(tmp_path, model):
    """As it is spelled on the hub, but for its sizes, and with random weights."""
    from huggingface_hub import hf_hub_download

    config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    config |= {"num_hidden_layers": 4, "hidden_size": 16 * config["num_attention_heads"], "intermediate_size": 64}
    config |= {"vocab_size": N_TOKENS, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config |= {key: value[:4] for key, value in config.items() if isinstance(value, list)}
    sizes = {key: value for key, value in config.items() if key.startswith("num_") or key.endswith("_size")}
    original = tiny_checkpoint(
        config["model_type"], head_dim=16, tie_word_embeddings=True, no_rope_layers=None, **sizes
    )
    folder = copy_of(original, tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(config))
    prompt = np.random.default_rng(1).integers(N_TOKENS, size=100).tolist()
    with Server(folder, "--dtype", "float32", "--max-model-len", 128) as server:
        assert WARNING not in server.log
        assert np.abs(reference.served_scores(server, prompt) - reference.scores(folder, prompt)).max() < 2e-3


@pytest.mark.sanitize
def test_a_reload_may_change_settings_that_no_back_end_compiles():
    request = {"prompt": list(range(40)), "max_tokens": 4, "seed": 1, "logprobs": 1, "echo": True}
    other = tiny_checkpoint("granite", rms_norm_eps=0.01, attention_bias=True, attention_multiplier=0.1)
    with Server(other) as server:
        expected = bits(server.complete(**request))
    with Server(tiny_checkpoint("granite"), "--enable-weight-reload") as server:
        assert bits(server.complete(**request)) != expected
        server.call("/update_weights", {"weight_dir": str(other)})
        assert bits(server.complete(**request)) == expected
        scaled = tiny_checkpoint("granite", residual_multiplier=0.9)
        assert "multipliers" in server.call("/update_weights", {"weight_dir": str(scaled)}, 400)["error"]["message"]
