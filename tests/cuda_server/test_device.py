"""Choosing the device, and a GPU that is missing, small or failing."""

import contextlib
import ctypes
import http.client
import json
import math
import re
import shutil
import socket
from pathlib import Path

import pytest
from support import server as harness
from support.api import error_of, open_request, read_reply, wait_until
from support.checkpoints import tiny_checkpoint
from support.server import Server, refusal
from support.trainers import every_report

pytestmark = pytest.mark.threaded


def gpu(**settings):
    return {"TOMBOLA_DOUBLES": ",".join(f"{name}={value}" for name, value in settings.items())}


@pytest.fixture
def no_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    pytest.skip("this machine has an NVIDIA driver")


def test_auto_takes_the_cpu_without_loading_cuda(no_driver):
    with Server(tiny_checkpoint("llama"), "--device", "auto") as server:
        assert "using the CPU: no NVIDIA driver" in server.log
        assert not re.search("tombola-cuda|cublas", Path(f"/proc/{server.process.pid}/maps").read_text())


def test_the_real_module_loads_and_misses_the_driver(no_driver):
    if not (harness.BUILD / "tombola-cuda.so").exists():
        pytest.skip("the real CUDA module is NOT tested: this build has none")
    assert refusal(tiny_checkpoint("llama"), "--device", "cuda").endswith(
        "--device cuda: no NVIDIA driver is installed"
    )


def test_a_module_that_is_damaged_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "PROGRAM", shutil.copy(harness.PROGRAM, tmp_path))
    (tmp_path / "tombola-cuda.so").write_bytes(b"not a library")
    assert f"did not load: {tmp_path}/tombola-cuda.so" in refusal(tiny_checkpoint("llama"), "--device", "cuda")


@pytest.mark.parametrize(
    ("settings", "choice"),
    [({}, "using CUDA: GPU 0"), ({"no_device": 1}, "using the CPU: the NVIDIA driver sees no GPU")],
)
def test_auto_says_what_it_took_and_why(emulated, tmp_path, settings, choice):
    (tmp_path / "libcuda.so.1").symlink_to(emulated / "tombola-cuda.so")  # any library will do as the driver's
    env = {**gpu(**settings), "LD_LIBRARY_PATH": str(tmp_path)}
    with Server(tiny_checkpoint("llama"), "--device", "auto", env=env) as server:
        assert choice in server.log


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("settings", "flags", "words"),
    [
        ({"no_driver": 1}, [], "no NVIDIA driver is installed"),
        ({"no_device": 1}, [], "sees no GPU"),
        ({}, ["--device", "cuda:3"], "there is no GPU 3"),
        ({"compute_capability": 75}, [], "too old: it has compute capability 7.5"),
        ({"memory_mib": 2}, [], "too little memory"),
        ({}, ["--gpu-memory-utilization", 0.05], "too little memory: the weights leave none for the KV cache"),
        ({}, ["--kv-cache-tokens", 1 << 20], "too little memory for the KV cache (see --kv-cache-tokens)"),
        ({}, ["--gpu-memory-utilization", 90], "must be above 0 and at most 1"),
        ({}, ["--gpu-memory-utilization", "nan"], "must be above 0 and at most 1"),
        ({"skipped_kernel": "norm_kernel"}, [], "failed its self-check: a norm"),
    ],
)
def test_a_refusal_says_why(emulated, settings, flags, words):
    assert words in refusal(tiny_checkpoint("llama"), *flags, env=gpu(**settings))


def test_the_cache_follows_the_share_of_memory(emulated):
    def cache_tokens(share):
        with Server(tiny_checkpoint("llama"), "--gpu-memory-utilization", share, env=gpu(memory_mib=64)) as server:
            return int(re.search(r"KV cache of (\d+)", server.log)[1])

    token_bytes = 2 * 2 * 2 * 16 * 4  # layers, keys and values, heads, their size, float32
    assert (cache_tokens(1) - cache_tokens(0.75)) * token_bytes == 16 << 20


@pytest.mark.parametrize("behaviour", [0, 1])
def test_a_matmul_fallback_is_logged_in_the_format_of_the_program(emulated, behaviour):
    flags = ["--dtype", "bfloat16", "--log-format", "json"]
    with Server(tiny_checkpoint("llama"), *flags, env=gpu(matmul=behaviour)) as server:
        pass
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert {line["level"] for line in lines if "own kernel" in line["message"]} == ({"warning"} if behaviour else set())


def test_float32_has_the_fingerprint_and_the_reply_of_the_cpu(emulated):
    def reply(dtype, device):
        with Server(tiny_checkpoint("qwen3_5_moe_text"), "--dtype", dtype, "--device", device) as server:
            whole = server.complete(prompt=[3, 1, 4], max_tokens=4, ignore_eos=True, seed=1, logprobs=2)
        return whole["system_fingerprint"], whole["choices"]

    assert reply("float32", "cuda") == reply("float32", "cpu")
    assert reply("bfloat16", "cuda")[0] != reply("bfloat16", "cpu")[0]


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("qwen3_moe", []),
        ("deepseek_v3", ["--kv-cache-dtype", "int8"]),
        ("gpt_oss", ["--kv-cache-dtype", "int8", "--quantization", "int4"]),
    ],
)
def test_the_trainers_reports_have_the_bits_of_the_cpu(emulated, family, flags):
    def reply(device):
        with Server(tiny_checkpoint(family), "--dtype", "float32", "--device", device, *flags) as server:
            return every_report(server, has_experts=True)

    assert reply("cuda") == reply("cpu")


@pytest.mark.sanitize
def test_steps_replay_graphs_that_were_captured_at_the_start(emulated):
    def counts(max_tokens):
        with Server(tiny_checkpoint("qwen3_moe"), "--dtype", "bfloat16", env=gpu(report=1)) as server:
            if max_tokens:
                server.complete(prompt=[1] * 40, max_tokens=max_tokens, ignore_eos=True, seed=1)
        return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", server.log)}

    none, few, many = counts(0), counts(1), counts(9)
    assert many["graph_launches"] - few["graph_launches"] == many["syncs"] - few["syncs"] > 0
    assert many["captures"] == none["captures"]
    assert many["complaints"] == many["live_objects"] == 0


@pytest.mark.sanitize
def test_a_device_error_fails_open_requests_and_the_process(emulated, tmp_path):
    endless = {"prompt": [1], "n": 64, "max_tokens": 1000, "ignore_eos": True}
    server = Server(tiny_checkpoint("llama"), "--max-num-seqs", 2, env=gpu(fault_file=tmp_path / "fault"))
    try:
        streaming = open_request(server, {**endless, "stream": True})
        streaming.recv(1, socket.MSG_PEEK)
        queued = open_request(server, endless)
        wait_until(lambda: server.metric("num_requests_waiting") > 64)
        (tmp_path / "fault").touch()

        assert "CUDA failed" in error_of(read_reply(queued), 500)["message"]
        *_, failure, done, _ = read_reply(streaming)[2].split(b"\n\n")
        assert "CUDA failed" in json.loads(failure.removeprefix(b"data: "))["error"]["message"]
        assert done == b"data: [DONE]"
        assert server.process.wait(60) == 1
    finally:
        server.stop()
    assert "stopped because the device failed" in server.log
    assert "Sanitizer" not in server.log


@pytest.mark.parametrize("stream", [False, True])
def test_a_step_that_fails_yields_no_token_and_ends_good_health(emulated, tmp_path, stream):
    """The first request leaves a sound result where the second's would be."""
    body = {"prompt": [1], "max_tokens": 1, "seed": 1}
    server = Server(tiny_checkpoint("llama"), env=gpu(fault_file=tmp_path / "fault"))
    try:
        assert server.complete(**body)["usage"]["completion_tokens"] == 1
        assert server.send("/health")[0] == 200
        (tmp_path / "fault").touch()
        text = read_reply(open_request(server, body | {"stream": stream}))[2]
        assert b"CUDA failed" in text and b"choices" not in text
        with contextlib.suppress(OSError, http.client.HTTPException):  # the process is on its way out
            assert "lost its device" in error_of(server.send("/health"), 503)["message"]
        assert server.process.wait(60) == 1
    finally:
        server.stop()


def test_a_model_too_large_is_refused_before_it_loads(emulated):
    """Its matrices pass the first check, which takes the embedding to be the head."""
    model = tiny_checkpoint("llama", vocab_size=32768, tie_word_embeddings=False)
    message = refusal(model, env=gpu(memory_mib=12))
    needed, free = map(int, re.search(r"weights take (\d+) MiB, .* only (\d+) MiB of memory free", message).groups())
    assert needed == math.ceil((model / "model.safetensors").stat().st_size / 2**20) > 12 >= free


def test_a_draft_model_shares_the_gpu_and_its_memory(emulated):
    model = tiny_checkpoint("llama")
    draft = json.dumps({"model": str(model), "quantization": "int8", "enable_adaptive_verification": False})

    def observe(*flags):
        with Server(model, "--max-num-batched-tokens", 16, *flags, env=gpu(memory_mib=64)) as server:
            reply = server.complete(prompt=[3, 1, 4], max_tokens=12, ignore_eos=True, seed=1, logprobs=2)
            server.wait_until_idle()
            n_hits = server.metric("spec_decode_num_accepted_tokens_total")
        sizes = [int(size) for size in re.findall(r"(?:KV cache of|its cache holds) (\d+)", server.log)]
        return (reply["system_fingerprint"], reply["choices"]), n_hits, sizes

    expected, _, (alone,) = observe("--no-speculation")
    reply, n_hits, (drafts, targets) = observe("--speculative-config", draft)
    assert reply == expected and n_hits > 0
    assert 0 < drafts < targets and drafts + targets < alone  # the weights and the buffers take some too
