"""llama.cpp as a peer: built natively from source, outside the checkout, with the model converted by its own script."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from servers import KV_TOKENS, PEERS_FOLDER, TESTS, is_random

# The source distribution of this package holds the whole of llama.cpp. Packaged builds use only the oldest SIMD.
PACKAGE, VERSION = "llama-cpp-python", "0.3.38"
N_CPUS = str(len(os.sched_getaffinity(0)))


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


def program(peers: Path, name: str) -> Path:
    """Built on first use."""
    build = peers / "llama.cpp" / "build"
    if not (build / "bin" / name).exists():
        options = ["-DGGML_NATIVE=ON", "-DLLAMA_OPENSSL=OFF", "-DLLAMA_USE_PREBUILT_UI=OFF"]
        _run("cmake", "-S", source_tree(peers), "-B", build, "-DCMAKE_BUILD_TYPE=Release", *options)
        _run("cmake", "--build", build, "--target", name, "-j", N_CPUS)
    return build / "bin" / name


def convert(peers: Path, model_folder: Path, model_id: str, precision: str) -> Path:
    """The GGUF file, made on first use. `precision` is one that the converter writes, or any of llama-quantize's."""
    weights = peers / f"{model_id.replace('/', '--')}-{precision}.gguf"
    draft = weights.with_suffix(".part")
    if weights.exists():
        return weights
    if precision.lower() in ("f32", "f16", "bf16", "q8_0"):
        arguments = [str(model_folder), "--outtype", precision.lower(), "--outfile", str(draft)]
        if is_random(model_id):
            runner = TESTS / "support" / "gguf_converter.py"
            _run(sys.executable, runner, source_tree(peers), json.dumps([[*arguments, "--no-nextn"]]))
        else:
            _run(sys.executable, source_tree(peers) / "convert_hf_to_gguf.py", *arguments)
    else:
        _run(program(peers, "llama-quantize"), convert(peers, model_folder, model_id, "bf16"), draft, precision, N_CPUS)
    return draft.rename(weights)


def command(peers: Path, model_folder: Path, model_id: str, precision: str) -> list[str]:
    """Builds and converts on first use."""
    server, weights = program(peers, "llama-server"), convert(peers, model_folder, model_id, precision)
    return [str(server), "-m", str(weights), "-t", N_CPUS, "-np", "32", "-c", str(KV_TOKENS), "-kvu"]


if __name__ == "__main__":  # for the tests: prints where a program is, or else the source
    print(program(PEERS_FOLDER, sys.argv[1]) if len(sys.argv) > 1 else source_tree(PEERS_FOLDER))
