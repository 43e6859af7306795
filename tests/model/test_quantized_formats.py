"""Quantized safetensors match transformers on the weights that they decode to, and keep their bits under load."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import reference
from support.checkpoints import N_TOKENS, TINY, tiny_checkpoint
from support.mixed_requests import bits, feature_mix, server_for_mix, together
from support.quantized_files import Awq, CompressedTensors, Fp8, Gptq, Mxfp4, quantized, write_tensors
from support.server import Server

PROMPT = np.random.default_rng(1).integers(N_TOKENS, size=70).tolist()
# Groups of 128 divide its widths, which is what the kernels are for. The tiny models have the widths that they are not.
WIDE = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 4, "head_dim": 32, "num_hidden_layers": 1}
# auto-round's layer mistakes `g_idx` where there are more outputs than inputs.
SQUARE = WIDE | {"intermediate_size": 256, "num_attention_heads": 8}
ASYMMETRIC = {"num_bits": 4, "group_size": 32, "symmetric": False}
MIXED = {
    r"re:.*q_proj": "W4A16",
    r"re:.*k_proj": "W4A16_ASYM",
    r"re:.*gate_proj": "FP8_DYNAMIC",
    "model.layers.0.mlp.up_proj": "NVFP4A16",
    "Linear": "W8A8",
}

DENSE = {
    "int8 by channel": CompressedTensors({"Linear": "W8A8"}),
    "int8 packed": CompressedTensors({"Linear": "W8A16"}, scale_type=torch.float16),
    "int8 with one zero point": CompressedTensors({"Linear": {"symmetric": False}}, format="int-quantized"),
    "int4": CompressedTensors({"Linear": "W4A16"}),
    "int4 with zero points": CompressedTensors({"Linear": ASYMMETRIC}, scale_type=torch.float32),
    "int4 in bytes": CompressedTensors({"Linear": ASYMMETRIC}, format="int-quantized"),
    "int4 in activation order": CompressedTensors({"Linear": ASYMMETRIC}, reorders=True),
    "int4 embedding and head": CompressedTensors({"Linear": "W4A16"}, ignore=()),
    "int5": CompressedTensors({"Linear": ASYMMETRIC | {"num_bits": 5}}),
    "FP8 by tensor": CompressedTensors({"Linear": "FP8"}),
    "FP8 by block": CompressedTensors({"Linear": "FP8_BLOCK"}),
    "NVFP4": CompressedTensors({"Linear": "NVFP4"}),
    "MXFP4": CompressedTensors({"Linear": "MXFP4A16"}),
    "MXFP8": CompressedTensors({"Linear": "MXFP8A16"}),
    "mixed targets": CompressedTensors(MIXED, ignore=("lm_head", "re:.*embed", "re:.*v_proj$")),
    "gptq": Gptq(group_size=128, sym=True),
    "gptq with zero points": Gptq(lm_head=True),
    "gptq_v2": Gptq(checkpoint_format="gptq_v2", group_size=-1),
    "gptq in activation order": Gptq(desc_act=True, group_size=64),
    "gptq dynamic": Gptq(
        dynamic={
            "-:.*k_proj": {},
            "+:.*up_": {"bits": 8},
            "+:.*o_": {"bits": 3},
            "+:.*down": {"bits": 2, "group_size": 64},
        }
    ),
    "awq": Awq(group_size=128),
    "fp8 by tensor": Fp8("tensor", "_scale"),
    "fp8 by channel": Fp8("channel", "_scale", torch.bfloat16),
    "fp8 by ragged block": Fp8((48, 160)),
    "fp8 with powers of two": Fp8((128, 128), scale_type=torch.float8_e8m0fnu),
}
# These take any width. compressed-tensors quantizes only nn.Linear, and transformers only that to fp8.
ANY_WIDTH = {
    "gptq": Gptq(desc_act=True),
    "awq": Awq(),
    "fp8": Fp8((16, 32)),
    "int4": CompressedTensors(
        {"Linear": {"num_bits": 4, "strategy": "channel", "symmetric": False}}, ignore=(r"re:.*embed",)
    ),
}
# Between them: fused, interleaved, transposed and stacked modules, and experts that are stored apart.
QUICK = {"gpt2 gptq", "phi3 awq", "qwen3_next fp8", "deepseek_v3 gptq", "gemma4_text int4", "granitemoe fp8"}
UNDEFINED = {"gpt2 fp8", "gpt2 int4", "gpt_oss fp8"}


def check_scores(stored, decoded):
    with Server(stored, "--dtype", "float32") as server:
        assert "config.json has keys" not in server.log
        exact = reference.served_scores(server, PROMPT)
    assert np.abs(exact - reference.scores(decoded, PROMPT)).max() < reference.TOLERANCE
    return exact


def check(stored, decoded):
    exact = check_scores(stored, decoded)
    bodies = feature_mix(random.Random(1), 4)
    with server_for_mix(stored, "--no-enable-prefix-caching", "--threads", 2) as server:
        assert 0 < np.median(np.abs(reference.served_scores(server, PROMPT) - exact)) < 0.2
        assert together(server, bodies) == [bits(server.complete(**body)) for body in bodies]


@pytest.mark.parametrize("name", DENSE)
def test_each_format(name):
    check(*quantized(tiny_checkpoint("llama", **WIDE), DENSE[name]))


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=[pytest.mark.sanitize if case in QUICK else pytest.mark.full])
        for case in (f"{family} {name}" for family in TINY for name in ANY_WIDTH)
        if case not in UNDEFINED
    ],
)
def test_each_family(case):
    family, name = case.split()
    check(*quantized(tiny_checkpoint(family), ANY_WIDTH[name]))


def test_the_experts_of_gpt_oss_in_mxfp4():
    check(*quantized(tiny_checkpoint("gpt_oss", hidden_size=96, intermediate_size=64), Mxfp4()))


@pytest.mark.parametrize(
    "encoder",
    [
        Fp8("tensor"),
        CompressedTensors({"Linear": "NVFP4A16"}, ignore=("re:.*embed", r"re:.*\.gate$")),
        Gptq(dynamic={r"+:.*experts\.1\.": {"bits": 8}, r"-:.*experts\.2\.up": {}}),
    ],
    ids=["stacked", "NVFP4", "unlike"],
)
def test_each_expert_has_its_own_scales(encoder):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "moe_intermediate_size": 32}
    check(*quantized(tiny_checkpoint("qwen3_moe", original_format=not isinstance(encoder, Fp8), **sizes), encoder))


def test_a_zero_point_that_borrowed_from_its_neighbour(tmp_path):
    """GPTQModel makes the first format by subtracting from whole words."""
    second = shutil.copytree(quantized(tiny_checkpoint("llama"), Gptq(checkpoint_format="gptq_v2"))[0], tmp_path / "2")
    first = shutil.copytree(quantized(tiny_checkpoint("llama"), Gptq())[0], tmp_path / "1")
    tensors, scores = load_file(second / "model.safetensors"), []
    zeros = {name: value & ~0x0F00 for name, value in tensors.items() if name.endswith("qzeros")}
    for folder, ones in (second, 0), (first, 0x11111111):
        write_tensors(folder, tensors | {name: value - ones for name, value in zeros.items()})
        with Server(folder, "--dtype", "float32") as server:
            scores.append(reference.served_scores(server, PROMPT).tolist())
    assert scores[0] == scores[1]


@pytest.mark.slow
def test_a_model_that_compressed_tensors_saves_and_transformers_loads(tmp_path):
    import transformers
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    source = tiny_checkpoint("llama", **WIDE)
    encoder = CompressedTensors({r"re:.*mlp\.": "W4A16_ASYM", "Linear": "W8A16"}, scale_type=torch.float32)
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    groups = {f"group_{i}": scheme for i, scheme in enumerate(encoder.schemes())}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head", "re:.*k_proj"]))
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            for name, value in encoder.calibrated(module.quantization_scheme, module.weight.data).items():
                getattr(module, name).data = value
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    folder = shutil.copytree(source, tmp_path / "model")
    model.save_pretrained(folder)
    compressor.update_config(folder)
    assert sum("weight_packed" in name for name in load_file(folder / "model.safetensors")) == 6
    check(folder, folder)


def decoded_by_auto_round(stored, source, folder, config):
    """The twin of a GPTQ or AWQ checkpoint, from that tool's own layers."""
    from auto_round.export.export_to_awq.utils import dequantize_gemm
    from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

    tensors, weights = load_file(stored / "model.safetensors"), load_file(source / "model.safetensors")
    for name, weight in weights.items():
        stem = name.removesuffix("weight")
        own = {key: tensors[stem + key] for key in ("qweight", "qzeros", "scales", "g_idx") if stem + key in tensors}
        if not own:
            weights[name] = tensors[name].float()
            continue
        own["scales"] = own["scales"].float()
        if config["quant_method"] == "awq":
            weights[name] = dequantize_gemm(**own, bits=4, group_size=config["group_size"]).T
            continue
        layer = QuantLinear(config["bits"], config["group_size"], *weight.shape[::-1], False, g_idx="g_idx" in own)
        layer.load_state_dict(own, assign=True)
        weights[name] = layer(torch.eye(weight.shape[1])).T
    write_tensors(shutil.copytree(source, folder), weights)
    return folder


@pytest.mark.full
@pytest.mark.parametrize(
    ("export", "settings"),
    [
        ("auto_gptq", {"sym": True, "group_size": 128}),
        ("auto_gptq", {"sym": False, "group_size": 32}),
        ("auto_gptq", {"sym": False, "group_size": 64, "bits": 3}),
        ("auto_gptq", {"sym": True, "group_size": 64, "bits": 8}),
        ("auto_awq", {"sym": False, "group_size": 128}),
        ("auto_awq", {"sym": True, "group_size": 32}),
    ],
)
def test_what_auto_round_exports(tmp_path, export, settings):
    from auto_round import AutoRound

    source = tiny_checkpoint("llama", **SQUARE)
    rounder = AutoRound(str(source), iters=0, disable_opt_rtn=True, device_map="cpu", **settings)
    rounder.quantize_and_save(str(tmp_path / "out"), format=export)
    (path,) = (tmp_path / "out").rglob("config.json")
    config = json.loads(path.read_text())["quantization_config"]
    assert config["quant_method"] == export.removeprefix("auto_")
    check(path.parent, decoded_by_auto_round(path.parent, source, tmp_path / "decoded", config))


@pytest.mark.full
@pytest.mark.parametrize("encoder", [Gptq(desc_act=True), Gptq(bits=3), Gptq(bits=2), Awq()], ids=repr)
def test_auto_round_decodes_the_files_of_these_tests(tmp_path, encoder):
    stored, decoded = quantized(tiny_checkpoint("llama", **SQUARE), encoder)
    theirs = decoded_by_auto_round(stored, decoded, tmp_path / "decoded", encoder.config)
    expected = load_file(decoded / "model.safetensors")
    assert all(torch.equal(value, expected[name]) for name, value in load_file(theirs / "model.safetensors").items())
