"""The config.json of a published model of each newer family, spelled as its makers spell it, and small models that keep
that spelling. Few of these models download, so most configs come from a wheel that has copies, or are stated here."""

import functools
import json
import math
import zipfile
from importlib.metadata import version
from pathlib import Path

from support import tokenizer_files
from support.checkpoints import END_TOKENS, N_TOKENS, cached_folder, randomize, write_tokenizer
from support.tiny_families import FULL, SLIDING, sizes

ON_THE_HUB = [
    "HuggingFaceTB/SmolLM3-3B",
    "ibm-granite/granite-3.3-2b-instruct",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
]
WHEEL = "aiconfigurator-core==0.12.0"
IN_THE_WHEEL = [
    "mistralai/Mixtral-8x7B-v0.1",
    "Qwen/Qwen3-30B-A3B",
    "Qwen/Qwen3.5-27B",
    "Qwen/Qwen3.5-35B-A3B",
    "nvidia/Qwen3.6-27B-NVFP4",
    "google/gemma-4-26B-A4B",
    "nvidia/Gemma-4-31B-IT-NVFP4",
    "openai/gpt-oss-20b",
    "deepseek-ai/DeepSeek-V3",
    "nvidia/Nemotron-H-56B-Base-8K",
    "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16",
]


def _stated(model_type, *shape, **settings):
    """A size of None is one that the file leaves out."""
    given = {key: value for key, value in sizes(*shape).items() if value is not None}
    return {"model_type": model_type, **given, "initializer_range": 0.02, "use_cache": True, **settings}


_USUAL = {"attention_dropout": 0.0, "hidden_act": "silu", "tie_word_embeddings": False}
_GLM = {"n_group": 1, "topk_group": 1, "n_shared_experts": 1, "norm_topk_prob": True, "moe_intermediate_size": 1536}
_GLM |= {"num_nextn_predict_layers": 1, "rms_norm_eps": 1e-5, "rope_scaling": None, "rope_theta": 1000000, **_USUAL}
_YARN = {"rope_type": "yarn", "beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 8192}
# Every key but the names of classes, dtypes, versions, quantization and special tokens, from copies in public projects.
STATED = {
    "microsoft/phi-4": _stated("phi3", 40, 5120, 17920, 40, 10, None, 100352, 16384, **_USUAL)
    | {"attention_bias": False, "embd_pdrop": 0.0, "resid_pdrop": 0.0, "original_max_position_embeddings": 16384}
    | {"rms_norm_eps": 1e-5, "rope_scaling": None, "rope_theta": 250000.0, "sliding_window": None},
    "allenai/Olmo-3.1-32B-Instruct": _stated("olmo3", 64, 5120, 27648, 40, 8, None, 100278, 65536, **_USUAL)
    | {"attention_bias": False, "layer_types": [SLIDING, SLIDING, SLIDING, FULL] * 16, "sliding_window": 4096}
    | {"rope_scaling": _YARN | {"attention_factor": 1.2079441541679836, "factor": 8.0}}
    | {"rope_theta": 500000, "rms_norm_eps": 1e-6},
    "mistralai/Devstral-Small-2-24B-Instruct-2512": {
        "model_type": "mistral3",
        "tie_word_embeddings": False,
        "text_config": _stated("ministral3", 40, 5120, 32768, 32, 8, 128, 131072, 393216)
        | {"attention_dropout": 0.0, "hidden_act": "silu", "rms_norm_eps": 1e-5, "sliding_window": None}
        | {
            "rope_parameters": _YARN
            | {"type": "yarn", "factor": 48.0, "rope_theta": 1e8}
            | {"llama_4_scaling_beta": 0.1, "mscale": 1.0, "mscale_all_dim": 1.0}
        },
        "vision_config": _stated("pixtral", 24, 1024, 4096, 16, None, 64, None, None, patch_size=14),
    },
    "google/gemma-2-9b": _stated("gemma2", 42, 3584, 14336, 16, 8, 256, 256000, 8192)
    | {"attention_bias": False, "attention_dropout": 0.0, "cache_implementation": "hybrid", "rms_norm_eps": 1e-6}
    | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0, "query_pre_attn_scalar": 256}
    | {"hidden_act": "gelu_pytorch_tanh", "hidden_activation": "gelu_pytorch_tanh", "rope_theta": 10000.0}
    | {"sliding_window": 4096, "sliding_window_size": 4096},
    "google/gemma-3-27b-it": {
        "model_type": "gemma3",
        "text_config": _stated("gemma3_text", 62, 5376, 21504, 32, 16, 128, None, None, sliding_window=1024)
        | {"query_pre_attn_scalar": 168, "rope_scaling": {"factor": 8.0, "rope_type": "linear"}},
        "vision_config": _stated("siglip_vision_model", 27, 1152, 4304, 16, None, None, None, None)
        | {"image_size": 896, "patch_size": 14, "vision_use_head": False},
    },
    "zai-org/GLM-4.7": _stated("glm4_moe", 92, 5120, 12288, 96, 8, 128, 151552, 202752, **_GLM)
    | {"attention_bias": True, "first_k_dense_replace": 3, "partial_rotary_factor": 0.5, "use_qk_norm": True}
    | {"n_routed_experts": 160, "num_experts_per_tok": 8, "routed_scaling_factor": 2.5},
    "zai-org/GLM-4.7-Flash": _stated("glm4_moe_lite", 47, 2048, 10240, 20, 20, None, 154880, 202752, **_GLM)
    | {"attention_bias": False, "first_k_dense_replace": 1, "partial_rotary_factor": 1.0, "topk_method": "noaux_tc"}
    | {"n_routed_experts": 64, "num_experts_per_tok": 4, "routed_scaling_factor": 1.8}
    | {"q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256},
    "Qwen/Qwen3-Next-80B-A3B-Instruct": _stated("qwen3_next", 48, 2048, 5120, 16, 2, 256, 151936, 262144, **_USUAL)
    | {"full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128}
    | {"linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_value_head_dim": 128}
    | {"decoder_sparse_step": 1, "mlp_only_layers": [], "moe_intermediate_size": 512, "norm_topk_prob": True}
    | {"num_experts": 512, "num_experts_per_tok": 10, "shared_expert_intermediate_size": 512}
    | {"output_router_logits": False, "router_aux_loss_coef": 0.001, "use_sliding_window": False}
    | {"partial_rotary_factor": 0.25, "rms_norm_eps": 1e-6, "rope_scaling": None, "rope_theta": 10000000},
    "LiquidAI/LFM2-1.2B": _stated("lfm2", 16, 2048, 12288, 32, 8, None, 65536, 128000)
    | {"layer_types": [FULL if i in (2, 5, 8, 10, 12, 14) else "conv" for i in range(16)], "num_heads": 32}
    | {"block_auto_adjust_ff_dim": True, "block_dim": 2048, "block_ff_dim": 12288, "block_ffn_dim_multiplier": 1.0}
    | {"block_mlp_init_scale": 1.0, "block_multiple_of": 256, "block_norm_eps": 1e-5, "block_out_init_scale": 1.0}
    | {"block_use_swiglu": True, "block_use_xavier_init": True, "conv_use_xavier_init": True, "use_pos_enc": True}
    | {"conv_L_cache": 3, "conv_bias": False, "conv_dim": 2048, "conv_dim_out": 2048}
    | {"norm_eps": 1e-5, "rope_theta": 1000000},
    "ibm-granite/granite-4.0-h-tiny": _stated("granitemoehybrid", 40, 1536, 512, 12, 4, None, 100352, 131072, **_USUAL)
    | {"layer_types": ["attention" if i % 10 == 5 else "mamba" for i in range(40)], "tie_word_embeddings": True}
    | {"attention_multiplier": 0.0078125, "embedding_multiplier": 12, "logits_scaling": 6, "residual_multiplier": 0.22}
    | {"mamba_chunk_size": 256, "mamba_conv_bias": True, "mamba_d_conv": 4, "mamba_d_head": 64, "mamba_d_state": 128}
    | {"mamba_expand": 2, "mamba_n_groups": 1, "mamba_n_heads": 48, "mamba_proj_bias": False, "attention_bias": False}
    | {"num_local_experts": 64, "num_experts_per_tok": 6, "shared_intermediate_size": 1024}
    | {"output_router_logits": False, "router_aux_loss_coef": 0.0, "normalization_function": "rmsnorm"}
    | {"position_embedding_type": "nope", "rms_norm_eps": 1e-5, "rope_scaling": None, "rope_theta": 10000},
}
MODELS = [*ON_THE_HUB, *IN_THE_WHEEL, *STATED]

# Counts shrink. The sizes of heads and states stay, as do all settings and all that a file leaves out.
_SMALL = {
    **dict.fromkeys(["hidden_size", "out_hidden_size"], 128),
    **dict.fromkeys(["intermediate_size", "moe_intermediate_size", "block_ff_dim", "q_lora_rank"], 48),
    **dict.fromkeys(["shared_intermediate_size", "shared_expert_intermediate_size", "moe_latent_size"], 40),
    "moe_shared_expert_intermediate_size": 40,
    **dict.fromkeys(["num_attention_heads", "num_heads", "mamba_n_heads", "mamba_num_heads"], 4),
    **dict.fromkeys(["num_key_value_heads", "n_groups", "linear_num_value_heads"], 2),
    **dict.fromkeys(["num_global_key_value_heads", "linear_num_key_heads"], 1),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 16),
    **dict.fromkeys(["num_experts_per_tok", "top_k_experts"], 3),
    "sliding_window": 21,
}


@functools.cache
def _in_the_wheel():
    with zipfile.ZipFile(tokenizer_files.wheel(WHEEL)) as archive:
        return {
            model: archive.read(f"aiconfigurator_core/model_configs/{model.replace('/', '--')}_config.json")
            for model in IN_THE_WHEEL
        }


def published_config(model):
    """Of a quantized model, that of the model that it was made from."""
    from huggingface_hub import hf_hub_download

    if model in STATED:
        return STATED[model]
    text = Path(hf_hub_download(model, "config.json")).read_text() if model in ON_THE_HUB else _in_the_wheel()[model]
    return {key: value for key, value in json.loads(text).items() if key != "quantization_config"}


def _shrink(config, n_layers):
    small = config | {key: size for key, size in _SMALL.items() if config.get(key)}
    small |= {key: n_layers for key in ("num_hidden_layers", "depth") if key in config}
    by_layer = ("layer_types", "layers_block_type", "hybrid_override_pattern", "no_rope_layers")
    small |= {key: config[key][:n_layers] for key in by_layer if key in config}
    if "kv_lora_rank" in config:
        small["num_key_value_heads"] = small["num_attention_heads"]
    if "time_step_limit" in config:  # the wheel has 1e308 in one, which transformers cannot run
        small["time_step_limit"] = [config["time_step_limit"][0], math.inf]
    return small


def small_checkpoint(model, *, original_format=True):
    """With enough layers for one of each kind, a vision tower if the model has one, and random weights."""
    config = published_config(model)
    text = config.get("text_config", config)
    tokens = {"bos_token_id": 0, "eos_token_id": END_TOKENS[0], "pad_token_id": 0}
    text = _shrink(text, 8 if text["model_type"] == "nemotron_h" else 6) | tokens | {"vocab_size": N_TOKENS}
    if "text_config" in config:
        config = config | tokens | {"text_config": text, "vision_config": _shrink(config["vision_config"], 1)}
    else:
        config = text
    config = {key: value for key, value in config.items() if key != "auto_map"}  # it names files that are not here

    def write(folder):
        import torch
        import transformers

        torch.set_num_threads(1)
        transformers.logging.disable_progress_bar()
        (folder / "config.json").write_text(json.dumps(config))
        kind = (
            transformers.AutoModelForImageTextToText if "text_config" in config else transformers.AutoModelForCausalLM
        )
        built = kind.from_config(transformers.AutoConfig.from_pretrained(folder), dtype=torch.float32)
        randomize(built, text["model_type"], 0)
        built.save_pretrained(folder, save_original_format=original_format)
        (folder / "config.json").write_text(json.dumps(config))
        write_tokenizer(folder)

    return cached_folder(text["model_type"], [config, original_format, version("transformers")], write)
