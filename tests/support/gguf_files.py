"""GGUF files that ggml's own Python package writes and decodes, and the same weights for transformers."""

import itertools
import json
from importlib.metadata import version
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import load_file, save_file
from support.checkpoints import BOS_TOKEN, CHAT_TEMPLATE, END_TOKENS, SPECIAL_TOKENS, cached_folder, tiny_checkpoint
from support.model_files import ABSENT, copy_of

FLOAT_TYPES = ["F32", "F16", "BF16"]
QUANTIZED_TYPES = ["Q8_0", "Q6_K", "Q5_K", "Q5_0", "Q5_1", "Q4_K", "Q4_0", "Q4_1", "Q3_K", "Q2_K"]
QUANTIZED_TYPES += ["IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4"]
# Rows of one and of two of the largest blocks.
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "head_dim": 64}
PLAIN_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}


def _random_blocks(weights, kind, generator):
    """The package cannot round to these types, so their bytes are random, with scales that suit the weights."""
    n_inputs, n_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = generator.integers(256, size=(weights.size // n_inputs, n_bytes), dtype=np.uint8)
    if kind == Type.NVFP4:
        blocks[:, :4] = generator.integers(1, 20, size=(len(blocks), 4))
        return blocks.reshape(len(weights), -1)
    # Where the scale is, and how much larger the min after it must be to centre the weights.
    places = {Type.Q6_K: (208,), Type.Q3_K: (108,), Type.Q2_K: (80, 1.5), Type.Q4_K: (0, 7.5), Type.Q5_K: (0, 15.5)}
    at, *ratio = places.get(kind, (0,))
    scales = generator.uniform(0.5, 1.5, size=(len(blocks), 1)) * [1, *ratio]
    for _ in range(2):
        blocks[:, at : at + 2 * scales.shape[1]] = scales.astype(np.float16).view(np.uint8)
        scales *= weights.std() / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(len(weights), -1)


def encode(weights, kind, generator):
    try:
        return gguf.quantize(weights, kind)
    except NotImplementedError:
        return _random_blocks(weights, kind, generator)


def write_gguf(path, architecture, keys, tensors, **options):
    """`keys` are whole names, and `tensors` maps a name to an array, or to bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in keys.items():
        if value is ABSENT:
            continue
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for name, tensor in tensors.items():
        if tensor is not ABSENT:
            data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
            writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read_gguf(path):
    """The arguments that would make `write_gguf` write it again."""
    reader = gguf.GGUFReader(path)
    keys = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    tensors = {tensor.name: (np.array(tensor.data), tensor.tensor_type) for tensor in reader.tensors}
    return keys.pop("general.architecture"), keys, tensors


def edited_gguf(source, path, keys=(), tensors=(), architecture=None, **options):
    own_architecture, own_keys, own_tensors = read_gguf(source)
    architecture = architecture or own_architecture
    return write_gguf(path, architecture, own_keys | dict(keys), own_tensors | dict(tensors), **options)


def _llama_keys(folder):
    config = json.loads((folder / "config.json").read_text())
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    return {
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": config["rope_parameters"]["rope_theta"],
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if token in SPECIAL_TOKENS else 1 for token in tokens],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in model["merges"]],
        "tokenizer.ggml.bos_token_id": BOS_TOKEN,
        "tokenizer.ggml.eos_token_id": END_TOKENS[0],
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }


def _stored_rows(name, count):
    """Which of transformers' rows each row of the file is: ggml's RoPE turns neighbours."""
    rows = np.arange(count)
    is_turned = name.endswith(("q_proj.weight", "k_proj.weight"))
    return rows.reshape(-1, 2, WIDE["head_dim"] // 2).swapaxes(1, 2).ravel() if is_turned else rows


def _gguf_name(name):
    return gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2).get_name(name, try_suffixes=[".weight"])


def decode_llama(path, source, folder):
    """A copy of the folder that a tiny Llama's file was made from, with the weights that the file decodes to."""
    weights, tensors = load_file(source / "model.safetensors"), read_gguf(path)[2]
    for name, array in weights.items():
        array[_stored_rows(name, len(array))] = gguf.dequantize(*tensors[_gguf_name(name)])
    save_file(weights, copy_of(source, folder) / "model.safetensors", {"format": "pt"})
    return folder


def tiny_gguf(*kinds, seed=0):
    """A Llama whose matrices take turns at these types, and a folder of its decoded weights."""
    source = tiny_checkpoint("llama", seed=seed, **WIDE, **PLAIN_ROPE)

    def write(folder):
        generator, turns, tensors = np.random.default_rng(seed), itertools.cycle(kinds), {}
        for name, array in sorted(load_file(source / "model.safetensors").items()):
            kind = Type[next(turns)] if array.ndim == 2 else Type.F32
            tensors[_gguf_name(name)] = encode(array[_stored_rows(name, len(array))], kind, generator), kind
        decode_llama(
            write_gguf(folder / "model.gguf", "llama", _llama_keys(source), tensors), source, folder / "decoded"
        )

    folder = cached_folder("gguf", [kinds, source.name, version("gguf"), Path(__file__).read_text()], write)
    return folder / "model.gguf", folder / "decoded"
