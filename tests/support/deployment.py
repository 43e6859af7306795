"""Reads the files of docker/, and runs the outside programs that check them or stand in front of replicas."""

import functools
import json
import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import yaml
from support.api import wait_until
from support.mixed_requests import bits
from support.server import ROOT, Server

DOCKER = ROOT / "docker"
CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 24, "seed": 1, "logprobs": True}


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=3600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def tools(*flags):
    return Path(run(ROOT / "scripts/install-deploy-tools", *flags).strip())


def clone_into(folder):
    """HEAD, with nothing that this checkout has built."""
    run("git", "clone", "--quiet", ROOT.as_uri(), folder / "clone")
    return folder / "clone"


def chats_with(model):
    with Server(model, "--device", "cpu") as server:
        return bits(server.call("/v1/chat/completions", CHAT))[1:]


def instruction(device, name):
    """The arguments of a Dockerfile's instruction, which must be in exec form."""
    text = (DOCKER / f"Dockerfile.{device}").read_text().replace("\\\n", "")
    return json.loads(re.search(rf"^{name} [^[\n]*(\[.*)$", text, re.MULTILINE)[1])


def compose_services():
    """With every variable at its default."""
    return yaml.safe_load(re.sub(r"\$\{\w+:-(.*?)\}", r"\1", (DOCKER / "compose.yaml").read_text()))["services"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Balancer(Server):
    """Another program, which is spoken to as a server is."""

    def __init__(self, command, port, **options):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        self.process = subprocess.Popen(list(map(str, command)), stdout=self._log, stderr=self._log, **options)
        self.url, self.port = f"http://127.0.0.1:{port}", port

    def __enter__(self):
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def send(self, path, body=None, *, method=None, headers=None):
        """vllm-router insists on the type."""
        return super().send(path, body, method=method, headers={"Content-Type": "application/json", **(headers or {})})

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def haproxy(replicas):
    """With docker/haproxy.cfg as it is. Replicas are given by number, so the name server is never asked."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        addresses = {"TOMBOLA_LISTEN": f"fd@{listener.fileno()}", "TOMBOLA_DNS": f"127.0.0.1:{port}"}
        addresses |= {f"TOMBOLA_REPLICA_{i}": f"127.0.0.1:{replica.port}" for i, replica in enumerate(replicas, 1)}
        assert addresses.keys() - {"TOMBOLA_REPLICA_3"} == compose_services()["haproxy"]["environment"].keys()
        command = [tools() / "haproxy", "-db", "-f", DOCKER / "haproxy.cfg"]
        return Balancer(command, port, env=os.environ | addresses, pass_fds=[listener.fileno()])
