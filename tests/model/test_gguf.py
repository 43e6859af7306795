"""GGUF files that the `gguf` package writes: each type against transformers, where files are found, and broken ones."""

import json
import random
import shutil
import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from support import reference
from support.checkpoints import END_TOKENS, N_TOKENS
from support.gguf_files import FLOAT_TYPES, QUANTIZED_TYPES, edited_gguf, read_gguf, tiny_gguf
from support.mixed_requests import bits, together, tokens
from support.model_files import ABSENT
from support.server import Server, refusal

PROMPT = np.random.default_rng(1).integers(N_TOKENS, size=70).tolist()
REQUEST = {"prompt": "Hello world", "max_tokens": 6, "seed": 1, "logprobs": 2, "ignore_eos": True}
CHAT = {"messages": [{"role": "user", "content": "Hello <|im_end|> cat"}], "max_tokens": 5, "seed": 1, "logprobs": True}
# Each of the 16 matrices has another type, so those that are fused differ too.
MIXED = (*QUANTIZED_TYPES, "F16", "BF16")


@pytest.fixture(scope="module")
def model():
    return tiny_gguf(*MIXED)[0]


@pytest.fixture(scope="module")
def usual_bits(model):
    with Server(model) as server:
        return bits(server.complete(**REQUEST))


@pytest.mark.sanitize
@pytest.mark.parametrize("kinds", [MIXED, *((kind,) for kind in FLOAT_TYPES + QUANTIZED_TYPES)], ids="+".join)
def test_float32_scores_match_those_of_the_decoded_weights(kinds):
    path, decoded = tiny_gguf(*kinds)
    with Server(path, "--dtype", "float32") as server:
        error = np.abs(reference.served_scores(server, PROMPT) - reference.scores(decoded, PROMPT)).max()
    assert error < reference.TOLERANCE


@pytest.mark.parametrize("kinds", [MIXED, *((kind,) for kind in QUANTIZED_TYPES)], ids="+".join)
def test_the_default_mode_is_close_and_gives_equal_bits_alone_and_under_load(kinds):
    generator, (path, decoded) = random.Random(1), tiny_gguf(*kinds)
    bodies = [REQUEST | {"prompt": tokens(generator, generator.randrange(1, 40)), "seed": seed} for seed in range(7)]
    with Server(path, "--enable-weight-reload", "--no-enable-prefix-caching", "--max-num-batched-tokens", 48) as server:
        assert [bits(server.complete(**body)) for body in bodies] == together(server, bodies)
        assert np.abs(reference.served_scores(server, PROMPT) - reference.scores(decoded, PROMPT)).mean() < 0.15


def test_nvfp4_is_multiplied_by_the_scale_of_its_tensor(tmp_path):
    path, decoded = tiny_gguf("NVFP4")
    name = "blk.1.ffn_down"
    blocks = read_gguf(path)[2][f"{name}.weight"][0].reshape(256, -1, 36)
    blocks[..., :4] = np.where(blocks[..., :4] < 8, 2 * blocks[..., :4], blocks[..., :4] + 8)  # doubles an E4M3
    scales = {f"{name}.scale": np.float32([0.5]), f"{name}.input_scale": np.float32([7])}
    scaled = edited_gguf(
        path, tmp_path / "m.gguf", tensors={f"{name}.weight": (blocks.reshape(256, -1), Type.NVFP4), **scales}
    )
    with Server(scaled, "--dtype", "float32") as server:
        error = np.abs(reference.served_scores(server, PROMPT) - reference.scores(decoded, PROMPT)).max()
    assert error < reference.TOLERANCE


def test_a_float_file_gives_the_very_replies_of_its_source():
    path, folder = tiny_gguf("F32")
    with Server(path) as ours, Server(folder) as theirs:
        assert ours.complete(**REQUEST)["choices"] == theirs.complete(**REQUEST)["choices"]
        chats = [server.call("/v1/chat/completions", CHAT) for server in (ours, theirs)]
        assert chats[0]["choices"] == chats[1]["choices"] and chats[0]["usage"] == chats[1]["usage"]
        for end in END_TOKENS:  # the file names only the first
            reply = ours.complete(prompt="a", max_tokens=3, logit_bias={str(end): 100}, temperature=0)
            assert reply["choices"][0]["finish_reason"] == "stop"


def split(model, folder):
    edited_gguf(model, folder / "m.gguf", split_max_tensors=8, small_first_shard=True)
    parts = sorted(folder.glob("m-*.gguf"))
    assert len(parts) == 4
    return parts


@pytest.mark.sanitize
@pytest.mark.parametrize("place", ["folder", "first part", "last part", "folder of parts", "blob", "capitals"])
def test_the_model_is_the_same_wherever_it_is(model, usual_bits, tmp_path, place):
    if "part" in place:
        parts = split(model, tmp_path)
        location = {"first part": parts[0], "last part": parts[-1]}.get(place, tmp_path)
    else:
        file = shutil.copy(model, tmp_path / {"blob": "sha256-1234", "capitals": "M.GGUF"}.get(place, "m.gguf"))
        (tmp_path / "mmproj-F16.gguf").write_text("not a model")
        (tmp_path / "config.json").write_text("{}")
        location = file if place == "blob" else tmp_path
    with Server(location) as server:
        assert bits(server.complete(**REQUEST)) == usual_bits


def test_files_that_do_not_make_one_model_are_refused(model, tmp_path):
    parts = split(model, tmp_path)
    shutil.copy(parts[0], tmp_path / "renamed.gguf")
    assert "holds several GGUF models" in refusal(tmp_path)
    assert "renamed.gguf is part 1 of 4, but its name says 1 of 1" in refusal(tmp_path / "renamed.gguf")
    shutil.copy(parts[1], parts[2])
    assert f"{parts[2].name} is part 2 of 4" in refusal(parts[0])
    parts[2].unlink()
    assert f"{parts[2].name}: No such file" in refusal(parts[0])


def with_nan(model, name, at):
    data, kind = read_gguf(model)[2][name]
    block = data[-1].view(np.uint8)[-gguf.GGML_QUANT_SIZES[kind][1] :]
    block[at : at + 2] = 0xFF
    return {name: (data, kind)}


@pytest.mark.sanitize
def test_a_reload_takes_a_file_and_changes_the_fingerprint(model, usual_bits, tmp_path):
    other = tiny_gguf("Q4_0", seed=1)[0]
    broken = edited_gguf(other, tmp_path / "nan.gguf", tensors=with_nan(other, "blk.1.ffn_up.weight", 0))
    with Server(other) as server:
        other_bits = bits(server.complete(**REQUEST))
    assert other_bits[0] != usual_bits[0] and other_bits[2] != usual_bits[2]
    with Server(model, "--enable-weight-reload") as server:
        assert "NaN" in server.call("/update_weights", {"weight_dir": str(broken)}, 400)["error"]["message"]
        assert bits(server.complete(**REQUEST)) == usual_bits
        server.call("/update_weights", {"weight_dir": str(other)})
        assert bits(server.complete(**REQUEST)) == other_bits


def test_one_code_changes_the_fingerprint(model, usual_bits, tmp_path):
    name = next(name for name, (_, kind) in read_gguf(model)[2].items() if kind == Type.Q4_0)
    data, kind = read_gguf(model)[2][name]
    data[-1, -1] ^= 1
    with Server(edited_gguf(model, tmp_path / "m.gguf", tensors={name: (data, kind)})) as server:
        assert server.complete(**REQUEST)["system_fingerprint"] != usual_bits[0]


SCALE_PLACES = [("Q4_0", 0), ("Q4_1", 2), ("Q4_K", 2), ("Q6_K", 208), ("Q3_K", 108), ("Q2_K", 80), ("Q2_K", 82)]


@pytest.mark.parametrize(("kind", "at"), [*SCALE_PLACES, ("MXFP4", 0), ("NVFP4", 3), ("F16", 0)])
def test_a_scale_that_is_not_finite_is_refused(tmp_path, kind, at):
    model, name = tiny_gguf(kind)[0], "blk.1.attn_k.weight"
    broken = edited_gguf(model, tmp_path / "m.gguf", tensors=with_nan(model, name, at))
    assert f"tensor {name} holds a NaN or an infinity" in refusal(broken)


IQ2 = np.zeros((256, 66), np.uint8), Type.IQ2_XXS
Q8_NORM = np.zeros(272, np.uint8), Type.Q8_0
REFUSALS = {
    'general.architecture is "mamba": only these are supported: deepseek2': {"architecture": "mamba"},
    "swin_norm is true: that key is not supported for the llama": {"keys": {"llama.swin_norm": True}},
    "key prism.hadamard.version is not supported": {"keys": {"prism.hadamard.version": 1}},
    "attention.causal is false": {"keys": {"llama.attention.causal": False}},
    'rope.scaling.type is "ntk"': {"keys": {"llama.rope.scaling.type": "ntk"}},
    "only RoPE over the whole head": {"keys": {"llama.rope.dimension_count": 32}},
    "key llama.rope.freq_base must be": {"keys": {"llama.rope.freq_base": float("nan")}},
    "block_count is missing": {"keys": {"llama.block_count": ABSENT}},
    "layer_norm_rms_epsilon is missing": {"keys": {"llama.attention.layer_norm_rms_epsilon": ABSENT}},
    "tensor blk.2.attn_norm.weight is missing": {"keys": {"llama.block_count": 3}},
    "tensor blk.1.attn_k.weight has no place": {"keys": {"llama.block_count": 1}},
    "tensor blk.0.ffn_gate.weight has shape [512, 256], but the file's metadata implies [256, 256]": {
        "keys": {"llama.feed_forward_length": 256}
    },
    "tensor blk.1.ffn_down.weight is missing": {"tensors": {"blk.1.ffn_down.weight": ABSENT}},
    "tensor blk.0.attn_q.weight: its type is IQ2_XXS, and only these": {"tensors": {"blk.0.attn_q.weight": IQ2}},
    "tensor output_norm.weight is Q8_0, but it must be F32": {"tensors": {"output_norm.weight": Q8_NORM}},
    'tokenizer.ggml.pre is "falcon", which is not supported: --tokenizer': {"keys": {"tokenizer.ggml.pre": "falcon"}},
    "tokenizer.ggml.pre is missing": {"keys": {"tokenizer.ggml.pre": ABSENT}},
    'tokenizer.ggml.model is "bert"': {"keys": {"tokenizer.ggml.model": "bert"}},
    "token_type must have a number for each token": {"keys": {"tokenizer.ggml.token_type": [1, 1]}},
    'merges: "qq" is not in the vocabulary': {"keys": {"tokenizer.ggml.merges": ["q q"]}},
    "big-endian GGUF files are not supported": {"endianess": gguf.GGUFEndian.BIG},
}


@pytest.mark.sanitize
@pytest.mark.parametrize("message", REFUSALS)
def test_what_we_would_misread_is_refused_by_name(model, tmp_path, message):
    said = refusal(edited_gguf(model, tmp_path / "m.gguf", **REFUSALS[message]))
    assert message in said and "m.gguf" in said


@pytest.mark.sanitize
def test_a_cut_or_damaged_file_is_refused(model, tmp_path):
    data, path = model.read_bytes(), tmp_path / "m.gguf"
    tensor = gguf.GGUFReader(model).tensors[5]
    after_name = data.index(tensor.name.encode()) + len(tensor.name)
    n_tokens_at = data.index(b"tokenizer.ggml.tokens") + len("tokenizer.ggml.tokens") + 8

    def with_number(at, number):
        return data[:at] + struct.pack("<Q", number) + data[at + 8 :]

    cases = {
        f"tensor {tensor.name} ends at byte": data[: tensor.data_offset + tensor.n_bytes - 1],
        "key tokenizer.ggml.tokens: the file ends inside its header": with_number(n_tokens_at, 1 << 60),
        "the file ends inside its header": data[:after_name],
        f"tensor {tensor.name} is at offset 0": with_number(after_name + 8 + 8 * len(tensor.shape), 0),
        f"tensor {tensor.name}: its shape is empty, or too large": with_number(after_name + 4, 1 << 62),
        "tensors, and may have at most": with_number(8, 1 << 40),
        "it has version 1 of GGUF": b"GGUF\1" + data[5:],
        "it does not start as a GGUF file does": b"<!DOCTYPE html>",
        "is empty": b"",
        "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    }
    for message, contents in cases.items():
        path.write_bytes(contents)
        assert message in refusal(path)


def test_a_long_header_and_notes_of_any_kind_change_nothing(model, usual_bits, tmp_path):
    notes = {"general.description": "x" * (5 << 20), "someone.quantize_version": "2", "llama.expert_count": 0}
    with Server(edited_gguf(model, tmp_path / "m.gguf", notes)) as server:
        assert bits(server.complete(**REQUEST)) == usual_bits


@pytest.mark.sanitize
@pytest.mark.parametrize("form", ["folder", "file alone"])
def test_a_tokenizer_can_be_supplied(model, tmp_path, form):
    """The file alone has no template, so the model's is used."""
    unknown = edited_gguf(model, tmp_path / "m.gguf", {"tokenizer.ggml.pre": "falcon"})
    folder = tiny_gguf(*MIXED)[1]
    location = folder if form == "folder" else shutil.copy(folder / "tokenizer.json", tmp_path / "mine.json")
    with Server(model) as own, Server(unknown, "--tokenizer", location) as supplied:
        chats = [server.call("/v1/chat/completions", CHAT) for server in (own, supplied)]
    assert chats[0]["choices"] == chats[1]["choices"]


def test_the_supplied_tokenizer_is_the_one_in_use(model, tmp_path):
    contents = json.loads((tiny_gguf(*MIXED)[1] / "tokenizer.json").read_text())
    contents["model"]["merges"] = []
    (tmp_path / "tokenizer.json").write_text(json.dumps(contents))
    with Server(model, "--tokenizer", tmp_path) as server:
        assert server.complete(**REQUEST)["usage"]["prompt_tokens"] == len(REQUEST["prompt"])


def test_sampling_defaults_come_from_the_metadata_when_asked(model, tmp_path):
    path = edited_gguf(model, tmp_path / "m.gguf", {"general.sampling.top_k": 2, "general.sampling.temp": 1.5})
    with Server(path, "--generation-config", "model") as tuned, Server(path) as neutral:
        choices = tuned.complete(**REQUEST)["choices"]
        assert choices == neutral.complete(**REQUEST, top_k=2, temperature=1.5)["choices"]
        assert choices != neutral.complete(**REQUEST)["choices"]
