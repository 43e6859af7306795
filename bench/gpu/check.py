"""Builds, tests and measures the CUDA back end on a GPU. Each call adds its steps to one report."""

import argparse
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import sources
from plan import BUILD, PLANS, ROOT, Plan
from report import Report
from results import Results, StepResult
from runner import Runner
from steps import SETUP_SECONDS, STEPS, Step, set_up

CALL_SECONDS = 560  # leaves a margin in a call that is stopped after ten minutes


def replace_text(path: Path, text: str) -> None:
    """Whole or not at all, as this process may be killed at any moment."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".draft")
    draft.write_text(text)
    draft.replace(path)


class Check:
    """One call. The results are also `kept` beside the build, since the report's folder may be new each time."""

    def __init__(self, plan: Plan, report_path: Path, kept: Path, seconds: float) -> None:
        self.plan, self.report_path, self.kept = plan, report_path, kept
        self.deadline = time.monotonic() + seconds * plan.patience
        self.sources = sources.describe(ROOT)
        self.results = Results(plan.name)
        if kept.exists():
            self.results.merge(kept)
        self.report = Report(plan, self.results, ["setup", *(step.name for step in STEPS)])

    def save(self) -> None:
        for path in (self.kept, self.report_path.with_suffix(".json")):
            replace_text(path, self.results.as_json())
        replace_text(self.report_path.with_suffix(".log"), self.report.log())
        replace_text(self.report_path, str(self.report))

    def run_step(self, name: str, seconds: float, run: Callable[[Runner], None]) -> None:
        print(f"==> {name}", flush=True)
        start = time.monotonic()
        result = StepResult(time.time(), self.sources, self.gpu())
        self.results.steps[name] = result
        self.save()
        run(Runner(self.plan, result, min(seconds * self.plan.patience, self.deadline - start), self.save))
        result.gpu, result.seconds = self.gpu(), time.monotonic() - start
        self.save()

    def gpu(self) -> str:
        return str(self.results.measured.get("machine", {}).get("name", "unknown"))

    def run(self, steps: Sequence[Step]) -> list[str]:
        """Returns the steps for which the time left was too short. They keep any earlier result."""
        left = []
        for step in steps:
            if time.monotonic() + step.seconds * self.plan.patience <= self.deadline:
                self.run_step(step.name, step.seconds, step.run)
            else:
                left.append(step.name)
        return left


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    add, names = parser.add_argument, [step.name for step in STEPS]
    add("--rehearse", action="store_true", help="run on the CPU emulator, with tiny models")
    add("--list", action="store_true", help="print the steps and their time limits")
    add("--only", action="extend", nargs="+", choices=names, metavar="STEP", help="run these, in this order")
    add("--report", type=Path, metavar="FILE.md", default=BUILD.parent / "report.md", help="default: %(default)s")
    add("--earlier", type=Path, metavar="FILE.json", help="merge in the results from beside another machine's report")
    add("--seconds", type=int, default=CALL_SECONDS, help="the most that this call may take; default: %(default)s")
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.list:
        print("\n".join(f"{step.name:16} {step.seconds:3} s  {step.summary}" for step in STEPS))
        return 0
    if options.report.suffix in (".json", ".log") or options.report.is_dir():
        parser.error("--report names the Markdown file; a .log and a .json are written beside it")
    if not options.rehearse and not shutil.which("nvidia-smi"):
        parser.error("nvidia-smi is missing, so there is no GPU here; --rehearse runs without one")

    plan = PLANS["rehearsal" if options.rehearse else "gpu"]
    try:
        check = Check(plan, options.report, BUILD.parent / f"results-{plan.name}.json", options.seconds)
        if options.earlier:
            check.results.merge(options.earlier)
    except ValueError as error:
        parser.error(str(error))

    by_name = {step.name: step for step in STEPS}
    names = list(dict.fromkeys(options.only or by_name))
    steps = [by_name[name] for name in names]
    check.run_step("setup", SETUP_SECONDS, partial(set_up, steps=steps))
    left = check.run(steps)

    print(f"\n{check.report.summary()}\n\n==> wrote {options.report}, with the .log and the .json beside it")
    bad = [name for name in ["setup", *names] if name not in left and check.results.steps[name].verdict.isupper()]
    if bad:
        print(f"==> did not pass: {' '.join(bad)}")
    if left:
        print(f"==> for lack of time, left for another call: --only {' '.join(left)}")
    return 1 if bad or left else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
