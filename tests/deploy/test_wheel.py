"""Installing with pip and uv, from a wheel and from a git URL."""

import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from support.deployment import chats_with, clone_into, run, tools
from support.hub_user import REPO, User
from support.mock_hub import MockHub, self_signed
from support.server import ROOT, refusal

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def wheel():
    with tempfile.TemporaryDirectory() as folder:
        clone = clone_into(Path(folder))
        path = Path(run(clone / "scripts/wheel", "--output", folder, "-Dgpu_targets=ptx").strip())
        shutil.rmtree(clone)
        assert "-py3-none-manylinux_" in path.name
        yield path


def pip_install(folder, *arguments):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", *arguments, cwd=folder)
    return folder / "venv/bin/tombola"


def test_uvx(wheel, outside, launch_with, expected_chat):
    uvx = [tools("--full") / "uvx", "--offline", "--python", sys.executable, "--cache-dir", outside / "cache"]
    run(*uvx, "--from", wheel, "tombola", "--version")
    launch_with(*uvx, "--from", wheel, "tombola", "serve")
    assert chats_with(outside / "model") == expected_chat


def test_a_git_url(outside, launch_with, expected_chat):
    launch_with(pip_install(outside, f"git+{ROOT.as_uri()}", "--config-settings=setup-args=-Dcuda=disabled"), "serve")
    assert chats_with(outside / "model") == expected_chat


def inside(system):
    """The words that run a command there. The wheel's libraries are found through /proc, as beside the program."""
    script = 'mount -t proc proc "$0/proc" && exec chroot --userspec 65534:65534 "$0" env -i "$@"'
    return ["unshare", "--mount", "sh", "-c", script, system]


@pytest.fixture
def system_with_wheel(wheel, bare_system):
    run("chroot", bare_system, "apt-get", "install", "-y", "--no-install-recommends", "python3-venv")
    shutil.copy(wheel, bare_system)
    run("chroot", bare_system, "python3", "-m", "venv", "/venv")
    run("chroot", bare_system, "/venv/bin/pip", "install", "--no-index", f"/{wheel.name}")
    libraries = run("chroot", bare_system, "ldconfig", "-p")
    assert not any(name in libraries for name in ("jansson", "microhttpd", "curl", "utf8proc", "yaml", "libedit"))
    return bare_system


def test_a_bare_system_with_its_certificates_elsewhere(system_with_wheel, tmp_path, launch_with, expected_chat):
    """It downloads its model from a hub that only a bundle in Red Hat's place vouches for."""
    tls, certificate = self_signed(tmp_path)
    shutil.rmtree(system_with_wheel / "etc/ssl")
    with MockHub(tls=tls, mirror=True) as hub:
        User(hub, tmp_path / "home")
        settings = [f"HF_ENDPOINT={hub.url}", "HF_HOME=/tmp/hub"]
        launch_with(*inside(system_with_wheel), *settings, "/venv/bin/tombola", "serve")
        assert "cert" in refusal(REPO).lower()
        run("install", "-D", "-m", 644, certificate, system_with_wheel / "etc/pki/tls/certs/ca-bundle.crt")
        assert chats_with(REPO) == expected_chat


def test_cuda_finds_the_cublas_of_nvidias_wheel(wheel, system_with_wheel, launch_with):
    """The module then loads, and only it can say that there is no driver."""
    if "tombola/tombola-cuda.so" not in zipfile.ZipFile(wheel).namelist():
        pytest.skip("NOT TESTED: without nvcc the wheel has no CUDA back end")
    (cublas,) = {path.parents[2] for site in sys.path for path in Path(site).glob("nvidia/*/lib/libcublasLt.so.*")}
    (site,) = system_with_wheel.glob("venv/lib/python3*/site-packages")
    launch_with(*inside(system_with_wheel), "/venv/bin/tombola", "serve")
    assert "did not load: libcublasLt" in refusal("/model", "--device", "cuda")
    for library in cublas.glob("*/lib/libcublasLt.so.*"):
        run("install", "-D", library, site / library.relative_to(cublas.parent))
    assert refusal("/model", "--device", "cuda").endswith("no NVIDIA driver is installed")
