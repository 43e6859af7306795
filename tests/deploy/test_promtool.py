"""Prometheus's own parser and linter, on the metrics of a server that has done some work."""

import subprocess

from support.checkpoints import tiny_checkpoint
from support.deployment import tools
from support.server import TIMEOUT, Server

LINT_FINDINGS = 3  # promtool's exit status; text that does not parse gives 1


def promtool(text):
    command = [tools() / "promtool", "check", "metrics"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=TIMEOUT)
    return done.returncode, (done.stdout + done.stderr).splitlines()


def metrics(*flags):
    with Server(tiny_checkpoint("llama"), "--served-model-name", 'a "name" \\ é', *flags) as server:
        server.complete(prompt="Hello", max_tokens=8, ignore_eos=True)
        server.stream(prompt="Hello", max_tokens=8, ignore_eos=True)
        return server.send("/metrics")[2].decode()


def test_promtool_objects_only_to_the_colon_of_vllms_names():
    text = metrics()
    names = [line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")]
    status, findings = promtool(text)
    assert status == LINT_FINDINGS
    assert sorted(findings) == sorted(f"{name} metric names should not contain ':'" for name in names)


def test_promtool_passes_with_an_underscore():
    assert promtool(metrics("--metrics-separator", "_")) == (0, [])
