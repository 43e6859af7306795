"""Every family against transformers, on models small enough for the slowest back end."""

import numpy as np
import pytest
from support import reference
from support.checkpoints import FAMILIES, N_TOKENS, TINY, tiny_checkpoint
from support.family_cases import families
from support.model_files import copy_of, edit_tensors
from support.server import Server
from support.tiny_families import FULL, GRANITE_MULTIPLIERS, SLIDING, YARN_ROPE

PROMPT = np.random.default_rng(1).integers(N_TOKENS, size=150).tolist()

VARIANTS = {family: (family, {}) for family in FAMILIES} | {
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01}),
    "llama with linear RoPE": (
        "llama",
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}},
    ),
    "qwen3 with biases, tied": ("qwen3", {"attention_bias": True, "tie_word_embeddings": True}),
    "gpt2 scaled by layer": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": None}),
    "gpt2 unscaled, untied": ("gpt2", {"scale_attn_weights": False, "tie_word_embeddings": False}),
    "gpt2 in float16": ("gpt2", {"dtype": "float16"}),
    "qwen2 in bfloat16, sharded": ("qwen2", {"dtype": "bfloat16", "max_shard_size": "100KB"}),
    "granite with biases, tied": ("granite", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "smollm3 by interval": ("smollm3", {"no_rope_layers": None, "no_rope_layer_interval": 3}),
    "mistral up to its window": ("mistral", {"sliding_window": len(PROMPT) + 1}),
    "mistral past its window": ("mistral", {"sliding_window": 29}),
    "qwen2 with a window": ("qwen2", {"use_sliding_window": True, "sliding_window": 35, "max_window_layers": 1}),
    "qwen3 with a window and YaRN": (
        "qwen3",
        {
            "use_sliding_window": True,
            "sliding_window": 17,
            "layer_types": [SLIDING, FULL, SLIDING],
            "rope_parameters": YARN_ROPE,
        },
    ),
    "gemma4_text dense, with its own KV": (
        "gemma4_text",
        {
            "enable_moe_block": False,
            "num_kv_shared_layers": 0,
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": False,
        },
    ),
    "qwen3_moe renormalised, stacked": ("qwen3_moe", {"norm_topk_prob": True, "original_format": False}),
    "mixtral stacked": ("mixtral", {"original_format": False}),
    "granitemoe under newer names": ("granitemoe", {"original_format": False}),
    "deepseek_v3 with biases, in one group": ("deepseek_v3", {"attention_bias": True, "n_group": 1, "topk_group": 1}),
}


def worst_error(served, original):
    with Server(served, "--dtype", "float32") as server:
        assert served != original or "config.json has keys" not in server.log, "transformers wrote an unknown key"
        return np.abs(reference.served_scores(server, PROMPT) - reference.scores(original, PROMPT)).max()


@pytest.mark.parametrize("variant", VARIANTS)
def test_float32_scores_match(variant):
    family, overrides = VARIANTS[variant]
    folder = tiny_checkpoint(family, **overrides)
    error = worst_error(folder, folder)
    print(f"{variant}: largest error {error:.1e}")
    assert error < reference.TOLERANCE


@pytest.mark.parametrize("family", families())
def test_greedy_tokens_match_with_and_without_guidance(family):
    folder, prompt = tiny_checkpoint(family), PROMPT[:11]
    no_tokens = list(range(N_TOKENS, TINY[family]["vocab_size"]))
    outputs = set()
    with Server(folder, "--dtype", "float32") as server:
        for guidance in {}, {"guidance_scale": 2.5}, {"guidance_scale": 2.5, "negative_prompt": PROMPT[20:25]}:
            expected = reference.greedy(folder, prompt, 10, suppress_tokens=no_tokens, **guidance)
            assert reference.served_greedy(server, prompt, 10, **guidance)["token_ids"] == expected, guidance
            outputs.add(tuple(expected))
    assert len(outputs) == 3


@pytest.mark.parametrize("family", families())
def test_bfloat16_is_no_worse_than_in_transformers(family):
    folder = tiny_checkpoint(family, dtype="bfloat16")
    exact = reference.scores(folder, PROMPT)
    with Server(folder, "--dtype", "bfloat16") as server:
        ours = np.abs(reference.served_scores(server, PROMPT) - exact).mean()
    theirs = np.abs(reference.scores(folder, PROMPT, "bfloat16") - exact).mean()
    print(f"{family}: mean error {ours:.4f}, and {theirs:.4f} in transformers")
    assert ours <= theirs


# These show that the comparison would notice a part of the forward pass that went missing.


@pytest.mark.parametrize(
    "variant, bias",
    [
        ("gpt2", "attn.c_proj.bias"),
        ("gpt2", "ln_2.bias"),
        ("qwen2", "q_proj.bias"),
        ("qwen2", "k_proj.bias"),
        ("llama with biases", "up_proj.bias"),
    ],
)
def test_dropping_a_bias_fails_the_comparison(tmp_path, variant, bias):
    family, overrides = VARIANTS[variant]
    original = tiny_checkpoint(family, **overrides)
    broken = edit_tensors(
        copy_of(original, tmp_path / "model"),
        lambda tensors: {name: 0 * array if name.endswith(bias) else array for name, array in tensors.items()},
    )
    assert worst_error(broken, original) > 10 * reference.TOLERANCE


def test_dropping_qk_norm_fails_the_comparison(tmp_path):
    original = tiny_checkpoint("qwen3")
    broken = edit_tensors(
        copy_of(original, tmp_path / "model", model_type="llama"),
        lambda tensors: {name: array for name, array in tensors.items() if "_norm." not in name},
    )
    assert worst_error(broken, original) > 10 * reference.TOLERANCE


@pytest.mark.parametrize("variant, theta", [("llama", 50000.0), ("llama with linear RoPE", 500.0)])
def test_dropping_rope_scaling_fails_the_comparison(tmp_path, variant, theta):
    family, overrides = VARIANTS[variant]
    original = tiny_checkpoint(family, **overrides)
    broken = copy_of(original, tmp_path / "model", rope_parameters={"rope_theta": theta})
    assert worst_error(broken, original) > 10 * reference.TOLERANCE


@pytest.mark.parametrize(
    "family, change",
    [("smollm3", {"no_rope_layers": [1, 1, 1]}), *(("granite", {key: 1}) for key in GRANITE_MULTIPLIERS)],
)
def test_dropping_what_a_family_adds_to_llama_fails_the_comparison(tmp_path, family, change):
    original = tiny_checkpoint(family)
    assert worst_error(copy_of(original, tmp_path / "model", **change), original) > 10 * reference.TOLERANCE


def rope_with(family, **changes):
    return {"rope_parameters": TINY[family]["rope_parameters"] | changes}


@pytest.mark.slow
@pytest.mark.parametrize(
    "family, change",
    [
        ("phi3", {"sliding_window": 38}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": None}),
        ("gemma3_text", {"query_pre_attn_scalar": 48}),
        ("ministral3", rope_with("ministral3", llama_4_scaling_beta=0)),
        ("gpt_oss", rope_with("gpt_oss", truncate=True)),
        ("gpt_oss", {"swiglu_limit": 1000}),
        ("qwen3_moe", {"norm_topk_prob": True}),
        ("glm4_moe", {"topk_group": 4}),
        ("glm4_moe", {"routed_scaling_factor": 1}),
        ("deepseek_v3", {"rope_interleave": False}),
        ("deepseek_v3", rope_with("deepseek_v3", mscale=0, mscale_all_dim=0, attention_factor=1)),
        ("nemotron_h", {"time_step_limit": [0, 0.5]}),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_misreading_a_newer_setting_fails_the_comparison(tmp_path, family, change):
    original = tiny_checkpoint(family)
    assert worst_error(copy_of(original, tmp_path / "model", **change), original) > 10 * reference.TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize(
    "family, ending, neutral",
    [
        ("gpt_oss", "sinks", -1e4),
        ("gpt_oss", "down_proj_bias", 0),
        ("glm4_moe", "e_score_correction_bias", 0),
        ("gemma4_text", "layer_scalar", 1),
        ("gemma4_text", "per_expert_scale", 1),
        ("gemma4_text", "embed_tokens_per_layer.weight", 0),
        ("qwen3_next", "shared_expert_gate.weight", 0),
        ("qwen3_5_text", "dt_bias", 0),
        ("lfm2", "conv.conv.bias", 0),
        ("granitemoehybrid", "mamba.D", 0),
    ],
)
def test_dropping_a_newer_tensor_fails_the_comparison(tmp_path, family, ending, neutral):
    original = tiny_checkpoint(family)
    broken = edit_tensors(
        copy_of(original, tmp_path / "model"),
        lambda tensors: {
            name: 0 * array + neutral if name.endswith(ending) else array for name, array in tensors.items()
        },
    )
    assert worst_error(broken, original) > 10 * reference.TOLERANCE
