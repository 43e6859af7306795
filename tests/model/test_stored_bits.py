"""The logits' very bits, against stored hashes, so that no refactoring changes them unseen.

A change of arithmetic that is meant must change the fingerprint too. Then put the hashes that the failures print into
stored_bits.json. Accuracy is the business of test_tiny_parity.py."""

import functools
import hashlib
import json
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from support.checkpoints import N_TOKENS, TINY, cached_folder, distribution, tiny_checkpoint
from support.family_cases import SAMPLE
from support.server import BUILD

STORED = json.loads(Path(__file__).with_name("stored_bits.json").read_text())
CPU, EMULATOR = BUILD / "tests/kernels/forward/write_logits", BUILD / "tests/cuda/write_logits"
# Long enough for a second split of keys.
TOKENS = (np.arange(300, dtype=np.int32) ** 2 + 7) % N_TOKENS

MODELS = {family: (family, {}) for family in TINY} | {
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "gpt2 in float16, scaled by layer": ("gpt2", {"dtype": "float16", "scale_attn_by_inverse_layer_idx": True}),
    "qwen2 in bfloat16": ("qwen2", {"dtype": "bfloat16"}),
}
# Other tests hold every instruction set to plain C.
MODES = {
    "float32": (CPU, "float32", "none"),
    "bfloat16": (CPU, "bfloat16", "none"),
    "int8, float32 cache": (CPU, "float32", "int8"),
    "int8, bfloat16 cache": (CPU, "bfloat16", "int8"),
    "emulated CUDA, float32": (EMULATOR, "float32", "none"),
    "emulated CUDA, int8, float32 cache": (EMULATOR, "float32", "int8"),
    "emulated CUDA, bfloat16": (EMULATOR, "bfloat16", "none"),
}
# CUDA has no hashes of its own where it promises the bits of the CPU.
SHARED = {"emulated CUDA, float32": "float32", "emulated CUDA, int8, float32 cache": "int8, float32 cache"}


@functools.cache
def portable_checkpoint(model):
    """A tiny checkpoint with weights that are the same on every machine, as torch's normal ones need not be."""
    family, overrides = MODELS[model]
    original = tiny_checkpoint(family, **overrides)

    def write(folder):
        import torch
        from safetensors.torch import load_file, save_file

        tensors = load_file(original / "model.safetensors")
        for name, tensor in tensors.items():
            mean, spread = distribution(name, tensor.shape, family)
            integers = np.random.PCG64(zlib.crc32(name.encode())).random_raw(tensor.numel()) >> 40
            values = (mean + 3.5 * spread * (integers / 2**24 - 0.5)).astype(np.float32)
            tensor.copy_(torch.from_numpy(values).view(tensor.shape))
        save_file(tensors, folder / "model.safetensors")
        (folder / "config.json").write_bytes((original / "config.json").read_bytes())

    return cached_folder(f"portable-{family}", [original.name, Path(__file__).read_text()], write)


def skip_unless_it_runs_here(program):
    if program == EMULATOR and not (BUILD / "tests/cuda/tombola-cuda.so").exists():
        pytest.skip("the CUDA back end's bits are NOT tested: this build has no emulator")


CASES = [
    (model, mode)
    for model, (family, _) in MODELS.items()
    for mode in MODES
    if family in SAMPLE or "CUDA" not in mode or mode == "emulated CUDA, float32"
]


@pytest.mark.parametrize(("model", "mode"), CASES)
def test_the_logits_have_their_stored_bits(model, mode):
    program, *arguments = MODES[mode]
    skip_unless_it_runs_here(program)
    command = [program, portable_checkpoint(model), *arguments]
    logits = subprocess.run(command, input=TOKENS.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    assert 1 < np.frombuffer(logits, np.float32).std() < 10
    digest = hashlib.sha256(logits).hexdigest()[:16]
    assert digest == STORED.get(model, {}).get(SHARED.get(mode, mode)), f"{model} | {mode} | {digest}"
