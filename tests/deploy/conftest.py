"""Places in which to install Tombola. Nothing is installed on this machine itself."""

import os
import platform
import shutil
import tempfile
from pathlib import Path

import pytest
from support import server as harness
from support.checkpoints import tiny_checkpoint
from support.deployment import chats_with, run, tools


@pytest.fixture(scope="package")
def expected_chat():
    """Less the fingerprint, as a clone may lack an edit."""
    return chats_with(tiny_checkpoint("llama"))


@pytest.fixture
def outside():
    """A folder that any user can read, unlike pytest's, with a model in it."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(tiny_checkpoint("llama"), Path(folder) / "model")
        run("chmod", "-R", "a+rX", folder)
        yield Path(folder)


@pytest.fixture
def launch_with(monkeypatch):
    """Makes `Server` and `refusal` start their command with these words."""

    def launch(*words):
        def command(model, *flags):
            return [*map(str, [*words, model, "--host", "127.0.0.1", "--port", 0, *flags])]

        monkeypatch.setattr(harness, "command", command)

    return launch


@pytest.fixture(scope="package")
def pristine_system():
    if os.geteuid() != 0:
        pytest.skip("NOT tested on a bare system: making one needs root")
    tools("--full")
    with tempfile.TemporaryDirectory() as folder:
        run("debootstrap", "--variant=minbase", platform.freedesktop_os_release()["VERSION_CODENAME"], folder)
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def bare_system(pristine_system, outside):
    """The least Debian or Ubuntu, for chroot, with the model in /model."""
    run("cp", "-a", pristine_system, outside / "system")
    shutil.copytree(outside / "model", outside / "system/model")
    return outside / "system"
