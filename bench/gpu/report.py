"""The report of scripts/gpu-check, as Markdown."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from plan import SERVED_MODEL, STEP_MODEL, Plan

SAMPLER_KINDS = ["greedy", "top-k", "top-p", "mixed"]
Row = list[str]


@dataclass
class Outcome:
    name: str
    verdict: str  # passed, FAILED, OUT OF TIME or skipped
    seconds: float = 0
    output: str = ""

    @property
    def is_bad(self) -> bool:
        return self.verdict.isupper()


def table(header: Row, rows: list[Row]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


class Report:
    def __init__(self, plan: Plan, revision: str) -> None:
        self.plan, self.revision = plan, revision
        self.outcomes: list[Outcome] = []
        self.measured: dict[str, Any] = {}  # by the name of a function in measure.py

    def cell(self, form: str, compute: Callable[[dict[str, Any]], object]) -> str:
        """A rehearsal computes each figure, and shows none: the emulator's times say nothing about a GPU."""
        try:
            value = compute(self.measured)
        except KeyError:
            return "not measured"
        text = ("met" if value else "**missed**") if isinstance(value, bool) else form.format(value)
        return "rehearsed" if self.plan.rehearsal else text

    def sampler_row(self, n_rows: int) -> Row:
        def ours(kind: str) -> str:
            return self.cell("{:.0f}", lambda m: m["sampler"][f"{kind}/{n_rows}"] * 1e6)

        def mixed(m: dict[str, Any]) -> float:
            return float(m["sampler"][f"mixed/{n_rows}"])

        def sort(m: dict[str, Any]) -> float:
            return float(m["limits"]["sort_seconds"][str(n_rows)])

        target = "under 150 µs and 10×: " + self.cell("", lambda m: mixed(m) < 150e-6 and sort(m) >= 10 * mixed(m))
        return [
            str(n_rows),
            *map(ours, SAMPLER_KINDS),
            self.cell("{:.1f}", lambda m: 4e6 * n_rows * self.plan.n_vocab / m["limits"]["bytes_per_second"]),
            self.cell("{:.0f}", lambda m: sort(m) * 1e6),
            self.cell("{:.1f}×", lambda m: sort(m) / mixed(m)),
            target if n_rows == max(self.plan.sampler_rows) else "",
        ]

    def step_row(self, name: str, target: float) -> Row:
        def share(m: dict[str, Any]) -> float:
            step, limits = m["steps"][name], m["limits"]
            least = max(step["bytes"] / limits["bytes_per_second"], step["flops"] / limits["flops_per_second"])
            return float(least / step["seconds"])

        def price(m: dict[str, Any]) -> float:
            return float(m["steps"][name]["seconds"] / m["unpinned_steps"][name]["seconds"] - 1)

        return [
            name,
            self.cell("{:.2f}", lambda m: m["steps"][name]["seconds"] * 1e3),
            self.cell("{:.0%}", share),
            f"{target:.0%}: " + self.cell("", lambda m: share(m) >= target),
            self.cell("{:.2f}", lambda m: m["unpinned_steps"][name]["seconds"] * 1e3),
            self.cell("{:+.1%}", price),
            "5%: " + self.cell("", lambda m: price(m) <= 0.05),
        ]

    def served_row(self) -> Row:
        def ratio(m: dict[str, Any]) -> float:
            return float(m["served"]["tokens_per_second"] / m["generate_batch"]["tokens_per_second"])

        return [
            self.cell("{:,.0f}", lambda m: m["served"]["tokens_per_second"]),
            self.cell("{:,.0f}", lambda m: m["generate_batch"]["tokens_per_second"]),
            self.cell("{:.1f}×", ratio),
            "3×: " + self.cell("", lambda m: ratio(m) >= 3),
            self.cell("{:.1%}", lambda m: m["served"]["idle"]),
            "under 5%: " + self.cell("", lambda m: m["served"]["idle"] < 0.05),
        ]

    def paragraphs(self) -> Iterator[str]:
        plan = self.plan
        if plan.rehearsal:
            yield "# Rehearsal of the GPU check"
            yield "**No GPU was used.** This ran on the CPU emulator with tiny models, and it holds no GPU figures."
        else:
            yield "# GPU check"
        facts = {"revision": self.revision} | self.measured.get("machine", {})
        yield "\n".join(f"- {name}: {value}" for name, value in facts.items())
        yield table(["Step", "Result", "Seconds"], [[o.name, o.verdict, f"{o.seconds:.0f}"] for o in self.outcomes])

        yield "## Limits, measured with PyTorch"
        bandwidth = self.cell("{:.2f}", lambda m: m["limits"]["bytes_per_second"] / 1e12)
        rate = self.cell("{:.0f}", lambda m: m["limits"]["flops_per_second"] / 1e12)
        yield table(["Copy, TB/s read and written", "bfloat16 matmul, TFLOP/s"], [[bandwidth, rate]])

        yield f"## The sampler alone: {plan.n_vocab:,} logits, µs on the device"
        header = ["Rows", *SAMPLER_KINDS, "One read", "torch.sort", "Sort over mixed", "Target"]
        yield table(header, [self.sampler_row(n_rows) for n_rows in plan.sampler_rows])

        yield f"## Forward passes of {STEP_MODEL}"
        header = ["Sequences x tokens @ depth", "ms", "Share of the limit", "Target", "Unpinned, ms", "Cost", "Target"]
        yield table(header, [self.step_row(str(step), target) for step, target in plan.steps])

        yield f"## `batch` with {plan.n_clients} clients on {SERVED_MODEL}, tokens a second"
        yield table(["Tombola", "generate_batch", "Ratio", "Target", "GPU idle", "Target"], [self.served_row()])

        for outcome in self.outcomes:
            if outcome.verdict != "passed" and outcome.output.strip():
                yield f"## {outcome.name}: {outcome.verdict}"
                yield f"````\n{outcome.output[-6000:].strip()}\n````"

    def __str__(self) -> str:
        return "\n\n".join(self.paragraphs()) + "\n"
