"""What a workload needs of memory and arithmetic, and so the best rate that this machine could give it."""

import json
import math
import re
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


def _matrix_sizes(folder: Path) -> dict[str, int]:
    from safetensors import safe_open

    shapes: dict[str, list[int]] = {}
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "np") as file:
            shapes |= {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    return {name: math.prod(shape) for name, shape in shapes.items() if len(shape) > 1}


class Model:
    """Its matrices and its attention. The scans of recurrent layers are not counted."""

    def __init__(self, folder: Path, n_bytes: int | None = None) -> None:
        """`n_bytes` is the size of its weights, if they are not in 16 bits."""
        config = json.loads((folder / "config.json").read_text())
        width, n_heads = config["hidden_size"], config["num_attention_heads"]
        head_size = config.get("head_dim") or width // n_heads
        layers = {name: size for name, size in _matrix_sizes(folder).items() if ".layers." in name}
        n_attending = sum(name.endswith("k_proj.weight") for name in layers)
        self.chosen_share: float = config.get("num_experts_per_tok", 1) / config.get("num_local_experts", 1)
        self.expert_weights: int = sum(
            size for name, size in layers.items() if re.search(r"\.experts\.|moe\.\w+_linear", name)
        )
        self.layer_weights: float = sum(layers.values()) - (1 - self.chosen_share) * self.expert_weights  # for a token
        self.head_weights: int = width * config["vocab_size"]
        self.all_weights: int = sum(layers.values()) + self.head_weights
        self.n_bytes: int = n_bytes or 2 * self.all_weights
        self.cached_values: int = 2 * n_attending * config["num_key_value_heads"] * head_size  # for each token
        self.flops_a_key: int = 4 * n_attending * n_heads * head_size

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
        """Each step reads the weights once, but for the experts that none of its rows is expected to choose."""
        n_rows = sum(len(prompts_of(body)) * body.get("n", 1) for body in bodies)
        unread = self.expert_weights * (1 - self.chosen_share) ** n_rows / self.all_weights
        bytes_read = self.n_bytes * (1 - unread) * max(int(body["max_tokens"]) for body in bodies)
        seconds = max(bytes_read / machine.bytes_a_second, self.flops(bodies) / machine.flops_a_second)
        return float(sum(expected_tokens(body, counted) for body in bodies) / seconds)
