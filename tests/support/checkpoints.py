"""Checkpoints with random weights, made with no network and kept between runs. Treat their folders as read-only."""

import hashlib
import json
import math
import shutil
import struct
import tempfile
from importlib.metadata import version
from pathlib import Path

from support import tiny_families
from support.server import CACHE
from support.tiny_families import CONTEXT as CONTEXT
from support.tiny_families import LLAMA3_ROPE, sizes

# The tokenizer. Ids 0 to 255 are those very bytes; each prefix of each word follows, and then the special tokens.
_WORDS = [
    *(word.encode() for word in [" the", " and", " of", " to", " is", " in", " cat", " world", "Hello", "ing", "er"]),
    *(word.encode() for word in ["\n\n", "  ", '":', "é", "日", "🙂"]),
]
_MERGED = list(dict.fromkeys(word[:end] for word in _WORDS for end in range(2, len(word) + 1)))
SPECIAL_TOKENS = {
    text: 256 + len(_MERGED) + i for i, text in enumerate(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
}
N_TOKENS = 256 + len(_MERGED) + len(SPECIAL_TOKENS)
BOS_TOKEN = SPECIAL_TOKENS["<|im_start|>"]
# config.json has the first, and generation_config.json the second.
END_TOKENS = [SPECIAL_TOKENS["<|endoftext|>"], SPECIAL_TOKENS["<|im_end|>"]]
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

DENSE_FAMILIES = list(tiny_families.dense(N_TOKENS))
TINY = {
    family: settings
    for kind in (tiny_families.dense, tiny_families.windowed, tiny_families.sparse, tiny_families.recurrent)
    for family, settings in kind(N_TOKENS).items()
}
FAMILIES = list(TINY)

_QWEN = {"rope_theta": 1e6, "rms_norm_eps": 1e-6}
_LLAMA3 = {"model_type": "llama", "rope_theta": 5e5, "rms_norm_eps": 1e-5}
_LLAMA3_SCALING = {**LLAMA3_ROPE, "rope_theta": 5e5, "original_max_position_embeddings": 8192}
_TIED = {"tie_word_embeddings": True}
REAL_SHAPES = {
    "Qwen3-0.6B": sizes(28, 1024, 3072, 16, 8, 128, 151936, 40960, model_type="qwen3", **_QWEN, **_TIED),
    "Qwen3-8B": sizes(36, 4096, 12288, 32, 8, 128, 151936, 40960, model_type="qwen3", **_QWEN),
    "Qwen3.5-0.8B": sizes(24, 1024, 3584, 8, 2, 256, 248320, 262144, model_type="qwen3_5_text", **_QWEN, **_TIED)
    | {"linear_num_key_heads": 16, "linear_num_value_heads": 16, "architectures": ["Qwen3_5ForCausalLM"]}
    | {
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "partial_rotary_factor": 0.25,
    },
    "Qwen2.5-0.5B": sizes(24, 896, 4864, 14, 2, 64, 151936, 32768, model_type="qwen2", **_QWEN, **_TIED),
    "Llama-3.2-1B": sizes(
        16, 2048, 8192, 32, 8, 64, 128256, 131072, rope_scaling={**_LLAMA3_SCALING, "factor": 32.0}, **_LLAMA3, **_TIED
    ),
    "Llama-3.1-8B": sizes(32, 4096, 14336, 32, 8, 128, 128256, 131072, rope_scaling=_LLAMA3_SCALING, **_LLAMA3),
    "TinyLlama-1.1B": sizes(22, 2048, 5632, 32, 4, 64, 32000, 2048, model_type="llama", rms_norm_eps=1e-5),
    "Mistral-7B-v0.3": sizes(
        32, 4096, 14336, 32, 8, 128, 32768, 32768, model_type="mistral", rope_theta=1e6, rms_norm_eps=1e-5
    )
    | {"sliding_window": None},
}


def tiny_checkpoint(
    family, *, seed=0, dtype="float32", max_shard_size="1GB", add_bos=False, original_format=True, **overrides
) -> Path:
    """A model of a few hundred kilobytes, written by transformers. `overrides` are its config's arguments, and
    `add_bos` makes the tokenizer put BOS_TOKEN before a text. Without `original_format`, tensors are saved as
    transformers holds them, with stacked experts."""
    settings = {**TINY[family], "bos_token_id": BOS_TOKEN, "eos_token_id": END_TOKENS[0], **overrides}

    def write(folder):
        import torch
        import transformers

        torch.set_num_threads(1)
        transformers.logging.disable_progress_bar()
        config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(settings)))
        model = transformers.AutoModelForCausalLM.from_config(config)
        randomize(model, family, seed)
        if "eos_token_id" not in overrides:
            model.generation_config.eos_token_id = END_TOKENS[1]
        model.to(getattr(torch, dtype)).save_pretrained(
            folder, max_shard_size=max_shard_size, save_original_format=original_format
        )
        write_tokenizer(folder, add_bos=add_bos)

    return cached_folder(
        family, [settings, seed, dtype, max_shard_size, add_bos, original_format, version("transformers")], write
    )


def randomize(model, family, seed):
    """Stored buffers too: transformers starts routers' corrections at 0, and layers' factors at 1."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    stored = model.state_dict()
    for name, tensor in [*model.named_parameters(), *(item for item in model.named_buffers() if item[0] in stored)]:
        tensor.data.normal_(*distribution(name, tensor.shape, family), generator=generator)


def real_shape_checkpoint(name, *, seed=0, **overrides) -> Path:
    """A bfloat16 model with the sizes of one in REAL_SHAPES, written at about the disk's speed and with little memory.
    Pass `num_hidden_layers` for a shorter one. Every id has a token."""
    config = {**REAL_SHAPES[name], "bos_token_id": BOS_TOKEN, "eos_token_id": END_TOKENS, **overrides}

    def write(folder):
        (folder / "config.json").write_text(json.dumps({**config, "dtype": "bfloat16"}, indent=2))
        _write_random_weights(folder / "model.safetensors", _tensor_shapes(config), seed)
        write_tokenizer(folder, config["vocab_size"])

    return cached_folder(name, [config, seed], write)


def cached_folder(label, key, write) -> Path:
    """The folder that `write(folder)` fills, made once for each `key` and version of this file."""
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode() + Path(__file__).read_bytes()).hexdigest()
    folder = CACHE / "checkpoints" / f"{label}-{digest[:16]}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix="draft-"))
        try:
            write(draft)
            draft.chmod(0o755)
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # otherwise another process was quicker
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def write_tokenizer(folder, n_tokens=N_TOKENS, *, add_bos=False):
    """Ids from N_TOKENS on decode to " t<id>", and no text encodes to them."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    letters = {byte: chr(byte) for byte in visible} | {byte: chr(256 + i) for i, byte in enumerate(hidden)}

    def spell(data):
        return "".join(letters[byte] for byte in data)

    tokens = [*(letters[byte] for byte in range(256)), *map(spell, _MERGED), *SPECIAL_TOKENS]
    tokens += [spell(b" t%d" % token) for token in range(N_TOKENS, n_tokens)]
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    bos = "<|im_start|>"
    with_bos = [{"SpecialToken": {"id": bos, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    template = {
        "type": "TemplateProcessing",
        "single": with_bos,
        "pair": [*with_bos, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {bos: {"id": bos, "ids": [BOS_TOKEN], "tokens": [bos]}},
    }
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": token, "content": text, **plain} for text, token in SPECIAL_TOKENS.items()],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": template if add_bos else byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {text: token for token, text in enumerate(tokens)},
            "merges": [[spell(piece[:-1]), spell(piece[-1:])] for piece in _MERGED],
        },
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": bos,
        "eos_token": "<|endoftext|>",
        "chat_template": CHAT_TEMPLATE,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def distribution(name, shape, family=""):
    """Mean and deviation such that attention scores and logits spread by about 3, and so every weight matters."""
    gain = 1.7 if any(part in name for part in ("q_proj", "k_proj", "q_norm", "k_norm", "c_attn")) else 1.0
    if name.endswith((".bias", "_bias")):
        return 0.0, 0.15
    if name.endswith("A_log"):  # some heads remember for tens of tokens
        return -2.0, 1.5
    if len(shape) == 1:
        adds_one = family.startswith(("gemma2", "gemma3", "qwen3_5", "qwen3_next")) and "linear_attn" not in name
        is_unscaled = family.startswith("gemma4") and gain > 1  # its scores are not divided by the root of their terms
        return (0.7 if is_unscaled else gain) - adds_one, 0.25
    if family.startswith("gemma") and "embed_tokens" in name:  # it is scaled up, and is the head too
        return 0.0, 1.2 / math.sqrt(shape[1])
    if "wpe" in name:  # strong enough that greedy text does not settle on one token
        return 0.0, 3.0
    if any(part in name for part in ("embed_tokens", "lm_head", "wte")):
        return 0.0, 2.5 / math.sqrt(shape[1])
    if any(part in name for part in ("o_proj", "down_proj", "c_proj")):
        gain = 3.0  # or a tied head would mostly predict its own input
    n_inputs = shape[-2] if ".c_" in name or (family == "gpt_oss" and len(shape) == 3) else shape[-1]  # transposed
    return 0.0, gain / math.sqrt(n_inputs)


def _tensor_shapes(config):
    """Llama's relatives are listed here, so that a machine without transformers can make them."""
    if config["model_type"] not in DENSE_FAMILIES:
        import torch
        import transformers

        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config))
        return {name: tuple(tensor.shape) for name, tensor in model.named_parameters()}
    width, ffn, head_dim = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head_dim, config["num_key_value_heads"] * head_dim
    qkv = {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys}
    layer = {f"{module}.weight": (n_outputs, width) for module, n_outputs in qkv.items()} | {
        "self_attn.o_proj.weight": (width, queries),
        "mlp.gate_proj.weight": (ffn, width),
        "mlp.up_proj.weight": (ffn, width),
        "mlp.down_proj.weight": (width, ffn),
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
    }
    if config["model_type"] == "qwen2":
        layer |= {f"{module}.bias": (n_outputs,) for module, n_outputs in qkv.items()}
    if config["model_type"] == "qwen3":
        layer |= {"self_attn.q_norm.weight": (head_dim,), "self_attn.k_norm.weight": (head_dim,)}
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    return shapes


def _write_random_weights(path, shapes, seed):
    import numpy as np

    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    # Drawing every number would take minutes, so tensors are cut from one pool at random places.
    generator = np.random.default_rng(seed)
    noise, piece, pools = generator.standard_normal(1 << 22, dtype=np.float32), 99991, {}
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, shape in shapes.items():
            mean, spread = key = distribution(name, shape)
            if key not in pools:
                pools[key] = ((noise * spread + mean).view(np.uint32) >> 16).astype(np.uint16)
            for n_left in range(math.prod(shape), 0, -piece):
                start = generator.integers(len(noise) - piece)
                file.write(pools[key][start : start + min(piece, n_left)])
