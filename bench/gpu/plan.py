"""What scripts/gpu-check runs: the real thing, or a rehearsal of it that is small enough for the emulator."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import checkpoints

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-gpu" / "build"
FORWARD_MODEL, SERVED_MODEL = "Llama-3.1-8B", "Qwen3-0.6B"
TESTED_MODELS = [SERVED_MODEL, "Qwen2.5-0.5B", FORWARD_MODEL, "GPT-2"]
TESTED_LAYERS = 4
SPARSE_MODEL = "Qwen3-30B-A3B"  # only its first layers: all of it would not fit the disk
SPARSE_SIZES = {
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}
LONG_MODEL = FORWARD_MODEL  # its RoPE is scaled for long contexts


@dataclass(frozen=True)
class Batch:
    """One forward pass: so many sequences, each computing `n_tokens` after `depth` cached ones."""

    n_sequences: int
    n_tokens: int
    depth: int

    def __str__(self) -> str:
        return f"{self.n_sequences}x{self.n_tokens}@{self.depth}"


@dataclass(frozen=True)
class Plan:
    rehearsal: bool = False
    n_rounds: int = 15
    n_vocab: int = 151936
    sampler_rows: tuple[int, ...] = (1, 32, 256)
    # Each with the share of its limit that is its target.
    batches: tuple[tuple[Batch, float], ...] = (
        (Batch(1, 1, 128), 0.80),
        (Batch(64, 1, 1000), 0.70),
        (Batch(256, 1, 1000), 0.70),
        (Batch(1, 4096, 0), 0.65),
        # Halfway through a prefill of 32,768 tokens, and a short turn after all of them.
        (Batch(1, 4096, 16384), 0.50),
        (Batch(1, 64, 32768), 0.50),
    )
    int4_batches: tuple[tuple[Batch, float], ...] = ((Batch(1, 1, 128), 0.65),)
    sparse_batches: tuple[tuple[Batch, float], ...] = ((Batch(64, 1, 1000), 0.60), (Batch(256, 1, 1000), 0.60))
    n_clients: int = 256
    n_scored_tokens: int = 1000
    n_long_tokens: int = 32768
    n_long_cache_tokens: int = 600_000  # the later layers lie beyond the reach of a 32-bit offset
    matrix_side: int = 8192

    @property
    def name(self) -> str:
        return "rehearsal" if self.rehearsal else "gpu"

    @property
    def patience(self) -> int:
        """Multiplies every time limit: a rehearsal's machine may have two cores."""
        return 8 if self.rehearsal else 1

    @property
    def torch_device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    @property
    def programs(self) -> Path:
        """The folder of the `tombola` to run."""
        return BUILD / "tests" / "cuda" if self.rehearsal else BUILD

    def tool(self, name: str) -> Path:
        return BUILD / "tests" / "cuda" / (name if self.rehearsal else f"gpu_{name}")

    def kernel_tests(self) -> list[str]:
        listing = BUILD / "tests" / "cuda" / "gpu_tests.txt"
        return listing.read_text().split() if listing.exists() else []

    def tools(self) -> list[Path]:
        return [self.tool(name) for name in [*self.kernel_tests(), "forward_time", "sampler_time"]]

    def checkpoint(self, name: str, n_layers: int | None = None) -> Path:
        if name == "GPT-2":
            sizes = {"n_layer": n_layers, "n_embd": 768, "n_inner": 3072, "n_head": 12, "vocab_size": 50257}
            return Path(checkpoints.tiny_checkpoint("gpt2", dtype="bfloat16", **({} if self.rehearsal else sizes)))
        if name == SPARSE_MODEL:
            layers: dict[str, Any] = {"num_hidden_layers": n_layers, "mlp_only_layers": []}
            shape = layers | ({} if self.rehearsal else SPARSE_SIZES)
            return Path(checkpoints.tiny_checkpoint("qwen3_moe", dtype="bfloat16", **shape))
        changes: dict[str, Any] = {"num_hidden_layers": n_layers} if n_layers else {}
        if self.rehearsal:
            changes = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 96, "head_dim": 32}
            changes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 2048}
            # The served workload's ids go up to 30,000.
            changes |= {"vocab_size": 30000 if name == SERVED_MODEL and not n_layers else 512}
        return Path(checkpoints.real_shape_checkpoint(name, **changes))


REHEARSAL = Plan(
    rehearsal=True,
    n_rounds=2,
    n_vocab=3001,
    sampler_rows=(1, 4, 8),
    batches=((Batch(1, 1, 16), 0.80), (Batch(8, 1, 50), 0.70), (Batch(1, 64, 0), 0.65), (Batch(1, 16, 600), 0.50)),
    int4_batches=((Batch(1, 1, 16), 0.65),),
    sparse_batches=((Batch(8, 1, 50), 0.60),),
    n_clients=4,
    n_scored_tokens=100,
    n_long_tokens=1100,
    n_long_cache_tokens=8192,
    matrix_side=128,
)
PLANS = {plan.name: plan for plan in (Plan(), REHEARSAL)}
