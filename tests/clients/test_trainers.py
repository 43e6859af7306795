"""TRL and SkyRL, as PyPI has them, against the real server. They need Python 3.12, so their side runs apart."""

import json
import os
import signal
import socket
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support.api import wait_until
from support.checkpoints import tiny_checkpoint
from support.reference import TOLERANCE
from support.server import CACHE, TIMEOUT, Server

PROGRAMS = CACHE / "trainers" / "bin"
ENVIRONMENT = os.environ | {
    "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
    "no_proxy": "127.0.0.1",
    "HF_HUB_OFFLINE": "1",
    "UV_OFFLINE": "1",
    "TINKER_TELEMETRY": "0",
    "JAX_PLATFORMS": "cpu",
    "OMP_NUM_THREADS": "1",
}

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not (PROGRAMS / "uv").exists(), reason="NOT TESTED: the trainers need python3.12 or micromamba"),
]


def report_of(script, *arguments):
    command = [PROGRAMS / "python", Path(__file__).parent / "trainers" / script, *arguments]
    run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, env=ENVIRONMENT)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout.splitlines()[-1])


def test_trl_loads_pauses_generates_and_unloads(tmp_path):
    model = tiny_checkpoint("qwen3")
    flags = ["--enable-lora", "--max-loras", 3, "--enable-weight-reload", "--max-model-len", 256, "--threads", 1]
    flags += ["--dtype", "float32", "--logprobs-mode", "processed_logprobs", "--return-sampling-mask"]
    with Server(model, *flags) as server:
        report = report_of("trl_async.py", server.url, model, tmp_path)
        assert [each["id"] for each in server.call("/v1/models")["data"]] == [str(model), "policy-v2"]
    assert report["syncs_adapters"] and report["was_paused"] and "/v1/load_lora_adapter" in report["transfer"]
    assert report["facts"] == ["torch.float32", 1, 256]
    assert [turn["mask"] and {len(kept) for kept in turn["mask"]} for turn in report["turns"]] == [None, {10}] * 2
    for turn in report["turns"]:
        assert turn["logprobs"] == pytest.approx(turn["expected"], abs=TOLERANCE)


def is_up(url):
    with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
        return True
    return False


@contextmanager
def tinker_server(model, sampler_url, folder):
    """It starts its engine by repeating the `uv run` that started it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["uv", "run", "--no-project", "--python", PROGRAMS / "python", "-m", "skyrl.tinker.api"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--base-model", model, "--backend", "jax"]
    command += ["--backend-config", json.dumps({"max_lora_adapters": 2, "max_lora_rank": 4})]
    command += ["--database-url", f"sqlite:///{folder}/tinker.db", "--checkpoints-base", folder / "checkpoints"]
    command += ["--external-inference-url", sampler_url, "--external-inference-lora-base", folder / "adapters"]
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, start_new_session=True) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            wait_until(lambda: process.poll() is not None or is_up(f"{url}/api/v1/healthz"), TIMEOUT)
            assert process.poll() is None
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_skyrls_tinker_server_samples_through_us(tmp_path):
    model = tiny_checkpoint("qwen3")
    (tmp_path / "adapters").mkdir()
    with (
        Server(model, "--dtype", "float32", "--threads", 1, "--lora-dir", tmp_path / "adapters") as server,
        tinker_server(model, server.url, tmp_path) as url,
    ):
        report = report_of("tinker_step.py", url, model)
        assert len(server.call("/v1/models")["data"]) == 2
    for sequence in report["before"] + report["after"]:
        print(max(abs(a - b) for a, b in zip(sequence["sampler"], sequence["trainer"], strict=True)))
        assert sequence["sampler"] == pytest.approx(sequence["trainer"], abs=TOLERANCE)
    # The prompt's scores moved, so agreeing with the trainer took the adapter.
    assert report["after"][0]["sampler"][:19] != pytest.approx(report["before"][0]["sampler"][:19], abs=0.1)
