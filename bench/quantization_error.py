"""How far 8-bit weights move the next-token distribution, in Tombola and in llama.cpp, each from its own float32. With
--gguf, how far both move it with one file, from the 16-bit model run in float32.

Run it with the tests' Python, after scripts/test and scripts/bench have built both programs."""

import argparse
import subprocess
import sys
from pathlib import Path

import llama_cpp
import numpy as np
from compare import print_row
from numpy.typing import NDArray
from servers import DEFAULT_MODEL, PEERS_FOLDER, download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[1]
WINDOW = 512
Command = list[str | Path]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path, help=f"files; the first {WINDOW} tokens of each are used")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub id")
    parser.add_argument("--gguf", nargs="+", default=[], metavar="TYPE", help="such as Q4_0 or Q4_K_M")
    parser.add_argument("--build", type=Path, default=ROOT / "build-test", help="a build folder with tests enabled")
    return parser.parse_args()


def our_program(build: Path) -> Path:
    target = "tests/kernels/forward/write_logits"
    subprocess.run(["ninja", "-C", build, target], check=True, stdout=sys.stderr)
    return build / target


def peer_program() -> Path:
    libraries, program = llama_cpp.program(PEERS_FOLDER, "llama-quantize").parent, PEERS_FOLDER / "llama_logits"
    source = llama_cpp.source_tree(PEERS_FOLDER)
    flags = [f"-I{source}/include", f"-I{source}/ggml/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
    subprocess.run(["c++", "-w", ROOT / "bench" / "llama_logits.cpp", "-o", program, *flags], check=True)
    return program


def our_commands(build: Path, folder: Path) -> dict[str, Command]:
    """The reference comes first."""
    program = our_program(build)
    kinds = [("float32", "none"), ("bfloat16", "none"), ("bfloat16", "int8"), ("float32", "int8")]
    named = {f"--dtype {dtype} --quantization {kind}": (dtype, kind) for dtype, kind in kinds}
    named["--dtype bfloat16 --kv-cache-dtype int8"] = ("bfloat16", "int8-cache")
    return {name: [program, folder, dtype, kind] for name, (dtype, kind) in named.items()}


def peer_commands(folder: Path, model: str) -> dict[str, Command]:
    """The reference comes first."""
    program = peer_program()
    return {
        f"llama.cpp {kind}": [program, llama_cpp.convert(PEERS_FOLDER, folder, model, kind), cache_type]
        for kind, cache_type in (("f32", "f32"), ("q8_0", "f16"))
    }


def gguf_commands(build: Path, folder: Path, model: str, kinds: list[str]) -> dict[str, Command]:
    """One reference for both. Our float32 shows what the file itself loses."""
    ours, theirs = our_program(build), peer_program()
    commands: dict[str, Command] = {"reference": [ours, folder, "float32", "none"]}
    for kind in kinds:
        file = llama_cpp.convert(PEERS_FOLDER, folder, model, kind)
        commands[f"{kind}, Tombola"] = [ours, file, "bfloat16", "none"]
        commands[f"{kind}, Tombola --dtype float32"] = [ours, file, "float32", "none"]
        commands[f"{kind}, llama.cpp"] = [theirs, file, "f16"]
    commands["--quantization int4"] = [ours, folder, "bfloat16", "int4"]
    return commands


def logprobs(command: Command, tokens: list[int]) -> NDArray[np.float64]:
    run = subprocess.run(command, input=np.array(tokens, np.int32).tobytes(), capture_output=True)
    if run.returncode:
        sys.exit(f"{command[0]} failed:\n{run.stderr.decode(errors='replace')}")
    logits = np.frombuffer(run.stdout, np.float32).reshape(len(tokens), -1).astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def report(commands: dict[str, Command], windows: list[list[int]]) -> None:
    first, *others = commands
    divergences: dict[str, list[float]] = {name: [] for name in others}
    agreements: dict[str, list[bool]] = {name: [] for name in others}
    for tokens in windows:
        reference = logprobs(commands[first], tokens)
        probabilities = np.exp(reference)
        for name in others:
            rounded = logprobs(commands[name], tokens)
            divergences[name] += list(np.einsum("pt,pt->p", probabilities, reference - rounded))
            agreements[name] += list(reference.argmax(axis=1) == rounded.argmax(axis=1))
    for name, values in divergences.items():
        figures = [f"{figure:.6f}" for figure in (np.mean(values), np.percentile(values, 99))]
        print_row(name, *figures, f"{np.mean(agreements[name]):.1%}")


def main() -> None:
    arguments = parse_arguments()
    folder = download(arguments.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    windows = [tokenizer.encode(path.read_text()).ids[:WINDOW] for path in arguments.texts]
    if arguments.gguf:
        sides = [gguf_commands(arguments.build, folder, arguments.model, arguments.gguf)]
    else:
        sides = [our_commands(arguments.build, folder), peer_commands(folder, arguments.model)]
    print(f"{sum(map(len, windows))} positions\n")
    print_row("", "Mean KL divergence, nats", "99th percentile", "Same best token")
    print_row(*["---"] * 4)
    for commands in sides:
        report(commands, windows)


if __name__ == "__main__":
    main()
