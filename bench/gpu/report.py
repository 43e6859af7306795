"""The report of scripts/gpu-check, as Markdown, and the log that goes beside it."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from plan import FORWARD_MODEL, SERVED_MODEL, SPARSE_MODEL, TESTED_LAYERS, Plan
from results import Outcome, Results

SAMPLER_KINDS = ["greedy", "top-k", "top-p", "mixed"]
MAX_WARNINGS = 100
Row = list[str]


def table(header: Row, rows: list[Row]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


class Report:
    def __init__(self, plan: Plan, results: Results, step_names: list[str]) -> None:
        self.plan, self.results, self.step_names = plan, results, step_names

    def outcomes(self) -> list[Outcome]:
        steps = self.results.steps
        return [outcome for name in self.step_names if name in steps for outcome in steps[name].outcomes]

    def summary(self) -> str:
        """Steps may come from several calls, so each says what it ran on."""

        def row(name: str) -> Row:
            if not (step := self.results.steps.get(name)):
                return [name, "not run", "", "", ""]
            return [name, step.verdict, "" if step.seconds is None else f"{step.seconds:.0f}", step.sources, step.gpu]

        return table(["Step", "Result", "Seconds", "Sources", "GPU"], list(map(row, self.step_names)))

    def warnings(self) -> list[str]:
        """Ours tell of slow paths that a passing step would hide."""
        found = (
            f"{outcome.name}: {text}"
            for outcome in self.outcomes()
            for text in re.findall(r"^(?:\S+ )?warning:? +(.*)", outcome.output, re.MULTILINE)
        )
        return list(dict.fromkeys(found))

    def log(self) -> str:
        return "".join(f"======== {o.name}: {o.verdict}\n{o.output.rstrip()}\n\n" for o in self.outcomes())

    def cell(self, form: str, compute: Callable[[dict[str, Any]], object]) -> str:
        """A rehearsal computes each figure, and shows none: the emulator's times say nothing about a GPU."""
        try:
            value = compute(self.results.measured)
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

    def share_row(self, kind: str, name: str, target: float) -> Row:
        def share(m: dict[str, Any]) -> float:
            cost, limits = m[kind][name], m["limits"]
            least = max(cost["bytes"] / limits["bytes_per_second"], cost["flops"] / limits["flops_per_second"])
            return float(least / cost["seconds"])

        return [
            name,
            self.cell("{:.2f}", lambda m: m[kind][name]["seconds"] * 1e3),
            self.cell("{:.0%}", share),
            f"{target:.0%}: " + self.cell("", lambda m: share(m) >= target),
        ]

    def forward_row(self, name: str, target: float) -> Row:
        def price(m: dict[str, Any]) -> float:
            return float(m["forward"][name]["seconds"] / m["unpinned_forward"][name]["seconds"] - 1)

        return [
            *self.share_row("forward", name, target),
            self.cell("{:.2f}", lambda m: m["unpinned_forward"][name]["seconds"] * 1e3),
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
        yield "\n".join(f"- {name}: {value}" for name, value in self.results.measured.get("machine", {}).items())
        yield self.summary()
        if warnings := self.warnings():
            yield f"## Warnings: {len(warnings)}"
            yield "\n".join(f"- {line}" for line in warnings[:MAX_WARNINGS])

        yield "## Limits, measured with PyTorch"
        bandwidth = self.cell("{:.2f}", lambda m: m["limits"]["bytes_per_second"] / 1e12)
        rate = self.cell("{:.0f}", lambda m: m["limits"]["flops_per_second"] / 1e12)
        yield table(["Copy, TB/s read and written", "bfloat16 matmul, TFLOP/s"], [[bandwidth, rate]])

        yield f"## The sampler alone: {plan.n_vocab:,} logits, µs on the device"
        header = ["Rows", *SAMPLER_KINDS, "One read", "torch.sort", "Sort over mixed", "Target"]
        yield table(header, [self.sampler_row(n_rows) for n_rows in plan.sampler_rows])

        yield f"## Forward passes of {FORWARD_MODEL}"
        header = ["Sequences x tokens @ depth", "ms", "Share of the limit", "Target", "Unpinned, ms", "Cost", "Target"]
        yield table(header, [self.forward_row(str(batch), target) for batch, target in plan.batches])

        for title, kind, batches in [
            (f"{FORWARD_MODEL} under `--quantization int4`", "int4_forward", plan.int4_batches),
            (f"{TESTED_LAYERS} layers of {SPARSE_MODEL}", "sparse_forward", plan.sparse_batches),
        ]:
            yield f"## Forward passes of {title}"
            yield table(header[:4], [self.share_row(kind, str(batch), target) for batch, target in batches])

        yield f"## `batch` with {plan.n_clients} clients on {SERVED_MODEL}, tokens a second"
        yield table(["Tombola", "generate_batch", "Ratio", "Target", "GPU idle", "Target"], [self.served_row()])

        yield "## Commands"
        yield table(["Name", "Result", "Seconds"], [[o.name, o.verdict, f"{o.seconds:.0f}"] for o in self.outcomes()])
        for outcome in self.outcomes():
            if outcome.verdict != "passed" and outcome.output.strip():
                yield f"## {outcome.name}: {outcome.verdict}"
                yield f"````\n{outcome.output[-6000:].strip()}\n````"

    def __str__(self) -> str:
        return "\n\n".join(self.paragraphs()) + "\n"
