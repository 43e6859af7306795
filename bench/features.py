"""What Tombola's features cost or save, each beside its plain twin in interleaved rounds."""

import argparse
import functools
import http.client
import itertools
import json
import random
import resource
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import workloads
from limits import Model
from servers import DEFAULT_MODEL, TIMEOUT, Server, describe_cpus, download, start_tombola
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
DRAFTED_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
QUESTIONS = {
    "chat": [
        "Explain to a ten-year-old why the seasons change.",
        "I have a job interview tomorrow and I am nervous. How should I prepare?",
    ],
    "code": [
        "Write a Python function that merges two sorted lists into one sorted list.",
        "Write a JavaScript class for a queue, with enqueue, dequeue and size methods.",
    ],
}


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


def rate_on(server: Server, workload: workloads.Workload, generator: random.Random) -> float:
    return server.rate(workload.requests(generator), workload.counted)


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


def int8(bench: Bench) -> None:
    with (
        start_tombola("Tombola unpacked", bench.folder, "--no-speculation", "--no-weight-packing") as wide,
        start_tombola("Tombola int8", bench.folder, "--no-speculation", "--quantization", "int8") as narrow,
    ):
        for name in ("single", "prefill"):
            trials = [functools.partial(rate_on, server, workloads.WORKLOADS[name]) for server in (narrow, wide)]
            print(f"`{name}` in int8: {bench.ratio(*trials):.2f}× the rate of plain 16-bit weights")


def packing(bench: Bench) -> None:
    flags = ["--no-speculation", "--no-weight-packing"]
    with bench.plain() as packed, start_tombola("Tombola unpacked", bench.folder, *flags) as unpacked:
        print(f"Packed weights: {packed.megabytes():.0f} MB resident at start, against {unpacked.megabytes():.0f}")
        for name in ("single", "batch", "prefill"):
            workload = workloads.WORKLOADS[name]
            trials = [functools.partial(rate_on, server, workload) for server in (packed, unpacked)]
            print(f"`{name}` with packed weights: {bench.ratio(*trials):.3f}× the rate")


def write_adapter(folder: Path, base: Path, rank: int, seed: int) -> None:
    """On every matrix of the base's layers, in float32 as PEFT saves it."""
    import numpy as np
    from safetensors import safe_open
    from safetensors.numpy import save_file

    generator = np.random.default_rng(seed)
    tensors = {}
    for shard in base.glob("model*.safetensors"):
        stored: Any = safe_open(shard, "numpy")
        for name in stored.keys():  # noqa: SIM118
            if ".layers." in name and len(shape := stored.get_slice(name).get_shape()) == 2:
                for factor, size in (("lora_A", (rank, shape[1])), ("lora_B", (shape[0], rank))):
                    key = f"base_model.model.{name.removesuffix('weight')}{factor}.weight"
                    tensors[key] = generator.standard_normal(size, np.float32) * 0.02
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": rank, "lora_alpha": rank}))


def adapters(bench: Bench) -> None:
    n_adapters, rank = 8, 16

    def adapted(generator: random.Random) -> list[Body]:
        return [body | {"model": str(i % n_adapters)} for i, body in enumerate(workloads.batch(generator))]

    with tempfile.TemporaryDirectory() as folder, bench.plain() as plain:
        for i in range(n_adapters):
            write_adapter(Path(folder, str(i)), bench.folder, rank, i)
        with start_tombola("Tombola LoRA", bench.folder, "--no-speculation", "--lora-dir", folder) as server:
            server.rate([body | {"max_tokens": 1} for body in adapted(random.Random(0))], "completion_tokens")
            kept = bench.ratio(rate_of(server, adapted), rate_of(plain, workloads.batch))
    print(f"`batch` over {n_adapters} adapters of rank {rank}: {kept:.2f}× the rate with LoRA off")


def chat_prompt(question: str, answer: str = "") -> str:
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{answer}"


def speculation(bench: Bench) -> None:
    def chat(question: str, answer: str = "", **fields: object) -> Callable[[random.Random], list[Body]]:
        body = {**workloads.NEUTRAL, "prompt": chat_prompt(question, answer), "max_tokens": 90, **fields}
        return lambda generator: [{**body, "cache_salt": str(generator.random())}]

    tasks = {
        "copying a passage": chat(f"Repeat this text exactly:\n\n{PASSAGE}", "The lighthouse on", temperature=0),
        "writing a story": chat("Write a story about a fox who learns to sail.", seed=1),
    }
    with bench.plain() as plain, start_tombola("Tombola", bench.folder) as guessing:
        for name, task in tasks.items():
            print(f"Speculation, {name}: {bench.ratio(rate_of(guessing, task), rate_of(plain, task)):.2f}× the rate")


def time_reply(server: Server, body: Body) -> tuple[float, Any]:
    with server.awake():
        start = time.perf_counter()
        reply = server.complete(body)
        return time.perf_counter() - start, reply


def compare_replies(plain: Server, guessing: Server, bodies: list[Body]) -> tuple[float, float]:
    """Tokens a second on each, prompts included, one request at a time."""
    plain_seconds = guessing_seconds = n_tokens = 0.0
    for body in bodies:
        (slow, expected), (fast, reply) = time_reply(plain, body), time_reply(guessing, body)
        if reply["choices"] != expected["choices"]:
            raise RuntimeError("the draft model changed a reply")
        plain_seconds, guessing_seconds = plain_seconds + slow, guessing_seconds + fast
        n_tokens += reply["usage"]["completion_tokens"]
    return n_tokens / plain_seconds, n_tokens / guessing_seconds


def draft(bench: Bench) -> None:
    """`--model` is the draft, for a larger model of its vocabulary."""

    def counts() -> list[float]:
        names = ("drafts", "draft_tokens", "accepted_tokens", "computed_tokens")
        return guessing.metrics(*(f"spec_decode_num_{name}_total" for name in names))

    def since(before: list[float]) -> list[float]:
        return [now - then for now, then in zip(counts(), before, strict=True)]

    def full_batch(generator: random.Random) -> list[Body]:
        return [workloads.request(generator, 4, 16) for _ in range(32)]

    target, config = download(DRAFTED_MODEL), json.dumps({"model": str(bench.folder), "quantization": "int8"})
    with (
        start_tombola("Tombola", target, "--no-speculation") as plain,
        start_tombola("Tombola with a draft", target, "--speculative-config", config) as guessing,
    ):
        for temperature, (kind, questions) in itertools.product((0, 0.7), QUESTIONS.items()):
            fields = {"max_tokens": 96, "temperature": temperature, "return_token_ids": True}
            bodies = [
                {**fields, "prompt": chat_prompt(question), "seed": seed, "cache_salt": f"{seed} {temperature}"}
                for seed, question in enumerate(questions * bench.n_rounds)
            ]
            before = counts()
            slow, fast = compare_replies(plain, guessing, bodies)
            n_drafts, n_guesses, n_hits, _ = since(before)
            print(
                f"A draft model, {kind} at temperature {temperature}: {fast / slow:.2f}× the rate, {fast:.1f} tokens/s "
                f"against {slow:.1f}; {n_hits:.0f} of {n_guesses:.0f} guesses hit, in {n_drafts:.0f} steps"
            )
        before = counts()
        kept = bench.ratio(rate_of(guessing, full_batch), rate_of(plain, full_batch))
        print(f"A draft model, 32 requests at once: {kept:.3f}× the rate; it computed {since(before)[3]:.0f} tokens")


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
    def arrivals(body: Body, done: threading.Event | None = None) -> list[float]:
        """When each token came, until the reply ends or the client is `done`."""
        times = []
        with server.open({**body, "stream": True}) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    times.append(time.perf_counter())
                if done and done.is_set():
                    break
        return times

    def first_token(length: int) -> float:
        start = time.perf_counter()
        return arrivals(workloads.request(generator, length, 1))[0] - start

    def beside_a_stream(length: int) -> tuple[float, list[float], list[float]]:
        """The prompt's seconds, and the stream's gaps before it came and from then on."""
        done = threading.Event()
        stream = clients.submit(arrivals, workloads.request(generator, 16, 4000), done)
        time.sleep(0.5)
        start, seconds = time.perf_counter(), first_token(length)
        done.set()
        gaps = [(later > start, later - earlier) for earlier, later in itertools.pairwise(stream.result())]
        return seconds, [gap for is_late, gap in gaps if not is_late], [gap for is_late, gap in gaps if is_late]

    generator = random.Random(1)
    with bench.plain() as server, server.awake(), ThreadPoolExecutor() as clients:
        print(f"Time to first token: {first_token(16):.3f} s for 16 tokens, {first_token(2000):.2f} s for 2,000")
        for length in (2000, 6000):
            slowdowns, quiet, busy = [], [], []
            for _ in range(bench.n_rounds):
                seconds, before, during = beside_a_stream(length)
                slowdowns.append(seconds / first_token(length))
                quiet += before
                busy += during
            usual, worst = statistics.median(quiet), statistics.quantiles(busy, n=100, method="inclusive")[98]
            print(
                f"A stream's gaps while a prompt of {length:,} tokens arrives: the 99th percentile is "
                f"{worst / usual:.1f}× its median of {usual * 1000:.1f} ms alone, and the median "
                f"{statistics.median(busy) / usual:.1f}×; the prompt takes {statistics.median(slowdowns):.3f}× its time"
            )


def fairness(bench: Bench) -> None:
    def seconds_for(body: Body) -> float:
        start = time.perf_counter()
        server.complete(body)
        return time.perf_counter() - start

    loads: dict[str, Callable[[random.Random], Body]] = {
        "128 long choices": lambda generator: workloads.request(generator, 32, 96, n=128),
        "a prompt of 8,000 tokens": lambda generator: workloads.request(generator, 8000, 1),
    }
    generator = random.Random(1)
    with bench.plain() as server, server.awake(), ThreadPoolExecutor() as clients:
        for name, load in loads.items():
            rounds = []
            for _ in range(bench.n_rounds):
                large = clients.submit(seconds_for, load(generator))
                time.sleep(0.5)
                small = seconds_for(workloads.request(generator, 16, 8))
                rounds.append((small / large.result(), small, large.result()))
            share, small, whole = statistics.median_low(rounds)
            print(f"A small request behind {name}: {small:.2f} s of their {whole:.1f} s, or {share:.1%}")


def poll_health(server: Server, done: threading.Event) -> list[float]:
    """The seconds that each answer took, on a new connection as a probe's is."""
    waits = []
    while not done.wait(0.1):
        start = time.perf_counter()
        with closing(http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=TIMEOUT)) as probe:
            probe.request("GET", "/health")
            if (status := probe.getresponse().status) != 200:
                raise RuntimeError(f"/health gave {status}")
        waits.append(time.perf_counter() - start)
    return waits


def stream_all(server: Server, bodies: list[Body], n_clients: int) -> tuple[float, list[list[int]], list[float]]:
    """Returns the seconds taken, each reply's tokens, and how long each answer of /health took meanwhile."""

    def tokens_of(body: Body) -> list[int]:
        with server.open({**body, "stream": True, "return_token_ids": True}) as reply:
            chunks = [json.loads(line[6:]) for line in reply if line.startswith(b"data: {")]
        if len(chunks) != body["max_tokens"] or "error" in chunks[-1]:
            raise RuntimeError(f"a stream ended with {chunks[-1:]}")
        return [chunk["choices"][0]["token_ids"][0] for chunk in chunks]

    done = threading.Event()
    with ThreadPoolExecutor(1) as prober, ThreadPoolExecutor(n_clients) as clients:
        waits = prober.submit(poll_health, server, done)
        start = time.perf_counter()
        try:
            replies = list(clients.map(tokens_of, bodies))
        finally:
            done.set()
        return time.perf_counter() - start, replies, waits.result()


def streams(bench: Bench) -> None:
    """One long round. Half of the twin runs before the crowd and half after it, so that drift cancels."""
    n_streams, n_places, n_out = 1000, 64, 16
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    generator = random.Random(1)
    # A prompt shorter than a KV block is never cached, so both sides can send the same requests.
    bodies = [workloads.request(generator, 8, n_out) for _ in range(n_streams)]
    flags = ["--no-speculation", "--max-num-seqs", str(n_places)]
    with start_tombola("Tombola", bench.folder, *flags) as server, server.awake():
        stream_all(server, bodies[:n_places], n_places)
        seconds_before, first_half, _ = stream_all(server, bodies[: n_streams // 2], n_places)
        seconds, replies, waits = stream_all(server, bodies, n_streams)
        seconds_after, second_half, _ = stream_all(server, bodies[n_streams // 2 :], n_places)
    if replies != first_half + second_half:
        raise RuntimeError("the crowd changed a stream's tokens")
    print(
        f"{n_streams:,} streams at once: {n_streams * n_out / seconds:.0f} tokens/s, "
        f"{(seconds_before + seconds_after) / seconds:.3f}× the rate of a full batch of {n_places} with no queue"
    )
    print(f"/health meanwhile: {len(waits)} answers, the slowest in {max(waits, default=0) * 1000:.0f} ms")


FEATURES = {
    feature.__name__: feature
    for feature in (
        schema,
        guidance,
        int8,
        packing,
        adapters,
        speculation,
        draft,
        long_prefill,
        crowd,
        streams,
        latency,
        fairness,
    )
}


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
