"""`tombola pull`, against a mock hub on loopback."""

import os
import subprocess
from pathlib import Path

import pytest
from support.checkpoints import tiny_checkpoint
from support.mock_hub import MockHub
from support.server import PROGRAM, Server

pytestmark = pytest.mark.sanitize

REPO = "some-org/tiny"


def pull(env, *arguments):
    return subprocess.run([PROGRAM, "pull", *arguments], env=os.environ | env, capture_output=True, text=True)


def test_pull_fetches_for_offline_use_and_follows_the_branch(tmp_path):
    with MockHub() as hub:
        online = hub.environment(tmp_path)
        offline = online | {"HF_HUB_OFFLINE": "1"}
        assert "HF_HUB_OFFLINE" in pull(offline, REPO).stderr
        commits = []
        for family in "llama", "qwen2":
            commits.append(hub.publish(REPO, tiny_checkpoint(family)))
            folder = Path(pull(online, REPO).stdout.strip())
            assert folder.name == commits[-1]
            for source in tiny_checkpoint(family).iterdir():
                assert (folder / source.name).read_bytes() == source.read_bytes()
        assert Path(pull(online, REPO, "--revision", commits[0]).stdout.strip()).name == commits[0]
        missing = pull(online, "some-org/absent")
        assert (missing.returncode, missing.stdout) == (1, "") and "some-org/absent" in missing.stderr
    assert Path(pull(offline, REPO).stdout.strip()) == folder
    with Server(REPO, env=offline) as server:
        assert server.complete(prompt="x", max_tokens=1)["usage"]["completion_tokens"] == 1
