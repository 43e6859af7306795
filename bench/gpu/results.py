"""What the steps of scripts/gpu-check found, kept as JSON so that each call adds to those before it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Outcome:
    """Of one command."""

    name: str
    verdict: str  # passed, FAILED, OUT OF TIME or skipped
    seconds: float = 0
    output: str = ""

    @property
    def is_bad(self) -> bool:
        return self.verdict.isupper()


@dataclass
class StepResult:
    started: float  # since the epoch
    sources: str
    gpu: str = "unknown"
    seconds: float | None = None  # until it has ended
    outcomes: list[Outcome] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)  # by the name of a function in measure.py

    @property
    def verdict(self) -> str:
        verdicts = {outcome.verdict for outcome in self.outcomes} | ({"UNFINISHED"} if self.seconds is None else set())
        return next((v for v in ("FAILED", "UNFINISHED", "OUT OF TIME", "passed") if v in verdicts), "skipped")


@dataclass
class Results:
    plan_name: str
    steps: dict[str, StepResult] = field(default_factory=dict)

    def merge(self, path: Path) -> None:
        """Keeps the later run of each step. Raises ValueError for a file that holds no results of this plan."""
        try:
            other = json.loads(path.read_text())
            if other["plan_name"] != self.plan_name:
                raise ValueError(f"its plan is '{other['plan_name']}', not '{self.plan_name}'")
            for name, step in other["steps"].items():
                if name not in self.steps or self.steps[name].started < step["started"]:
                    self.steps[name] = StepResult(**step | {"outcomes": [Outcome(**o) for o in step["outcomes"]]})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ValueError(f"cannot take earlier results from {path}: {error}") from error

    def as_json(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False, indent=1)

    @property
    def measured(self) -> dict[str, Any]:
        return {name: value for step in self.steps.values() for name, value in step.measured.items()}
