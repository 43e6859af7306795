"""docker/Dockerfile.cpu, built by buildah on a base that is made here, as no registry need be in reach."""

import json

import pytest
from support.deployment import chats_with, clone_into, run

pytestmark = pytest.mark.full


def test_the_cpu_image_builds_and_serves(pristine_system, outside, launch_with, expected_chat):
    buildah = ["buildah", "--root", outside / "images", "--runroot", outside / "run", "--storage-driver", "vfs"]
    base = run(*buildah, "from", "scratch").strip()
    run(*buildah, "add", base, pristine_system, "/")
    run(*buildah, "commit", "--rm", base, "debian:12-slim")
    options = ["--isolation", "chroot", "--pull-never", "--format", "docker", "-t", "tombola:cpu"]
    run(*buildah, "build", *options, "-f", "docker/Dockerfile.cpu", ".", cwd=clone_into(outside))

    config = json.loads(run(*buildah, "inspect", "--type", "image", "tombola:cpu"))["Docker"]["config"]
    files = run(*buildah, "mount", run(*buildah, "from", "--pull-never", "tombola:cpu").strip()).strip()
    run("cp", "-a", outside / "model", f"{files}/models/tiny")
    assert config["User"] == "10001:10001"
    launch_with("chroot", "--userspec", config["User"], files, "env", "-i", *config["Env"], *config["Entrypoint"])
    assert chats_with("/models/tiny") == expected_chat
