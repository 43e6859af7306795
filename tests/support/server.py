"""Starts the real program on a free loopback port, and talks to it. Every reply is held to api/openapi.yaml."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
import warnings
from pathlib import Path

try:
    from support import contract
except ModuleNotFoundError as missing:  # scripts/gpu-check runs with what its machine has
    contract = None
    warnings.warn(f"replies are NOT checked against api/openapi.yaml: {missing}", stacklevel=1)

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TOMBOLA_TEST_BUILD", ROOT / "build"))
PROGRAM = BUILD / "tombola"
# Downloads and other outside files that tests keep between runs.
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tombola"
# Added to every server's command line, so that a suite can be pointed at another back end.
COMMON_FLAGS = os.environ.get("TOMBOLA_TEST_FLAGS", "").split()
TIMEOUT = 600

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def command(model, *flags):
    return [str(PROGRAM), "serve", str(model), "--port", "0", *COMMON_FLAGS, *map(str, flags)]


def refusal(model, *flags, env=None):
    """The last line printed by a server that must fail to start."""
    run = subprocess.run(
        command(model, *flags), capture_output=True, text=True, timeout=TIMEOUT, env={**os.environ, **(env or {})}
    )
    assert run.returncode in (1, 2), run.stderr
    assert "Sanitizer" not in run.stderr, run.stderr
    return run.stderr.strip().splitlines()[-1]


def checked(method, path, reply):
    """Reads a reply of http.client as (status, headers, bytes)."""
    result = reply.status, reply.headers, reply.read()
    if contract:
        contract.check_reply(method, path, *result)
    return result


class Server:
    """A context manager. Leaving it asserts a clean exit, which is how sanitizer findings fail a test."""

    def __init__(self, model, *flags, env=None):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        self.process = subprocess.Popen(
            command(model, *flags), stdout=self._log, stderr=self._log, env={**os.environ, **(env or {})}
        )
        deadline = time.monotonic() + TIMEOUT
        while not (ready := re.search(r"listening on (https?://\S+:(\d+))[\s\"]", self.log)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise RuntimeError(f"the server did not start:\n{self.log}")
            time.sleep(0.01)
        self.url, self.port = ready[1], int(ready[2])
        if contract:
            contract.SERVER_PORTS.add(self.port)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self.stop() == 0, self.log

    @property
    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def stop(self):
        if contract:
            contract.SERVER_PORTS.discard(self.port)
        self.process.send_signal(signal.SIGINT)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def send(self, path, body=None, *, method=None, headers=None):
        """Returns (status, headers, bytes). A body that is not bytes is sent as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers or {}, method=method)
        try:
            reply = _direct.open(request, timeout=TIMEOUT)
        except urllib.error.HTTPError as refused:
            reply = refused
        with reply:
            return checked(request.get_method(), path, reply)

    def call(self, path, body=None, status=200):
        got, _, data = self.send(path, body)
        assert got == status, data
        return json.loads(data)

    def complete(self, **fields):
        return self.call("/v1/completions", fields)

    def stream(self, path="/v1/completions", **fields):
        """The chunks of a streamed reply, without the closing [DONE]."""
        status, _, data = self.send(path, {**fields, "stream": True})
        assert status == 200, data
        *events, done, rest = data.decode().split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def metrics(self, *names):
        """Of one moment. Between two readings, a request could move from one count to the other unseen."""
        text = self.send("/metrics")[2].decode()
        return [float(re.search(rf"^tombola:{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)[1]) for name in names]

    def metric(self, name):
        return self.metrics(name)[0]

    def wait_until_idle(self):
        """Metrics are published after each step, so a reply can arrive just before its last step is counted."""
        deadline = time.monotonic() + TIMEOUT
        while any(self.metrics("num_requests_running", "num_requests_waiting")):
            assert time.monotonic() < deadline
            time.sleep(0.005)
