"""Starts a server on loopback, and times requests against it."""

import json
import re
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workloads import Body, expected_tokens

TIMEOUT = 900
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Server:
    """`command` gets `--port N` added. Outside `awake` the process is frozen, since some servers spin when idle."""

    def __init__(self, name: str, command: list[str]) -> None:
        self.name = name
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        start = time.perf_counter()
        self.process = subprocess.Popen([*command, "--port", str(port)], stdout=self._log, stderr=self._log)
        while not self._answers():
            if self.process.poll() is not None or time.perf_counter() - start > TIMEOUT:
                self.stop()
                self._log.seek(0)
                raise RuntimeError(f"{name} did not start:\n{self._log.read().decode(errors='replace')}")
            time.sleep(0.01)
        self.seconds_to_first_token = time.perf_counter() - start
        self.process.send_signal(signal.SIGSTOP)

    def _answers(self) -> bool:
        try:
            self.complete({"prompt": [300], "max_tokens": 1})
        except OSError:
            return False
        return True

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    @contextmanager
    def awake(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGCONT)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGSTOP)

    def complete(self, body: Body) -> Any:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + "/v1/completions", json.dumps(body).encode(), headers)
        with _direct.open(request, timeout=TIMEOUT) as reply:
            return json.load(reply)

    def rate(self, bodies: list[Body], counted: str) -> float:
        """Sends them all at once, checks the token total and returns tokens a second."""
        with self.awake(), ThreadPoolExecutor(len(bodies)) as clients:
            start = time.perf_counter()
            replies = list(clients.map(self.complete, bodies))
            seconds = time.perf_counter() - start
        total = sum(reply["usage"][counted] for reply in replies)
        expected = sum(expected_tokens(body, counted) for body in bodies)
        if total != expected:
            raise RuntimeError(f"{self.name} reported {total} {counted}, not {expected}")
        return expected / seconds

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6
