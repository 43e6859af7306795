"""Starts a server on loopback, and times requests against it."""

import importlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from workloads import Body, expected_tokens

BUILD = Path(__file__).resolve().parents[1] / "build"
PEERS_FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tombola" / "peers"
TESTS = BUILD.parent / "tests"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KV_TOKENS = 16384  # that every server's cache holds, so that their memory compares
TIMEOUT = 900
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Server:
    """`command` gets `--port N` added. Outside `awake` its processes are frozen, since some servers spin when idle."""

    cannot: frozenset[str] = frozenset()  # workloads

    def __init__(self, name: str, command: list[str], settings: dict[str, str] | None = None) -> None:
        self.name, self._command, self._settings = name, command, settings
        self._stopped = False
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        start = time.perf_counter()
        self.process = subprocess.Popen(
            [*command, "--port", str(port)],
            stdout=self._log,
            stderr=self._log,
            env={**os.environ, **(settings or {})},
            start_new_session=True,
        )
        try:
            self._wait_for_first_token(start + TIMEOUT)
        except BaseException:
            self.stop()
            raise
        self.seconds_to_first_token = time.perf_counter() - start
        os.killpg(self.process.pid, signal.SIGSTOP)
        self.at_first_token, self.peak_while_loading = self.megabytes(), self.megabytes("VmHWM")

    def seconds_to_relaunch(self) -> float:
        """Of a second copy, which is stopped again."""
        with Server(self.name, self._command, self._settings) as copy:
            return copy.seconds_to_first_token

    def _wait_for_first_token(self, deadline: float) -> None:
        while self.process.poll() is None and time.perf_counter() < deadline:
            with suppress(OSError):
                self.complete({"prompt": [300], "max_tokens": 1})
                return
            time.sleep(0.01)
        self._log.seek(0)
        raise RuntimeError(f"{self.name} did not start:\n{self._log.read().decode(errors='replace')[-4000:]}")

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        if self._stopped:  # its id may be another's by now
            return
        self._stopped = True
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @contextmanager
    def awake(self) -> Iterator[None]:
        os.killpg(self.process.pid, signal.SIGCONT)
        try:
            yield
        finally:
            os.killpg(self.process.pid, signal.SIGSTOP)

    def open(self, body: Body | list[Body]) -> Any:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + "/v1/completions", json.dumps(body).encode(), headers)
        return _direct.open(request, timeout=TIMEOUT)

    def complete(self, body: Body | list[Body]) -> Any:
        with self.open(body) as reply:
            return json.load(reply)

    def complete_all(self, bodies: list[Body]) -> list[Any]:
        with ThreadPoolExecutor(len(bodies)) as clients:
            return list(clients.map(self.complete, bodies))

    def rate(self, bodies: list[Body], counted: str) -> float:
        """Sends them all at once, checks the token total and returns tokens a second."""
        with self.awake():
            start = time.perf_counter()
            replies = self.complete_all(bodies)
            seconds = time.perf_counter() - start
        total = sum(reply["usage"][counted] for reply in replies)
        expected = sum(expected_tokens(body, counted) for body in bodies)
        if total != expected:
            raise RuntimeError(f"{self.name} reported {total} {counted}, not {expected}")
        return expected / seconds

    def metrics(self, *names: str) -> list[float]:
        """Of Tombola."""
        with self.awake(), _direct.open(self.url + "/metrics", timeout=TIMEOUT) as reply:
            text = reply.read().decode()
        values = dict(re.findall(r"^tombola:(\w+)\{.*\} (\S+)$", text, re.MULTILINE))
        return [float(values[name]) for name in names]

    def megabytes(self, field: str = "VmRSS") -> float:
        """Resident, over all of its processes."""
        kilobytes = 0
        for status in Path("/proc").glob("[0-9]*/status"):
            with suppress(OSError):
                if os.getpgid(int(status.parent.name)) == self.process.pid:
                    kilobytes += sum(map(int, re.findall(rf"{field}:\s*(\d+) kB", status.read_text())))
        return kilobytes * 1024 / 1e6


def is_random(model: str) -> bool:
    """A name of REAL_SHAPES in tests/support/checkpoints.py, and not a hub id."""
    return "/" not in model


def download(model: str) -> Path:
    from huggingface_hub import snapshot_download

    if is_random(model):
        sys.path.append(str(TESTS))
        return Path(importlib.import_module("support.checkpoints").real_shape_checkpoint(model))
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "model*.safetensors"]))


def start_tombola(name: str, folder: Path, *flags: str) -> Server:
    return Server(name, [str(BUILD / "tombola"), "serve", str(folder), "--device", "cpu", *flags])


def describe_cpus() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["an unnamed CPU"]
    return f"{len(os.sched_getaffinity(0))} cores of {names[0]}"
