"""The ways that quantized safetensors differ or break, and what a user then sees."""

import json

import pytest
import torch
from safetensors.torch import load_file
from support.checkpoints import tiny_checkpoint
from support.mixed_requests import bits
from support.model_files import copy_of
from support.quantized_files import Awq, CompressedTensors, Fp8, Gptq, Mxfp4, quantized, write_tensors
from support.server import Server, refusal

pytestmark = pytest.mark.sanitize

REQUEST = {"prompt": list(range(40)), "max_tokens": 4, "seed": 1, "logprobs": 1, "echo": True}
UP = "model.layers.1.mlp.up_proj."
EXPERTS = "model.layers.1.mlp.experts.down_proj_"
INT4 = {"num_bits": 4, "group_size": 16}
ENCODERS = {
    "gptq": Gptq(desc_act=True),
    "awq": Awq(),
    "fp8": Fp8((16, 32)),
    "int4": CompressedTensors({"Linear": INT4}),
    "zeros": CompressedTensors({"Linear": INT4 | {"symmetric": False}}, reorders=True),
    "bytes": CompressedTensors({"Linear": INT4}, format="int-quantized"),
    "nvfp4": CompressedTensors({"Linear": "NVFP4A16"}),
    "mxfp4": Mxfp4(),
}


def source(family="llama"):
    return tiny_checkpoint(family, hidden_size=96, intermediate_size=64)


def stored(kind):
    return quantized(source("gpt_oss" if kind == "mxfp4" else "llama"), ENCODERS[kind])[0]


def edited(kind, folder, edits):
    """Each edit is a function of the tensor, which may be absent, or None to remove it."""
    tensors = load_file(stored(kind) / "model.safetensors")
    for name, edit in edits.items():
        old = tensors.pop(name, None)
        tensors |= {name: edit(old)} if edit else {}
    write_tensors(copy_of(stored(kind), folder), tensors)
    return folder


def last_set_to(value, *, as_byte=False):
    def edit(tensor):
        tensor = tensor.clone()
        (tensor.view(torch.uint8) if as_byte else tensor).view(-1)[-1] = value
        return tensor

    return edit


@pytest.mark.parametrize(
    ("kind", "name", "edit", "reason"),
    [
        ("gptq", UP + "g_idx", last_set_to(3), "puts input 95 in group 3, but there are 3 groups"),
        ("gptq", UP + "g_idx", last_set_to(-1), "puts input 95 in group -1"),
        ("gptq", UP + "g_idx", None, "is missing"),
        ("gptq", UP + "g_idx", lambda old: old.long(), "is I64"),
        ("gptq", UP + "scales", last_set_to(torch.nan), "holds a NaN"),
        ("gptq", UP + "scales", lambda old: old[:2], "has shape [2, 64], but config.json implies [3, 64]"),
        ("gptq", UP + "qzeros", None, "is missing"),
        ("gptq", UP + "qweight", lambda old: old.T, "has shape [64, 12]"),
        ("gptq", UP + "bias", lambda _: last_set_to(1)(torch.zeros(64)), "has no place"),
        ("awq", UP + "scales", None, "is missing"),
        ("awq", UP + "qzeros", lambda old: old[:, 1:], "has shape"),
        ("fp8", UP + "weight", last_set_to(0xFF, as_byte=True), "holds a NaN"),
        ("fp8", UP + "weight", lambda old: old.float().to(torch.float8_e5m2), "is F8_E5M2"),
        ("fp8", UP + "weight_scale_inv", None, "is missing"),
        ("fp8", UP + "weight_scale_inv", last_set_to(torch.inf), "holds a NaN or an infinity"),
        ("fp8", UP + "weight_scale_inv", lambda old: old.T, "has shape [3, 4]"),
        ("fp8", UP + "weight_scale_inv", lambda old: old.int(), "is I32"),
        ("int4", UP + "weight_zero_point", lambda _: torch.ones(64, 6, dtype=torch.int8), "has no place"),
        ("zeros", UP + "weight_zero_point", None, "is missing"),
        ("zeros", UP + "weight_g_idx", None, "is missing"),
        ("bytes", UP + "weight", last_set_to(8), "holds a number of more than 4 bits"),
        ("nvfp4", UP + "weight_scale", last_set_to(0x7F, as_byte=True), "holds a NaN"),
        ("nvfp4", UP + "weight_global_scale", last_set_to(0), "holds 0"),
        ("nvfp4", UP + "weight_global_scale", None, "is missing"),
        ("mxfp4", EXPERTS + "scales", last_set_to(255), "holds a NaN"),
        ("mxfp4", EXPERTS + "blocks", lambda old: old[1:], "has shape [5, 96, 2, 16]"),
    ],
)
def test_a_broken_tensor_is_refused_by_name(tmp_path, kind, name, edit, reason):
    assert f"tensor {name} {reason}" in refusal(edited(kind, tmp_path / "model", {name: edit}))


def with_settings(kind, folder, changes):
    settings = json.loads((stored(kind) / "config.json").read_text())["quantization_config"]
    return copy_of(stored(kind), folder, quantization_config=settings | changes)


def groups(*weights):
    return {"config_groups": {str(i): {"targets": ["Linear"], "weights": each} for i, each in enumerate(weights)}}


@pytest.mark.parametrize(
    ("kind", "changes", "reason"),
    [
        ("gptq", {"quant_method": "bitsandbytes"}, 'quantization_config: quant_method is "bitsandbytes": only'),
        ("gptq", {"checkpoint_format": "marlin"}, 'checkpoint_format is "marlin"'),
        ("gptq", {"is_marlin_format": True}, '"is_marlin_format" is true'),
        ("gptq", {"dynamic": {"+:.*": {"rotation\x1b": 1}}}, r'"rotation\u001B" is 1'),
        ("gptq", {"bits": 5}, "bits is 5"),
        ("gptq", {"bits": 8}, "qweight has shape"),
        ("gptq", {"group_size": 0}, "group_size is 0"),
        ("awq", {"version": "gemv"}, 'version is "gemv"'),
        ("fp8", {"fmt": "e5m2"}, 'fmt is "e5m2"'),
        ("fp8", {"weight_block_size": [16]}, "weight_block_size is [16]"),
        ("int4", {"format": "marlin-24"} | groups(INT4), 'format is "marlin-24"'),
        ("int4", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        ("int4", {"transform_config": {"config_groups": {"u": {"type": "hadamard"}}}}, '"transform_config" is'),
        ("int4", groups({"type": "codebook"}), 'type is "codebook"'),
        ("int4", groups({"strategy": "token"}), 'strategy is "token"'),
        ("int4", groups({"type": "float", "num_bits": 6}), "num_bits is 6"),
        ("int4", groups(None), "weight_packed is quantized, but quantization_config has no scheme for weights"),
        ("int4", groups(INT4, INT4 | {"group_size": 17}), "weight_packed fits two schemes"),
        ("int4", groups(*({"group_size": size} for size in range(1, 34))), "at most 32"),
    ],
)
def test_a_setting_that_we_lack_is_refused_by_name(tmp_path, kind, changes, reason):
    assert reason in refusal(with_settings(kind, tmp_path / "model", changes))


def test_fp8_that_is_stored_transposed_is_refused():
    assert "c_attn.weight is quantized, but this family" in refusal(
        quantized(tiny_checkpoint("gpt2"), Fp8("tensor"))[0]
    )


def reply_of(folder, *flags):
    with Server(folder, *flags) as server:
        return bits(server.complete(**REQUEST))


@pytest.mark.parametrize(
    ("kind", "fillers"),
    [
        ("gptq", {UP + "bias": torch.zeros(64), "model.layers.0.self_attn.k_scale": torch.tensor(9.0)}),
        ("int4", {UP + "weight_zero_point": torch.zeros(64, 6, dtype=torch.int8), UP + "input_scale": torch.ones(1)}),
    ],
)
def test_tensors_that_we_have_no_use_for_change_nothing(tmp_path, kind, fillers):
    folder = edited(kind, tmp_path / "model", {name: lambda _, value=value: value for name, value in fillers.items()})
    assert reply_of(folder) == reply_of(stored(kind))


def test_an_unused_g_idx_changes_no_choice(tmp_path):
    folder = edited("int4", tmp_path / "model", {UP + "weight_g_idx": lambda _: torch.full((96,), -1).int()})
    assert reply_of(folder)[1:] == reply_of(stored("int4"))[1:]


def test_auto_is_bfloat16_whatever_else_the_file_holds():
    assert reply_of(stored("awq")) == reply_of(stored("awq"), "--dtype", "bfloat16")


def test_quantization_leaves_stored_codes_alone():
    folder = quantized(source(), CompressedTensors({"Linear": INT4 | {"group_size": 32}}, ignore=()))[0]
    assert reply_of(folder)[1:] == reply_of(folder, "--quantization", "int8")[1:]


def test_reloads_serve_as_if_started_with_and_each_tensor_is_in_the_fingerprint(tmp_path):
    folders = [stored("gptq"), stored("nvfp4"), stored("fp8"), source()]
    folders += [edited("gptq", tmp_path / end, {UP + end: lambda old: old.roll(1)}) for end in ("qweight", "qzeros")]
    folders += [edited("gptq", tmp_path / end, {UP + end: lambda old: old.roll(1)}) for end in ("scales", "g_idx")]
    folders.append(edited("nvfp4", tmp_path / "global", {UP + "weight_global_scale": lambda old: old * 2}))
    folders.append(with_settings("gptq", tmp_path / "v2", {"checkpoint_format": "gptq_v2"}))
    broken = edited("gptq", tmp_path / "broken", {UP + "scales": last_set_to(torch.nan)})
    fingerprints = set()
    with Server(stored("awq"), "--enable-weight-reload") as server:
        for folder in folders:
            server.call("/update_weights", {"weight_dir": str(folder)})
            reply = bits(server.complete(**REQUEST))
            assert reply == reply_of(folder, "--dtype", "bfloat16")
            fingerprints.add(reply[0])
        assert "holds a NaN" in server.call("/update_weights", {"weight_dir": str(broken)}, 400)["error"]["message"]
        assert bits(server.complete(**REQUEST)) == reply
    assert len(fingerprints) == len(folders)
