"""The benchmark's requests. Prompts are seeded random token ids, new in every round so that no cache carries over."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Body = dict[str, Any]

# Ordinary tokens in every vocabulary that we measure.
FIRST_TOKEN, LAST_TOKEN = 300, 30000
# Peers have other defaults, so every neutral value is sent.
NEUTRAL: Body = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "ignore_eos": True}


@dataclass(frozen=True)
class Workload:
    """`requests` are all sent at once. `counted` is the usage field whose total, over the time taken, is the rate."""

    requests: Callable[[random.Random], list[Body]]
    counted: str = "completion_tokens"


def tokens(generator: random.Random, count: int) -> list[int]:
    return [generator.randrange(FIRST_TOKEN, LAST_TOKEN) for _ in range(count)]


def request(generator: random.Random, n_in: int, n_out: int, **fields: Any) -> Body:
    seed = generator.randrange(1 << 31)
    return {**NEUTRAL, "prompt": tokens(generator, n_in), "max_tokens": n_out, "seed": seed, **fields}


def single(generator: random.Random) -> list[Body]:
    return [request(generator, 16, 128, temperature=0.8, top_p=0.95)]


def batch(generator: random.Random, n_clients: int = 32) -> list[Body]:
    kinds: list[Body] = [{"temperature": 0.0}, {"top_k": 40}, {"top_p": 0.95}, {"min_p": 0.05}]
    return [request(generator, 32, 64, **kinds[i % len(kinds)]) for i in range(n_clients)]


def prefill(generator: random.Random) -> list[Body]:
    return [request(generator, 2000, 1)]


def rollout(generator: random.Random) -> list[Body]:
    return [request(generator, 256, 64, n=8, logprobs=1) for _ in range(4)]


def score(generator: random.Random) -> list[Body]:
    context = tokens(generator, 256)
    questions = [context + tokens(generator, 32) for _ in range(4)]
    prompts = [question + tokens(generator, 8) for question in questions for _ in range(4)]
    return [request(generator, 0, 1, prompt=prompts, temperature=0.0, echo=True, logprobs=1)]


WORKLOADS = {
    "single": Workload(single),
    "batch": Workload(batch),
    "prefill": Workload(prefill, "prompt_tokens"),
    "rollout": Workload(rollout),
    "score": Workload(score, "prompt_tokens"),
}


def prompts_of(body: Body) -> list[Any]:
    return list(body["prompt"]) if isinstance(body["prompt"][0], list) else [body["prompt"]]


def expected_tokens(body: Body, counted: str) -> int:
    if counted == "prompt_tokens":
        return sum(map(len, prompts_of(body)))
    return int(len(prompts_of(body)) * body.get("n", 1) * body["max_tokens"])
