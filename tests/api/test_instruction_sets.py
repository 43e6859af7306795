"""With default flags, every CPU gives one fingerprint and the same bits. Each is held to plain C on this machine."""

import functools
import os
import random
import shlex
from pathlib import Path

import pytest
from support import server as harness
from support.checkpoints import tiny_checkpoint
from support.gguf_files import tiny_gguf
from support.mixed_requests import FEATURES, bits, request_with, tokens
from support.server import Server

MODELS = {
    "dense": lambda: tiny_checkpoint("qwen3", dtype="bfloat16"),
    "experts": lambda: tiny_checkpoint("qwen3_moe", dtype="bfloat16"),
    "hybrid": lambda: tiny_checkpoint("nemotron_h", dtype="bfloat16"),
    "4-bit": lambda: tiny_gguf("Q4_K", "Q4_0")[0],
}
CPU_FLAGS = {"avx2": "avx2", "avx512": "avx512vl", "avx512vnni": "avx512_vnni", "avx512bf16": "avx512_bf16"}
ARM_CPUS = {"neon": "cortex-a72", "neondot": "neoverse-n1"}
# scripts/test-arm --full sets these: the program for Arm, and the command that emulates it.
ARM_PROGRAM, ARM_EMULATOR = os.environ.get("TOMBOLA_TEST_ARM_PROGRAM"), os.environ.get("TOMBOLA_TEST_ARM_EMULATOR")


def replies(kind, instruction_set, *flags):
    generator = random.Random(1)
    stem, features = tokens(generator, 80), [name for name in FEATURES if name != "plugin"]
    with Server(MODELS[kind](), "--device", "cpu", *flags) as server:
        assert f"in bfloat16 (--dtype auto) on CPU ({instruction_set}," in server.log
        return [bits(server.complete(**request_with(generator, stem, [name]) | {"logprobs": 2})) for name in features]


@functools.cache
def in_plain_c(kind):
    return replies(kind, "c", "--instruction-set", "c")


@pytest.mark.parametrize("instruction_set", CPU_FLAGS)
@pytest.mark.parametrize("kind", MODELS)
def test_on_x86(kind, instruction_set):
    if CPU_FLAGS[instruction_set] not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this CPU cannot run {instruction_set}")
    assert replies(kind, instruction_set, "--instruction-set", instruction_set) == in_plain_c(kind)


@pytest.mark.skipif(not ARM_PROGRAM, reason="the server is NOT tested on Arm here: scripts/test-arm --full does that")
@pytest.mark.parametrize("instruction_set", ARM_CPUS)
@pytest.mark.parametrize("kind", MODELS)
def test_on_arm(kind, instruction_set, tmp_path, monkeypatch):
    expected, wrapper = in_plain_c(kind), tmp_path / "tombola"
    emulated = f"{ARM_EMULATOR} -cpu {ARM_CPUS[instruction_set]} {shlex.quote(ARM_PROGRAM)}"
    wrapper.write_text(f'#!/bin/sh\nexec {emulated} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setattr(harness, "PROGRAM", wrapper)
    assert replies(kind, instruction_set) == expected
