"""Quantized copies of a checkpoint, each beside a float32 twin that holds what its codes decode to.

An encoder has a `config` and is called with a tensor's name and values. It returns the tensors to store, by name, and
the values that they stand for, or None to leave the tensor as it is."""

import json
import re
import shutil
import zlib
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import cached_folder
from support.model_files import edit_json

NOT_LINEAR = r".*(embed|wte|wpe|lm_head|conv1d|conv\.conv)"


def quantized(source, encoder):
    """The folders of the quantized checkpoint and of its twin."""

    def write(folder):
        stored, decoded = {}, load_file(source / "model.safetensors")
        for name, weight in decoded.items():
            encoded = encoder(name, weight.float()) if weight.dim() > 1 else None
            tensors, decoded[name] = encoded or ({name: weight}, weight)
            stored |= tensors
        assert stored.keys() != decoded.keys()
        for part, tensors in ("stored", stored), ("decoded", {name: value.float() for name, value in decoded.items()}):
            shutil.copytree(source, folder / part, ignore=shutil.ignore_patterns("*.safetensors"))
            write_tensors(folder / part, tensors)
        edit_json(folder / "stored/config.json", quantization_config=encoder.config)

    key = [source.name, repr(encoder), Path(__file__).read_text(), version("compressed-tensors")]
    folder = cached_folder("quantized", key, write)
    return folder / "stored", folder / "decoded"


def write_tensors(folder, tensors):
    save_file(
        {name: value.contiguous().clone() for name, value in tensors.items()},
        folder / "model.safetensors",
        {"format": "pt"},
    )


def is_linear(name, weight):
    return weight.dim() == 2 and name.endswith(".weight") and not re.match(NOT_LINEAR, name)


def generator_for(name):
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))


def ranges(weight, n_rows, n_columns):
    """The least and greatest of each block, and 0. The last blocks may be ragged."""
    padded = torch.nn.functional.pad(weight, (0, -weight.shape[-1] % n_columns, 0, -weight.shape[-2] % n_rows))
    blocks = padded.unflatten(-1, (-1, n_columns)).unflatten(-3, (-1, n_rows))
    return blocks.amin((-3, -1)).clamp(max=0), blocks.amax((-3, -1)).clamp(min=0)


@dataclass
class CompressedTensors:
    """The package matches the targets, and compresses and decompresses. It has dropped `weight_g_idx`, so `reorders`
    shuffles the inputs around it, as its older releases did."""

    groups: dict  # a target, and the name of a preset or the arguments of the weights
    ignore: tuple = ("lm_head", r"re:.*embed")
    format: str | None = None
    scale_type: torch.dtype = torch.bfloat16
    reorders: bool = False

    def schemes(self):
        from compressed_tensors.compressors.format import infer_module_format
        from compressed_tensors.quantization import QuantizationScheme, preset_name_to_scheme

        for target, weights in self.groups.items():
            if isinstance(weights, str):
                scheme = preset_name_to_scheme(weights, [target])
            else:
                scheme = QuantizationScheme(targets=[target], weights=weights)
            scheme.format = self.format or infer_module_format(torch.nn.Linear, scheme).value
            yield scheme

    @property
    def config(self):
        from compressed_tensors.quantization import QuantizationConfig

        groups = {f"group_{i}": scheme for i, scheme in enumerate(self.schemes())}
        formats = {scheme.format for scheme in groups.values()}
        config = QuantizationConfig(
            config_groups=groups,
            ignore=list(self.ignore),
            format=formats.pop() if len(formats) == 1 else "mixed-precision",
            quantization_status="compressed",
        )
        config = json.loads(json.dumps(config.model_dump()))
        for group in config["config_groups"].values() if self.reorders else ():
            group["weights"]["actorder"] = "group"
        return config

    def __call__(self, name, weight):
        from compressed_tensors.utils.match import match_name

        module = name.removesuffix(".weight")
        if module == name or weight.dim() != 2 or any(match_name(module, target) for target in self.ignore):
            return None
        for scheme in self.schemes():
            if match_name(module, scheme.targets[0]) or scheme.targets == ["Linear"]:
                n_inputs = weight.shape[1]
                order = torch.randperm(n_inputs, generator=generator_for(name))
                tensors, decoded = (
                    self.reordered(scheme, weight, order) if self.reorders else self.coded(scheme, weight)
                )
                return {f"{module}.{key}": value for key, value in tensors.items()}, decoded
        return None

    def calibrated(self, scheme, weight):
        from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

        args = scheme.weights
        block = args.block_structure or (len(weight) if args.strategy == "tensor" else 1, args.group_size)
        least, most = ranges(weight, block[0], block[1] or weight.shape[1])
        state = {"weight": weight}
        if args.strategy == "tensor_group":
            state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
        scale, zero = calculate_qparams(least, most, args, state.get("weight_global_scale"))
        if args.strategy == "tensor":
            scale, zero = scale.reshape(1), zero.reshape(1)
        return state | {"weight_scale": scale.to(self.scale_type), "weight_zero_point": zero}

    def coded(self, scheme, weight):
        from compressed_tensors.compressors import BaseCompressor
        from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
        from compressed_tensors.quantization import dequantize

        compressor = BaseCompressor.get_value_from_registry(scheme.format)
        tensors = compressor.compress(self.calibrated(scheme, weight), scheme)
        scale = tensors["weight_scale"]
        if scheme.format == "nvfp4-pack-quantized":  # whose `decompress` rounds to bfloat16
            levels = unpack_fp4_from_uint8(tensors["weight_packed"], *weight.shape, torch.float32)
            divisor = tensors["weight_global_scale"]
            return tensors, dequantize(levels, scale.float(), args=scheme.weights, global_scale=divisor)
        wide = {"weight_scale": scale.float()} if scale.is_floating_point() else {}
        return tensors, compressor.decompress(tensors | wide, scheme)["weight"]

    def reordered(self, scheme, weight, order):
        from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32

        tensors, decoded = self.coded(scheme, weight[:, order])
        bits, place = scheme.weights.num_bits, order.argsort()
        codes = unpack_from_int32(tensors["weight_packed"], bits, weight.shape)
        tensors["weight_packed"] = pack_to_int32(codes[:, place], bits)
        tensors["weight_g_idx"] = (place // scheme.weights.group_size).int()
        return tensors, decoded[:, place]


def words(fields, bits):
    """Each row as a stream of bits, lowest first, in int32."""
    stream = (fields.numpy().astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1).reshape(
        len(fields), -1
    )
    stream = np.pad(stream, ((0, 0), (0, -stream.shape[1] % 32)))
    return torch.from_numpy(np.packbits(stream, axis=1, bitorder="little").copy().view(np.int32))


@dataclass
class Gptq:
    """Written here, for the tools are heavy. The full tests hold it and `Awq` to auto-round's own decoders."""

    bits: int = 4
    group_size: int = 32
    sym: bool = False
    desc_act: bool = False
    checkpoint_format: str = "gptq"
    dynamic: dict = field(default_factory=dict)
    lm_head: bool = False

    @property
    def config(self):
        return {"quant_method": "gptq", "damp_percent": 0.1, "true_sequential": True, **vars(self)}

    def __call__(self, name, weight):
        rule = next((pattern for pattern in self.dynamic if re.match(pattern[2:], name)), "")
        if rule.startswith("-") or not (is_linear(name, weight) or (self.lm_head and "lm_head" in name)):
            return None
        settings = vars(self) | self.dynamic.get(rule, {})
        is_conv1d = ".c_" in name
        weight = weight.T if is_conv1d else weight
        bits, n_inputs = settings["bits"], weight.shape[1]
        size = settings["group_size"] if settings["group_size"] > 0 else n_inputs
        # The order comes from the inputs' statistics, so matrices that read the same input share it.
        generator = generator_for(re.sub(r"\b[qkv]_proj", "qkv", re.sub(r"\b(gate|up)_proj", "gate_up", name)))
        order = torch.randperm(n_inputs, generator=generator) if self.desc_act else torch.arange(n_inputs)
        group = order.argsort() // size

        least, most = ranges(weight[:, order], 1, size)
        if self.sym:
            least, most = torch.minimum(least, -most), torch.maximum(-least, most)
        scales = ((most - least) / (2**bits - 1)).half()
        zeros = torch.full_like(least, 2 ** (bits - 1)) if self.sym else (-least / scales).round().clamp(1, 2**bits - 1)
        codes = (weight / scales[:, group] + zeros[:, group]).round().clamp(0, 2**bits - 1)
        decoded = (codes - zeros[:, group]) * scales[:, group].float()
        tensors = self.packed(codes, zeros, group, bits) | {"scales": scales.T}
        stem = name.removesuffix("weight")
        return {stem + key: value for key, value in tensors.items()}, decoded.T if is_conv1d else decoded

    def packed(self, codes, zeros, group, bits):
        stored_zeros = zeros - int(self.checkpoint_format == "gptq")
        return {"qweight": words(codes, bits).T, "qzeros": words(stored_zeros.T, bits), "g_idx": group.int()}


@dataclass
class Awq(Gptq):
    @property
    def config(self):
        return {"quant_method": "awq", "bits": 4, "group_size": self.group_size, "version": "GEMM", "zero_point": True}

    def packed(self, codes, zeros, group, bits):
        def shuffled(fields):
            padded = torch.nn.functional.pad(fields.T, (0, -len(fields) % 8))
            return words(padded.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4)

        return {"qweight": shuffled(codes), "qzeros": shuffled(zeros)}


@dataclass
class Fp8:
    """By PyTorch's float8 types. Stacked experts are quantized too."""

    block: tuple | str  # or "tensor" or "channel"
    scale_ending: str = "_scale_inv"
    scale_type: torch.dtype = torch.float32

    @property
    def config(self):
        blocks = {"weight_block_size": self.block} if isinstance(self.block, tuple) else {}
        return {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "static", **blocks}

    def __call__(self, name, weight):
        if not is_linear(name, weight) and (weight.dim() != 3 or "conv" in name):
            return None
        n_outputs, n_inputs = weight.shape[-2:]
        rows, columns = {"tensor": (n_outputs, n_inputs), "channel": (1, n_inputs)}.get(self.block, self.block)
        scales = ranges(weight.abs(), rows, columns)[1] / 448
        scales = (scales.log2().ceil().exp2() if self.scale_type.itemsize == 1 else scales).to(self.scale_type)
        each = scales.float().repeat_interleave(rows, -2).repeat_interleave(columns, -1)[..., :n_outputs, :n_inputs]
        codes = (weight / each).clamp(-448, 448).to(torch.float8_e4m3fn)
        tensors = {name: codes, name + self.scale_ending: scales.squeeze() if self.block == "tensor" else scales}
        if name.endswith(".weight"):
            tensors[name.removesuffix("weight") + "input_scale"] = torch.tensor(1e-3)
        return tensors, codes.float() * each


@dataclass
class Mxfp4:
    """Random codes for gpt-oss's experts, which transformers decodes. Its encoder needs a GPU."""

    @property
    def config(self):
        return {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "lm_head"]}

    def __call__(self, name, weight):
        from transformers.integrations.mxfp4 import convert_moe_packed_tensors

        if weight.dim() != 3:
            return None
        n_experts, n_inputs, n_outputs = weight.shape
        draw = {"dtype": torch.uint8, "generator": generator_for(name)}
        blocks = torch.randint(256, (n_experts, n_outputs, n_inputs // 32, 16), **draw)
        scales = torch.randint(121, 124, blocks.shape[:-1], **draw)
        decoded = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        return {name + "_blocks": blocks, name + "_scales": scales}, decoded
