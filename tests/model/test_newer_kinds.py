"""What works on a dense model works with windows, experts, latent attention and states."""

import json
import math
import re
import struct

import numpy as np
import pytest
from support import reference
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.mixed_requests import bits
from support.model_files import copy_of, edit_json, edit_tensors
from support.server import Server, refusal
from support.tiny_families import sizes

KINDS = ["gemma3_text", "deepseek_v3", "qwen3_5_text"]
PROMPT = np.random.default_rng(1).integers(N_TOKENS, size=90).tolist()
REQUEST = {"prompt": PROMPT, "max_tokens": 4, "seed": 1, "logprobs": 1, "echo": True}


def reply_of(folder):
    with Server(folder) as server:
        return bits(server.complete(**REQUEST)), server.log


@pytest.mark.parametrize("family", KINDS)
def test_guesses_under_a_constraint_and_then_a_reload(family):
    first, second = tiny_checkpoint(family), tiny_checkpoint(family, seed=1)
    pattern = "(x{9}[yz]){4}"
    with Server(first, "--enable-weight-reload") as server:
        fields = {"structured_outputs": {"regex": pattern}, "logprobs": 0, "return_token_ids": True, "seed": 1}
        (choice,) = server.complete(prompt=PROMPT, max_tokens=50, **fields)["choices"]
        assert re.fullmatch(pattern, choice["text"])
        expected = reference.scores(first, PROMPT + choice["token_ids"])[len(PROMPT) - 1 :]
        assert np.abs(choice["logprobs"]["token_logprobs"] - expected).max() < reference.TOLERANCE
        server.wait_until_idle()
        assert server.metric("spec_decode_num_accepted_tokens_total") > 0

        server.call("/update_weights", {"weight_dir": str(second)})
        error = np.abs(reference.served_scores(server, PROMPT) - reference.scores(second, PROMPT)).max()
        assert error < reference.TOLERANCE


@pytest.mark.parametrize("family", KINDS)
def test_int8_stays_near_transformers(family):
    """Another model's scores are about 3 away."""
    folder = tiny_checkpoint(family)
    with Server(folder, "--device", "cpu", "--quantization", "int8") as server:
        error = np.abs(reference.served_scores(server, PROMPT) - reference.scores(folder, PROMPT)).mean()
    print(f"{family}: mean error {error:.3f}")
    assert reference.TOLERANCE < error < 0.3


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "nemotron_h"])
def test_experts_one_by_one_and_stacked_have_one_fingerprint(family):
    apart, stacked = tiny_checkpoint(family), tiny_checkpoint(family, original_format=False)
    assert [b"experts.0." in (folder / "model.safetensors").read_bytes() for folder in (apart, stacked)] == [1, 0]
    assert reply_of(apart)[0] == reply_of(stacked)[0]


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "family, spare", [("deepseek_v3", "model.layers.2"), ("glm4_moe", "model.layers.3"), ("qwen3_next", "mtp")]
)
def test_a_layer_that_predicts_further_tokens_is_left_out(tmp_path, family, spare):
    original = tiny_checkpoint(family)
    extra = {f"{spare}.{name}.weight": np.ones(8, np.float32) for name in ("enorm", "shared_head.norm")}
    folder = edit_tensors(copy_of(original, tmp_path / "model"), lambda tensors: tensors | extra)
    reply, log = reply_of(folder)
    assert reply == reply_of(original)[0] and "alone: 2 tensors" in log
    if spare != "mtp":
        edit_json(folder / "config.json", num_nextn_predict_layers=0, num_mtp_layers=0)
        assert f"{spare}.enorm.weight has no place" in refusal(folder)


def test_a_model_too_large_for_memory_is_refused_before_it_loads(tmp_path):
    """Its file is one hole of 1.5 TiB."""
    import torch
    import transformers

    shape = sizes(32, 8192, 8192, 32, 8, 128, N_TOKENS, num_local_experts=128)
    folder = copy_of(tiny_checkpoint("mixtral"), tmp_path / "model", **shape)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    header, end = {}, 0
    for name, tensor in model.state_dict().items():
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [end, end := end + 2 * tensor.numel()]}
    text, path = json.dumps(header).encode(), folder / "model.safetensors"
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    try:
        line = refusal(folder, "--device", "cpu", "--no-weight-packing")
    finally:
        path.unlink()
    needed, free = map(int, re.search(r"weights take (\d+) MiB, and .* has only (\d+) MiB", line).groups())
    assert math.isclose(needed, end >> 20, rel_tol=0.01) and 0 < free < needed


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "family, change, words",
    [
        ("qwen3_5_text", {"output_gate_type": "sigmoid"}, 'output_gate_type is "sigmoid"'),
        ("gemma3_text", {"rope_scaling": {"rope_type": "linear", "factor": 2}}, "rope_scaling is"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention is true"),
        ("deepseek_v3", {"scoring_func": "softmax"}, 'scoring_func is "softmax"'),
        (
            "granitemoehybrid",
            {"mamba_d_head": "auto", "mamba_expand": 64, "hidden_size": 1 << 18, "mamba_d_state": 256},
            "mamba_d_head is 5592405",
        ),
    ],
)
def test_what_would_be_misread_is_refused_by_its_key(tmp_path, family, change, words):
    assert words in refusal(copy_of(tiny_checkpoint(family), tmp_path / "model", **change))
