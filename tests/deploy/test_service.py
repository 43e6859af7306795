"""What a Linux system expects of a package: a unit that systemd can trust, and completions."""

import re
import socket

import pytest
from support.checkpoints import tiny_checkpoint
from support.deployment import run, tools
from support.server import PROGRAM, ROOT, TIMEOUT, Server

UNIT = ROOT / "packaging/tombola.service"


def test_systemd_is_told_when_the_port_is_open_and_when_draining_starts(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address := f"\0{tmp_path.name}-{id(manager)}")
        manager.settimeout(TIMEOUT)
        with Server(tiny_checkpoint("llama"), "--drain-delay", 99, env={"NOTIFY_SOCKET": "@" + address[1:]}) as server:
            assert manager.recv(99) == b"READY=1" and server.send("/health")[0] == 200
            server.process.terminate()
            assert manager.recv(99) == b"STOPPING=1"


@pytest.mark.full
def test_the_unit_is_hardened():
    tools("--full")
    run("systemd-analyze", "security", "--offline=true", "--threshold=29", UNIT)


@pytest.mark.full
def test_the_units_filter_allows_every_call_that_serving_makes(tmp_path, launch_with):
    def calls_in(group):
        names = [line.strip() for line in run("systemd-analyze", "syscall-filter", group).splitlines()[1:]]
        return set().union(*(calls_in(name) if name.startswith("@") else {name} for name in names))

    tools("--full")
    filters = [line.split("=")[1] for line in UNIT.read_text().splitlines() if line.startswith("SystemCallFilter=")]
    allowed = calls_in(filters[0]).difference(*(calls_in(group.removeprefix("~")) for group in filters[1:]))
    launch_with("strace", "-f", "-DD", "-qq", "-o", tmp_path / "calls", PROGRAM, "serve")
    with Server(tiny_checkpoint("llama")) as server:
        server.stream(prompt="Hello", guided_regex="[a-z]{9}")
    made = set(re.findall(r"^\d+ +(\w+)\(", (tmp_path / "calls").read_text(), re.MULTILINE))
    assert "accept4" in made and made <= allowed


@pytest.mark.parametrize(
    "line, offered",
    [
        ("s", ["serve"]),
        ("serve model --drain", ["--drain-delay", "--drain-timeout"]),
        ("serve model --device c", ["cpu", "cuda"]),
        ("serve model --port ", []),
    ],
)
def test_bash_completes(line, offered):
    script = 'source "$0"; COMP_CWORD=$(($# - 1)); _tombola "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
    assert run("bash", "-c", script, ROOT / "packaging/completion.bash", PROGRAM, *line.split(" ")).split() == offered


@pytest.mark.full
@pytest.mark.parametrize("line, offered", [("s", "serve"), ("serve model --drain", "--drain-delay")])
def test_zsh_completes(line, offered):
    tools("--full")
    script = (
        'words=("$@"); CURRENT=$#; PREFIX=${words[-1]}; compadd() { print -l -- "$@" }; f() { source $ZSH_ARGZERO }; f'
    )
    assert offered in run("zsh", "-fc", script, ROOT / "packaging/completion.zsh", PROGRAM, *line.split()).split()
