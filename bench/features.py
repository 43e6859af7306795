"""What Tombola's features cost or save, each beside its plain twin in interleaved rounds."""

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import workloads
from limits import Model
from servers import DEFAULT_MODEL, Server, describe_cpus, download, start_tombola
from workloads import Body

Trial = Callable[[random.Random], float]

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 30},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["cook", "pilot", "teacher"]},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["name", "age", "role", "tags"],
    "additionalProperties": False,
}
# Too long to finish, so that every choice draws as many tokens as a plain one.
SCHEMA = {"type": "array", "items": PERSON, "minItems": 30}
PASSAGE = (
    "The lighthouse on the northern cape was built in 1874, after three ships were lost in a single winter. "
    "Its keepers lived at the foot of the tower, grew potatoes behind a wall, and rowed to the village for oil "
    "and letters. The lamp was made electric in 1931, and the last keeper left forty years later. Today the cottage is "
    "a small museum, and visitors may climb the steps to the gallery on calm days."
)


class Bench:
    def __init__(self, folder: Path, n_rounds: int) -> None:
        self.folder, self.n_rounds = folder, n_rounds

    def ratio(self, numerator: Trial, denominator: Trial) -> float:
        """The median over the rounds. Each trial gets prompts of its own, so no cache carries over."""
        generator = random.Random(1)
        return statistics.median(numerator(generator) / denominator(generator) for _ in range(self.n_rounds))

    def plain(self) -> Server:
        return start_tombola("Tombola", self.folder, "--no-speculation")


def rate_of(server: Server, workload: Callable[[random.Random], list[Body]], **fields: object) -> Trial:
    return lambda generator: server.rate([body | fields for body in workload(generator)], "completion_tokens")


def schema(bench: Bench) -> None:
    with bench.plain() as server:
        constrained = rate_of(server, workloads.batch, structured_outputs={"json": SCHEMA})
        constrained(random.Random(0))
        print(f"`batch` with a JSON schema: {bench.ratio(constrained, rate_of(server, workloads.batch)):.3f}× the rate")


def guidance(bench: Bench) -> None:
    for workload in (workloads.single, workloads.batch):
        with bench.plain() as server:
            cost = bench.ratio(rate_of(server, workload), rate_of(server, workload, cfg_scale=1.5))
        print(f"`{workload.__name__}` with guidance: {cost:.2f}× the time")


def speculation(bench: Bench) -> None:
    def chat(question: str, answer: str = "", **fields: object) -> Callable[[random.Random], list[Body]]:
        prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{answer}"
        body = {**workloads.NEUTRAL, "prompt": prompt, "max_tokens": 90, **fields}
        return lambda generator: [{**body, "cache_salt": str(generator.random())}]

    tasks = {
        "copying a passage": chat(f"Repeat this text exactly:\n\n{PASSAGE}", "The lighthouse on", temperature=0),
        "writing a story": chat("Write a story about a fox who learns to sail.", seed=1),
    }
    with bench.plain() as plain, start_tombola("Tombola", bench.folder) as guessing:
        for name, task in tasks.items():
            print(f"Speculation, {name}: {bench.ratio(rate_of(guessing, task), rate_of(plain, task)):.2f}× the rate")


def long_prefill(bench: Bench) -> None:
    def flop_rate(server: Server, length: int) -> Trial:
        def trial(generator: random.Random) -> float:
            bodies = [workloads.request(generator, length, 1)]
            return server.rate(bodies, "prompt_tokens") / length * Model(bench.folder).flops(bodies)

        return trial

    with bench.plain() as server:
        kept = bench.ratio(flop_rate(server, 8000), flop_rate(server, 800))
    print(f"Prefill of 8,000 tokens: {kept:.2f}× the FLOP rate at 800")


def crowd(bench: Bench) -> None:
    # A pool that both loads fill, so that any growth is not KV.
    with start_tombola("Tombola", bench.folder, "--no-speculation", "--kv-cache-tokens", "6400") as server:
        few = rate_of(server, workloads.batch)
        for seed in range(3):
            few(random.Random(f"fill {seed}"))
        before = server.megabytes()
        gain = bench.ratio(rate_of(server, lambda generator: workloads.batch(generator, 320)), few)
        print(f"`batch` with 320 clients: {gain:.2f}× the rate with 32, in {server.megabytes() - before:.0f} MB more")


def latency(bench: Bench) -> None:
    def arrivals(body: Body) -> list[float]:
        start = time.perf_counter()
        with server.open({**body, "stream": True}) as reply:
            return [
                time.perf_counter() - start for line in reply if line.startswith(b"data: {") and json.loads(line[6:])
            ]

    generator = random.Random(1)
    with bench.plain() as server, server.awake(), ThreadPoolExecutor() as clients:
        alone = arrivals(workloads.single(generator)[0])
        stream = clients.submit(arrivals, workloads.single(generator)[0])
        time.sleep(alone[len(alone) // 4])
        first_tokens = [arrivals(workloads.prefill(generator)[0])[0] for _ in range(3)]
        times = stream.result()
    gaps = [later - earlier for earlier, later in zip(times, times[1:], strict=False)]
    print(f"Time to first token: {alone[0]:.3f} s for 16 tokens, {statistics.median(first_tokens):.2f} s for 2,000")
    worst = statistics.quantiles(gaps, n=100)[98]
    print(f"A stream's gaps while those arrive: median {statistics.median(gaps):.3f} s, 99th percentile {worst:.2f} s")


FEATURES = {feature.__name__: feature for feature in (schema, guidance, speculation, long_prefill, crowd, latency)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=list(FEATURES), help=f"any of {', '.join(FEATURES)}")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub id")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.features) - set(FEATURES):
        parser.error(f"no such feature: {', '.join(sorted(unknown))}")
    print(describe_cpus())
    for name in arguments.features:
        FEATURES[name](Bench(download(arguments.model), arguments.rounds))


if __name__ == "__main__":
    main()
