"""Tokens a second for Tombola and llama.cpp, on the same requests, in interleaved rounds. Run it with scripts/bench."""

import argparse
import os
import random
import re
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path

import llama_cpp
from huggingface_hub import snapshot_download
from servers import Server
from workloads import WORKLOADS

ROOT = Path(__file__).resolve().parents[1]
PEERS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tombola" / "peers"
# llama.cpp cannot score a prompt, and its usage counts only one of a request's `n` choices.
PEER_WORKLOADS = {"single", "batch", "prefill"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["single", "batch"], help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    return arguments


def commands(model: str, alone: bool) -> dict[str, list[str]]:
    folder = Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "model*.safetensors"]))
    servers = {
        "Tombola": [str(ROOT / "build" / "tombola"), "serve", str(folder), "--device", "cpu", "--no-speculation"]
    }
    if not alone:
        PEERS.mkdir(parents=True, exist_ok=True)
        servers |= {f"llama.cpp {kind}": llama_cpp.command(PEERS, folder, model, kind) for kind in ("f16", "bf16")}
    return servers


def measure(servers: list[Server], name: str, n_rounds: int) -> dict[str, float]:
    """Each server's median rate."""
    workload = WORKLOADS[name]
    taking_part = servers if name in PEER_WORKLOADS else servers[:1]
    rates: dict[str, list[float]] = {server.name: [] for server in taking_part}
    for number in range(n_rounds):
        bodies = workload.requests(random.Random(f"{name} {number}"))
        for server in taking_part:
            rates[server.name].append(server.rate(bodies, workload.counted))
            print(f"{name}, round {number + 1}, {server.name}: {rates[server.name][-1]:.1f}", file=sys.stderr)
    return {server: statistics.median(values) for server, values in rates.items()}


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |")


def report(servers: list[Server], rates: dict[str, dict[str, float]]) -> None:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["an unnamed CPU"]
    print(f"{len(os.sched_getaffinity(0))} cores of {processor[0]}\n")
    print_row("", *(server.name for server in servers), "Against the best peer")
    print_row(*["---"] * (len(servers) + 2))
    for name, rate in rates.items():
        ours, *peers = rate.values()
        cells = [f"{rate[server.name]:.1f}" if server.name in rate else "" for server in servers]
        print_row(f"`{name}`, tokens/s", *cells, f"{ours / max(peers):.2f}×" if peers else "")
    print_row("Launch to first token, s", *(f"{server.seconds_to_first_token:.2f}" for server in servers), "")
    print_row("Peak resident memory, MB", *(f"{server.peak_megabytes():.0f}" for server in servers), "")


def main() -> None:
    arguments = parse_arguments()
    with ExitStack() as cleanup:
        servers = []
        for name, command in commands(arguments.model, arguments.alone).items():
            servers.append(Server(name, command))
            cleanup.callback(servers[-1].stop)
        report(servers, {name: measure(servers, name, arguments.rounds) for name in arguments.workloads})


if __name__ == "__main__":
    main()
