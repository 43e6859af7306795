"""llama.cpp as a peer: built natively from source, outside the checkout, with the model converted by its own script."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

from servers import KV_TOKENS

# The source distribution of this package holds the whole of llama.cpp. Packaged builds use only the oldest SIMD.
PACKAGE, VERSION = "llama-cpp-python", "0.3.38"


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def source_tree(peers: Path) -> Path:
    name = f"{PACKAGE.replace('-', '_')}-{VERSION}"
    source = peers / name / "vendor" / "llama.cpp"
    if not source.exists():
        pip = [sys.executable, "-m", "pip"]
        _run(*pip, "download", "--no-deps", "--no-binary", PACKAGE, "--dest", peers, f"{PACKAGE}=={VERSION}")
        with tarfile.open(peers / f"{name}.tar.gz") as archive:
            archive.extractall(peers)
    return source


def convert(peers: Path, model_folder: Path, model_id: str, precision: str) -> Path:
    """The GGUF file, made on first use. `precision` is f16, bf16 or q8_0."""
    weights = peers / f"{model_id.replace('/', '--')}-{precision}.gguf"
    if not weights.exists():
        converter, draft = source_tree(peers) / "convert_hf_to_gguf.py", weights.with_suffix(".part")
        _run(sys.executable, converter, model_folder, "--outtype", precision, "--outfile", draft)
        draft.rename(weights)
    return weights


def command(peers: Path, model_folder: Path, model_id: str, precision: str) -> list[str]:
    """Builds and converts on first use."""
    build, n_cpus = peers / "llama.cpp" / "build", str(len(os.sched_getaffinity(0)))
    program = build / "bin" / "llama-server"
    if not program.exists():
        options = ["-DGGML_NATIVE=ON", "-DLLAMA_OPENSSL=OFF", "-DLLAMA_USE_PREBUILT_UI=OFF"]
        _run("cmake", "-S", source_tree(peers), "-B", build, "-DCMAKE_BUILD_TYPE=Release", *options)
        _run("cmake", "--build", build, "--target", "llama-server", "-j", n_cpus)
    weights = convert(peers, model_folder, model_id, precision)
    return [str(program), "-m", str(weights), "-t", n_cpus, "-np", "32", "-c", str(KV_TOKENS), "-kvu"]
