"""`tombola batch` against the same requests over HTTP, from launch to the last reply."""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import BUILD, DEFAULT_MODEL, Server, describe_cpus, download
from workloads import Body

CLIENTS = 128  # twice the batch, so that the engine is always full


def make_bodies(count: int, max_tokens: int) -> list[Body]:
    dice = random.Random(0)
    return [
        {"prompt": f"Fact {i}:", "max_tokens": dice.randint(1, max_tokens), "seed": i, "ignore_eos": True}
        for i in range(count)
    ]


def over_http(program: str, model: list[str], bodies: list[Body]) -> tuple[float, list[str]]:
    start = time.perf_counter()
    with Server("http", [program, "serve", *model, "--no-request-log"]) as server, server.awake():
        with ThreadPoolExecutor(CLIENTS) as clients:
            texts = [reply["choices"][0]["text"] for reply in clients.map(server.complete, bodies)]
        return time.perf_counter() - start, texts


def as_a_batch(program: str, model: list[str], bodies: list[Body]) -> tuple[float, list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        requests, results = Path(folder, "requests.jsonl"), Path(folder, "results.jsonl")
        requests.write_text("".join(json.dumps(body) + "\n" for body in bodies))
        start = time.perf_counter()
        subprocess.run([program, "batch", *model, "-i", requests, "-o", results], check=True, capture_output=True)
        seconds = time.perf_counter() - start
        records = map(json.loads, results.read_bytes().splitlines())
        return seconds, [record["response"]["body"]["choices"][0]["text"] for record in records]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub id or a folder")
    parser.add_argument("--program", default=str(BUILD / "tombola"))
    parser.add_argument("--lines", type=int, default=2000)
    parser.add_argument("--max-tokens", type=int, default=8, help="each reply has from 1 to this many")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    folder = arguments.model if Path(arguments.model).is_dir() else download(arguments.model)
    model, bodies = [str(folder), "--device", "cpu"], make_bodies(arguments.lines, arguments.max_tokens)

    times: dict[str, list[float]] = {"HTTP": [], "batch": []}
    for _ in range(arguments.rounds):
        http, batch = (way(arguments.program, model, bodies) for way in (over_http, as_a_batch))
        if http[1] != batch[1]:
            raise RuntimeError("the replies differ")
        times["HTTP"].append(http[0])
        times["batch"].append(batch[0])
    print(f"{arguments.lines} lines on {describe_cpus()}")
    for name, seconds in times.items():
        print(f"{name}: {statistics.median(seconds):.2f} s, from {min(seconds):.2f} to {max(seconds):.2f}")


if __name__ == "__main__":
    main()
