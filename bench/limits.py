"""What a workload needs of memory and arithmetic, and so the best rate that this machine could give it."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from workloads import Body, expected_tokens, prompts_of


@dataclass(frozen=True)
class Machine:
    bytes_a_second: float
    flops_a_second: float  # in float32 or bfloat16, whichever is faster: int8 can beat it

    @staticmethod
    def measure(build: Path) -> "Machine":
        return Machine(*map(float, subprocess.check_output([build / "bench" / "limits"]).split()))

    @staticmethod
    def typical(readings: list["Machine"]) -> "Machine":
        return Machine(
            median(each.bytes_a_second for each in readings), median(each.flops_a_second for each in readings)
        )


class Model:
    """A model of Llama's shape."""

    def __init__(self, folder: Path, n_bytes: int | None = None) -> None:
        """`n_bytes` is the size of its weights, if they are not in 16 bits."""
        config = json.loads((folder / "config.json").read_text())
        width, n_layers, n_heads = config["hidden_size"], config["num_hidden_layers"], config["num_attention_heads"]
        head_size = config.get("head_dim") or width // n_heads
        projections = 2 * (n_heads + config["num_key_value_heads"]) * head_size + 3 * config["intermediate_size"]
        self.layer_weights: int = n_layers * width * projections
        self.head_weights: int = width * config["vocab_size"]
        self.n_bytes: int = n_bytes or 2 * (self.layer_weights + self.head_weights)
        self.cached_values: int = 2 * n_layers * config["num_key_value_heads"] * head_size  # for each token
        self.flops_a_key: int = 4 * n_layers * n_heads * head_size

    def flops(self, bodies: list[Body]) -> float:
        """A position that several prompts share counts once."""
        positions: list[int] = []
        n_logit_rows = 0
        for body in bodies:
            tree: dict[int, object] = {}
            for prompt in prompts_of(body):
                node = tree
                for position, token in enumerate(prompt):
                    if token not in node:
                        positions.append(position)
                        n_logit_rows += bool(body.get("echo"))
                    node = node.setdefault(token, {})  # type: ignore[assignment]
                positions += [*range(len(prompt), len(prompt) + body["max_tokens"] - 1)] * body.get("n", 1)
            n_logit_rows += expected_tokens(body, "completion_tokens")
        products = 2 * (self.layer_weights * len(positions) + self.head_weights * n_logit_rows)
        return products + self.flops_a_key * sum(position + 1 for position in positions)

    def best_rate(self, machine: Machine, bodies: list[Body], counted: str) -> float:
        """Each step reads the weights once."""
        bytes_read = self.n_bytes * max(int(body["max_tokens"]) for body in bodies)
        seconds = max(bytes_read / machine.bytes_a_second, self.flops(bodies) / machine.flops_a_second)
        return sum(expected_tokens(body, counted) for body in bodies) / seconds
