"""Every family through llama.cpp's own converter, and its own quantizer, against transformers."""

import json
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from support import reference
from support.checkpoints import N_TOKENS, TINY, tiny_checkpoint
from support.gguf_files import QUANTIZED_TYPES, decode_llama, edited_gguf, read_gguf, tiny_gguf
from support.llama_cpp import program, source_tree
from support.model_files import ABSENT, copy_of
from support.server import Server
from support.tiny_families import FULL, SLIDING

pytestmark = pytest.mark.full
PROMPT = np.random.default_rng(1).integers(N_TOKENS, size=150).tolist()

# GGUF has no place for some of the tiny models' settings, so these are as in the published models.
GEMMA3_LAYERS = {"num_hidden_layers": 7, "layer_types": [SLIDING] * 5 + [FULL, SLIDING]}
AS_PUBLISHED = {
    "gpt2": {"n_inner": None, "n_ctx": 1024},
    "granite": {"hidden_size": 96},
    "granitemoe": {"hidden_size": 48},
    "gemma2": {"query_pre_attn_scalar": 32},
    "gemma3_text": {"query_pre_attn_scalar": 48, **GEMMA3_LAYERS},
    "mixtral": {"sliding_window": None},
    "qwen3_moe": {"mlp_only_layers": [], "norm_topk_prob": True},
    "qwen3_next": {"mlp_only_layers": [], "norm_topk_prob": True},
    "glm4_moe_lite": {"rope_interleave": True, "first_k_dense_replace": 1},
    "gpt_oss": {"swiglu_limit": 7.0},
    "lfm2": {"conv_bias": False},
    "nemotron_h": {"mamba_num_heads": 8, "hybrid_override_pattern": "ME*E"},
}
# The converter goes by the spellings of older versions of transformers.
OLDER_KEYS = {
    "granitemoehybrid": {"layer_types": ["mamba", "attention", "mamba"]},
    "granite 4 without Mamba or experts": {"layer_types": ["attention"] * 3},
    "nemotron_h dense": {
        "model_type": "unknown",  # or transformers fills in experts, and the converter takes it for a mixture
        "hybrid_override_pattern": "M-*-",
        "num_hidden_layers": 4,
        **dict.fromkeys(
            ["layers_block_type", "num_experts_per_tok", "n_routed_experts", "n_group", "topk_group"], ABSENT
        ),
    },
}
NO_MTP = ("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next")
DENSE_GRANITE_4 = {"num_local_experts": 0, "num_experts_per_tok": 0, "position_embedding_type": "rope"}
DENSE_GEMMA_4 = {"enable_moe_block": False, "hidden_size_per_layer_input": 0, "attention_k_eq_v": False}
# Wide enough for the largest blocks, with value heads of half a block.
WIDE = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 256}
WIDE_DELTA = {"linear_value_head_dim": 128, "linear_num_value_heads": 4}
WIDE_DELTA |= {"num_experts_per_tok": 7}  # all of them, or rounding would flip these random routers

VARIANTS = {family: (family, {}, []) for family in TINY} | {
    "llama with biases, fused": ("llama", {"attention_bias": True, "mlp_bias": True}, ["--fuse-qkv"]),
    "qwen3 in parts": ("qwen3", {}, ["--split-max-tensors", "13"]),
    "gemma2 of 46 layers": ("gemma2", {"num_hidden_layers": 46, "query_pre_attn_scalar": 18}, []),
    "gemma4_text dense": ("gemma4_text", DENSE_GEMMA_4 | {"num_kv_shared_layers": 0}, []),
    "granite 4 without Mamba or experts": ("granitemoehybrid", DENSE_GRANITE_4 | {"layer_types": [FULL] * 3}, []),
    "nemotron_h dense": ("nemotron_h", {"hybrid_override_pattern": "M-*-"}, []),
    "wide qwen3_5_moe_text": ("qwen3_5_moe_text", WIDE | WIDE_DELTA | {"shared_expert_intermediate_size": 256}, []),
    "wide deepseek_v3": ("deepseek_v3", WIDE | {"kv_lora_rank": 64, "q_lora_rank": 64, "v_head_dim": 32}, []),
    "wide gpt_oss": ("gpt_oss", {"hidden_size": 64, "intermediate_size": 64}, []),
}


def checkpoint_of(variant):
    family, overrides, _ = VARIANTS[variant]
    return tiny_checkpoint(family, **AS_PUBLISHED.get(family, {}) | overrides)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A folder, with a folder for each variant that holds only its GGUF files."""
    root, jobs = tmp_path_factory.mktemp("converted"), []
    for variant, (family, _, flags) in VARIANTS.items():
        source = copy_of(checkpoint_of(variant), root / "sources" / variant, **OLDER_KEYS.get(variant, {}))
        (root / variant).mkdir()
        flags = [*flags, "--no-nextn"] if family in NO_MTP else flags
        jobs.append([str(source), "--outtype", "f32", "--outfile", str(root / variant / "model.gguf"), *flags])
    runner = Path(__file__).parents[1] / "support" / "gguf_converter.py"
    done = subprocess.run([sys.executable, runner, source_tree(), json.dumps(jobs)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return root


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_converted_family_matches_transformers(converted, variant):
    error = np.abs(float32_scores(converted / variant) - reference.scores(checkpoint_of(variant), PROMPT)).max()
    print(f"{variant}: largest error {error:.1e}")
    assert error < reference.TOLERANCE


def quantize(source, path, kind, *flags):
    done = subprocess.run([program("llama-quantize"), *flags, source, path, kind, "1"], capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return {kind.name for _, kind in read_gguf(path)[2].values()}


def float32_scores(path):
    with Server(path, "--dtype", "float32") as server:
        return reference.served_scores(server, PROMPT)


@pytest.mark.parametrize("kind", [kind for kind in QUANTIZED_TYPES if "FP4" not in kind])
def test_what_llama_quantize_writes_matches_transformers(tmp_path, kind):
    (source, folder), path = tiny_gguf("F32"), tmp_path / "model.gguf"
    assert kind in quantize(source, path, kind, "--pure")
    expected = reference.scores(decode_llama(path, folder, tmp_path / "decoded"), PROMPT)
    assert np.abs(float32_scores(path) - expected).max() < reference.TOLERANCE


@pytest.mark.parametrize(
    ("variant", "kind"),
    [
        *(("wide qwen3_5_moe_text", kind) for kind in ("Q4_K_M", "Q6_K", "Q4_0")),
        ("wide deepseek_v3", "Q4_K_M"),
        ("wide gpt_oss", "MXFP4_MOE"),
    ],
)
def test_stacked_and_reordered_matrices_can_be_quantized(converted, tmp_path, variant, kind):
    """The reference is an F32 file of the decoded weights: the first test holds such files to transformers."""
    path = tmp_path / "model.gguf"
    assert kind.removesuffix("_M").removesuffix("_MOE") in quantize(converted / variant / "model.gguf", path, kind)
    decoded = {name: gguf.dequantize(*tensor) for name, tensor in read_gguf(path)[2].items()}
    expected = float32_scores(edited_gguf(path, tmp_path / "decoded.gguf", tensors=decoded))
    assert np.abs(float32_scores(path) - expected).max() < reference.TOLERANCE
    with Server(path) as server:
        # The inputs are rounded. Misplaced weights would move a score by 2 or so.
        assert np.median(np.abs(reference.served_scores(server, PROMPT) - expected)) < 0.15
