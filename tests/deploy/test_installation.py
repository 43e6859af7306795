"""What meson install and scripts/deb give, run outside the checkout by a user who is not root.

Nothing is installed on this machine: files go to a temporary folder, or into a Debian system made inside one."""

import ctypes.util
import gzip
import os
import pwd
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from support.checkpoints import tiny_checkpoint
from support.deployment import chats_with, clone_into, run, tools
from support.mixed_requests import bits
from support.server import BUILD, ROOT, Server, refusal

REQUEST = {"prompt": "Hello", "max_tokens": 24, "ignore_eos": True, "seed": 1, "logprobs": 2}
REQUEST |= {"logits_processors": [{"name": "no_repeat_ngram", "args": {"size": 2}}]}
NOBODY = pwd.getpwnam("nobody")
AS_NOBODY = ["setpriv", "--reuid", NOBODY.pw_uid, "--regid", NOBODY.pw_gid, "--clear-groups"]


def only(folder, name):
    (path,) = (path for path in folder.rglob(name) if path.is_file())
    return path


@pytest.fixture(scope="module")
def expected():
    with Server(tiny_checkpoint("llama"), "--logits-processor", BUILD / "api/no_repeat_ngram.so") as server:
        return bits(server.complete(**REQUEST))[1:]  # less the fingerprint, which covers the plug-in's bytes


def check_serving(model, plugin, expected):
    with Server(model, "--logits-processor", plugin, "--device", "cpu") as server:
        assert Path(f"/proc/{server.process.pid}").stat().st_uid != 0
        assert bits(server.complete(**REQUEST))[1:] == expected


def check_tree(tree, outside, launch_with, expected, *, has_cuda):
    """The plug-in is the installed one, and then one built against the installed header."""
    model = outside / "model"
    launch_with(*(AS_NOBODY if os.geteuid() == 0 else []), "env", "-C", outside, only(tree, "bin/tombola"), "serve")
    check_serving(model, only(tree, "no_repeat_ngram.so"), expected)

    source = shutil.copy(ROOT / "api/no_repeat_ngram.c", outside)
    flags = run("pkg-config", "--cflags", only(tree, "tombola.pc")).split()
    run("cc", "-shared", "-fPIC", *flags, source, "-o", outside / "plugin.so", umask=0o022)
    check_serving(model, outside / "plugin.so", expected)

    if not has_cuda:
        assert "this build has no CUDA back end" in refusal(model, "--device", "cuda")
    elif not ctypes.util.find_library("cuda"):  # only the module can say this under --device cuda
        assert refusal(model, "--device", "cuda").endswith("no NVIDIA driver is installed")


def test_meson_install(outside, launch_with, expected):
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", outside / "tree", umask=0o022)
    check_tree(outside / "tree", outside, launch_with, expected, has_cuda=(BUILD / "tombola-cuda.so").exists())


def test_the_installed_program_runs_the_installed_module(outside, launch_with):
    emulated = BUILD / "tests/cuda/tombola-cuda.so"
    if not emulated.exists():
        pytest.skip(f"the installed CUDA module is NOT run: there is no {emulated}")
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", outside / "tree")
    installed = shutil.copy(emulated, only(outside / "tree", "no_repeat_ngram.so").parent)
    launch_with(only(outside / "tree", "bin/tombola"), "serve")
    with Server(outside / "model", "--device", "cuda", "--max-num-batched-tokens", 256) as server:
        assert server.complete(prompt="Hello", max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2
        assert installed in Path(f"/proc/{server.process.pid}/maps").read_text()


@pytest.mark.slow
def test_the_packages(outside, launch_with, expected):
    quickly = os.environ | {"DPKG_DEB_COMPRESSOR_TYPE": "none"}
    packages = run(ROOT / "scripts/deb", "--from", BUILD, "--output", outside, env=quickly).splitlines()
    has_cuda = (BUILD / "tombola-cuda.so").exists()
    names = [run("dpkg-deb", "--field", package, "Package").strip() for package in packages]
    assert names == ["tombola", "tombola-cuda"][: 1 + has_cuda]
    depends = run("dpkg-deb", "--field", packages[0], "Depends")
    assert "libmicrohttpd" in depends and not re.search("cuda|cublas|nvidia", depends)
    assert "tombola-cuda.so" not in run("dpkg-deb", "--contents", packages[0])

    for package in packages:
        run("dpkg-deb", "--extract", package, outside / "tree")
    page = gzip.decompress(only(outside / "tree", "man1/tombola.1.gz").read_bytes()).decode().replace("\\", "")
    assert all(flag in page for flag in re.findall(r"--[a-z-]+", run(BUILD / "tombola", "--help")))
    check_tree(outside / "tree", outside, launch_with, expected, has_cuda=has_cuda)


@pytest.fixture(scope="module")
def from_a_clone():
    """A folder with the `tree` and the packages that a clone of HEAD builds from the files that an image is given.
    The clone itself is gone."""
    tools("--full")
    with tempfile.TemporaryDirectory() as name:
        folder, clone = Path(name), clone_into(Path(name))
        folder.chmod(0o755)
        kept = re.findall(r"^!(.*)", (clone / ".dockerignore").read_text(), re.MULTILINE)
        run("rm", "-r", *(path for path in clone.iterdir() if path.name not in kept))
        run(clone / "scripts/deb", "--output", folder, "-Dgpu_targets=ptx")
        run("meson", "install", "-C", clone / "build-deb", "--destdir", folder / "tree", umask=0o022)
        shutil.rmtree(clone)
        yield folder


@pytest.mark.full
def test_built_from_a_fresh_clone(from_a_clone, outside, launch_with, expected):
    has_cuda = any(from_a_clone.glob("tombola-cuda_*.deb"))
    check_tree(from_a_clone / "tree", outside, launch_with, expected, has_cuda=has_cuda)


@pytest.mark.full
def test_lintian_finds_no_error(from_a_clone):
    run("lintian", "--fail-on", "error", *from_a_clone.glob("*.deb"))


@pytest.mark.full
def test_installed_with_apt_on_a_bare_system(from_a_clone, bare_system, launch_with, expected, expected_chat):
    system = bare_system
    for path in from_a_clone.glob("*.deb"):
        shutil.copy(path, system)
    package = f"/{only(from_a_clone, 'tombola_*.deb').name}"
    run("chroot", system, "apt-get", "install", "-y", "--no-install-recommends", package)
    assert not run("chroot", system, "dpkg", "--verify", "tombola")
    run("systemd-analyze", "verify", "--root", system, "--man=no", "--recursive-errors=no", "tombola.service")

    launch_with("chroot", "--userspec", "65534:65534", system, "tombola", "serve")
    assert chats_with("/model") == expected_chat
    plugin = "/" / only(system / "usr/lib", "no_repeat_ngram.so").relative_to(system)
    check_serving("/model", plugin, expected)

    for package in from_a_clone.glob("tombola-cuda_*.deb"):
        run("chroot", system, "dpkg", "--install", f"/{package.name}")
        check_serving("/model", plugin, expected)
        assert "did not load: libcublasLt" in refusal("/model", "--device", "cuda")

    run("chroot", system, "dpkg", "--purge", "tombola-cuda", "tombola")
    assert not list((system / "usr").rglob("tombola*"))
