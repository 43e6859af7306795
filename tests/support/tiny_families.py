"""The configs of the tiny model of each family. No size is a round number of vectors or tiles, no window is a multiple
of a block, and every setting that a family adds is away from its default."""

CONTEXT = 1024
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 50000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN_ROPE = {"rope_type": "yarn", "rope_theta": 3000.0, "factor": 16.0, "original_max_position_embeddings": 64}
GRANITE_MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.17,
    "residual_multiplier": 0.44,
    "logits_scaling": 0.7,
}
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"


def sizes(n_layers, d_model, d_ffn, n_heads, n_kv_heads, head_dim, n_vocab, context=CONTEXT, **more):
    return {
        "num_hidden_layers": n_layers,
        "hidden_size": d_model,
        "intermediate_size": d_ffn,
        "num_attention_heads": n_heads,
        "num_key_value_heads": n_kv_heads,
        "head_dim": head_dim,
        "vocab_size": n_vocab,
        "max_position_embeddings": context,
        **more,
    }


def dense(n_tokens):
    """The Qwen ones have more embedding rows than tokens."""
    return {
        "gpt2": {
            "n_layer": 2,
            "n_embd": 48,
            "n_inner": 136,
            "n_head": 3,
            "vocab_size": n_tokens,
            "n_positions": CONTEXT,
        },
        "llama": sizes(2, 72, 104, 6, 2, 16, n_tokens, rope_parameters=LLAMA3_ROPE),
        "qwen2": sizes(2, 96, 88, 3, 1, 32, n_tokens + 37, tie_word_embeddings=True),
        "qwen3": sizes(3, 40, 120, 4, 2, 48, n_tokens + 6),
        "mistral": sizes(2, 56, 152, 2, 2, 64, n_tokens, sliding_window=None),
        "smollm3": sizes(3, 88, 72, 4, 2, 32, n_tokens, no_rope_layers=[1, 0, 1], pad_token_id=None),
        "granite": sizes(2, 104, 56, 6, 3, 16, n_tokens, **GRANITE_MULTIPLIERS),
    }


def windowed(n_tokens):
    def by_type(full, sliding_theta):
        return {FULL: full, SLIDING: {"rope_type": "default", "rope_theta": sliding_theta}}

    longrope = {"rope_type": "longrope", "rope_theta": 1e4, "partial_rotary_factor": 0.75}
    longrope |= {"short_factor": [1 + i / 9 for i in range(12)], "long_factor": [1.0 + i for i in range(12)]}
    proportional = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e5}
    gemma = {"sliding_window": 21, "query_pre_attn_scalar": 90}
    return {
        "phi3": sizes(2, 96, 72, 3, 1, 32, n_tokens, sliding_window=37, pad_token_id=None)
        | {"rope_parameters": longrope, "original_max_position_embeddings": 512},
        "olmo3": sizes(3, 56, 88, 4, 2, 16, n_tokens, sliding_window=19, layer_types=[SLIDING, FULL, SLIDING])
        | {"rope_parameters": by_type(YARN_ROPE, 3000.0)},
        "ministral3": sizes(2, 72, 56, 4, 1, 32, n_tokens)
        | {"rope_parameters": YARN_ROPE | {"mscale": 1.0, "mscale_all_dim": 0.7, "llama_4_scaling_beta": 0.3}},
        "gemma2": sizes(2, 72, 104, 4, 2, 32, n_tokens, **gemma)
        | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 9.0},
        "gemma3_text": sizes(3, 40, 88, 2, 1, 48, n_tokens, layer_types=[SLIDING, SLIDING, FULL], **gemma)
        | {"rope_parameters": by_type({"rope_type": "linear", "factor": 8.0, "rope_theta": 1e5}, 500.0)},
        "gemma4_text": sizes(4, 56, 40, 4, 2, 16, n_tokens, layer_types=[SLIDING, FULL] * 2, sliding_window=23)
        | {"rope_parameters": by_type(proportional, 500.0), "final_logit_softcapping": 9.0}
        | {"global_head_dim": 48, "num_global_key_value_heads": 1, "attention_k_eq_v": True}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": n_tokens}
        | {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 24},
    }


_EXPERTS = {"moe_intermediate_size": 24, "num_experts_per_tok": 3}
_SIGMOID = {"n_routed_experts": 12, "n_group": 4, "topk_group": 2, "routed_scaling_factor": 1.6, **_EXPERTS}


def sparse(n_tokens):
    latent = {"kv_lora_rank": 48, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 16, **_SIGMOID}
    return {
        "mixtral": sizes(2, 56, 40, 2, 1, 32, n_tokens, num_local_experts=5, sliding_window=27),
        "qwen3_moe": sizes(3, 40, 72, 4, 2, 16, n_tokens, num_experts=7, mlp_only_layers=[1], **_EXPERTS),
        "granitemoe": sizes(2, 72, 24, 3, 1, 16, n_tokens, num_local_experts=9, num_experts_per_tok=4)
        | GRANITE_MULTIPLIERS,
        "glm4_moe": sizes(3, 56, 72, 4, 2, 32, n_tokens, attention_bias=True, use_qk_norm=True, **_SIGMOID),
        "gpt_oss": sizes(2, 72, 40, 4, 1, 16, n_tokens, num_local_experts=6, num_experts_per_tok=2, sliding_window=13)
        | {"rope_parameters": YARN_ROPE | {"truncate": False}, "swiglu_limit": 1.5},
        "deepseek_v3": sizes(2, 56, 72, 3, 3, 16, n_tokens, q_lora_rank=40, first_k_dense_replace=1, **latent)
        | {"rope_parameters": YARN_ROPE | {"mscale": 1.0, "mscale_all_dim": 1.0}, "n_shared_experts": 2},
        "glm4_moe_lite": sizes(2, 72, 56, 2, 2, 16, n_tokens, q_lora_rank=None, rope_interleave=False, **latent),
    }


def recurrent(n_tokens):
    delta = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 32}
    delta |= {"linear_value_head_dim": 16, "layer_types": [LINEAR, FULL, LINEAR]}
    experts = {"num_experts": 7, "shared_expert_intermediate_size": 40, **_EXPERTS}
    nemotron = sizes(4, 56, 72, 4, 2, 16, n_tokens, hybrid_override_pattern="M-*E", **_SIGMOID)
    del nemotron["num_hidden_layers"]
    return {
        "qwen3_5_text": sizes(3, 56, 72, 2, 1, 32, n_tokens, **delta),
        "qwen3_5_moe_text": sizes(3, 40, 72, 4, 2, 16, n_tokens, **delta, **experts),
        "qwen3_next": sizes(
            3, 72, 40, 2, 2, 48, n_tokens, mlp_only_layers=[0], norm_topk_prob=False, **delta, **experts
        ),
        "lfm2": sizes(3, 72, 136, 3, 1, 32, n_tokens, full_attn_idxs=[1], conv_bias=True, block_multiple_of=8),
        "nemotron_h": nemotron
        | {"mamba_num_heads": 6, "mamba_head_dim": 16, "ssm_state_size": 32, "n_groups": 2, "chunk_size": 16}
        | {"moe_shared_expert_intermediate_size": 40, "moe_latent_size": 24},
        "granitemoehybrid": sizes(
            3, 48, 24, 3, 1, 16, n_tokens, layer_types=[LINEAR, FULL, LINEAR], **GRANITE_MULTIPLIERS
        )
        | {"mamba_n_heads": 3, "mamba_d_state": 16, "mamba_chunk_size": 32, "mamba_proj_bias": True}
        | {"num_local_experts": 5, "shared_intermediate_size": 56},
    }
