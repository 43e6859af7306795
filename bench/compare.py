"""Tokens a second for Tombola and its peers, on the same requests, in interleaved rounds. Run it with scripts/bench."""

import argparse
import random
import signal
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path

import chart
import llama_cpp
import peers
from limits import Machine, Model
from servers import BUILD, DEFAULT_MODEL, KV_TOKENS, PEERS_FOLDER, Server, describe_cpus, download, start_tombola
from workloads import WORKLOADS, Body

Rates = dict[str, dict[str, float]]
SLOWEST_RELAUNCHED = 60  # seconds


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog="`scripts/bench features` measures Tombola alone.")
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a hub id, or a shape for random weights, such as Qwen3.5-0.8B"
    )
    parser.add_argument("--peers", nargs="*", choices=peers.PEERS, default=list(peers.PEERS))
    parser.add_argument("--int8", action="store_true", help="compare 8-bit weights, not 16-bit ones")
    parser.add_argument("--precision", help="start each peer only in this one of its precisions, such as bf16")
    parser.add_argument("--gguf", metavar="TYPE", help="serve one file, such as Q4_K_M, beside llama.cpp alone")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    return arguments


def gguf_file(arguments: argparse.Namespace, folder: Path) -> Path:
    return llama_cpp.convert(PEERS_FOLDER, folder, arguments.model, arguments.gguf)


def start_servers(arguments: argparse.Namespace, folder: Path, cleanup: ExitStack) -> list[Server]:
    """Ours comes first. Small models loop, so speculation would win for free: it is off."""
    flags = ["--no-speculation", "--kv-cache-tokens", str(KV_TOKENS)]
    PEERS_FOLDER.mkdir(parents=True, exist_ok=True)
    if arguments.gguf:
        return [
            cleanup.enter_context(start_tombola(f"Tombola {arguments.gguf}", gguf_file(arguments, folder), *flags)),
            cleanup.enter_context(peers.start_llama_cpp(folder, arguments.model, arguments.gguf)),
        ]
    flags += ["--quantization", "int8"] if arguments.int8 else []
    servers = [cleanup.enter_context(start_tombola("Tombola int8" if arguments.int8 else "Tombola", folder, *flags))]
    for name in arguments.peers:
        start, wide, narrow = peers.PEERS[name]
        for precision in narrow if arguments.int8 else wide:
            if arguments.precision in (None, precision):
                servers.append(cleanup.enter_context(start(folder, arguments.model, precision)))
    return servers


def requests(workload: str, round_number: int) -> list[Body]:
    return WORKLOADS[workload].requests(random.Random(f"{workload} {round_number}"))


def measure(servers: list[Server], workload: str, n_rounds: int, readings: list[Machine]) -> dict[str, float]:
    """Each server's median rate. A peer that fails is left out, so that the rest of a long run is not lost. The limits
    of a shared machine drift, so each round adds to `readings`."""
    rates: dict[Server, list[float]] = {server: [] for server in servers if workload not in server.cannot}
    for number in range(n_rounds):
        readings.append(Machine.measure(BUILD))
        for server, so_far in list(rates.items()):
            try:
                so_far.append(server.rate(requests(workload, number), WORKLOADS[workload].counted))
            except (OSError, RuntimeError) as failure:
                if server is servers[0]:
                    raise
                print(f"{workload}: {server.name} FAILED: {failure}", file=sys.stderr)
                del rates[server]
                continue
            print(f"{workload}, round {number + 1}, {server.name}: {so_far[-1]:.1f}", file=sys.stderr)
    return {server.name: statistics.median(values) for server, values in rates.items()}


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |")


def report(servers: list[Server], rates: Rates, machine: Machine, model: Model) -> None:
    print(f"{describe_cpus()}: {machine.bytes_a_second / 1e9:.1f} GB/s, {machine.flops_a_second / 1e9:.0f} GFLOP/s\n")
    print_row("", *(server.name for server in servers), "Against the best peer", "Share of the limit")
    print_row(*["---"] * (len(servers) + 3))
    for workload, rate in rates.items():
        ours, *others = rate.values()
        limit = model.best_rate(machine, requests(workload, 0), WORKLOADS[workload].counted)
        excuses = {server: "cannot" if workload in server.cannot else "failed" for server in servers}
        cells = [f"{rate[server.name]:,.1f}" if server.name in rate else excuses[server] for server in servers]
        print_row(f"`{workload}`", *cells, f"{ours / max(others):.2f}×" if others else "", f"{ours / limit:.0%}")


def report_costs(servers: list[Server], n_rounds: int) -> None:
    """It stops the servers. A first launch may wait for the disk, or for a hypervisor to supply memory."""
    for label, readings in (
        ("Memory", [server.at_first_token for server in servers]),
        ("Peak", [server.peak_while_loading for server in servers]),
    ):
        print_row(f"{label} by the first token, MB", *(f"{megabytes:,.0f}" for megabytes in readings), "", "")
    print_row("Memory after the runs, MB", *(f"{server.megabytes():,.0f}" for server in servers), "", "")
    print_row("First launch to first token, s", *(f"{server.seconds_to_first_token:.2f}" for server in servers), "", "")
    for server in servers:
        server.stop()
    cells = [
        f"{statistics.median(server.seconds_to_relaunch() for _ in range(n_rounds)):.2f}"
        if server.seconds_to_first_token < SLOWEST_RELAUNCHED
        else "not run"
        for server in servers
    ]
    print_row("Relaunch to first token, s", *cells, "", "")


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or frozen servers would be left behind
    folder = download(arguments.model)
    with ExitStack() as cleanup:
        servers = start_servers(arguments, folder, cleanup)
        readings: list[Machine] = []
        rates = {workload: measure(servers, workload, arguments.rounds, readings) for workload in arguments.workloads}
        n_bytes = gguf_file(arguments, folder).stat().st_size if arguments.gguf else None
        report(servers, rates, Machine.typical(readings), Model(folder, n_bytes))
        report_costs(servers, arguments.rounds)
        if n_bytes:
            print(f"\nThe file has {n_bytes / 1e6:,.0f} MB.")
    if arguments.chart:
        chart.draw(arguments.chart, f"Tokens a second: {arguments.model.split('/')[-1]}, {describe_cpus()}", rates)


if __name__ == "__main__":
    main()
