"""Builds, tests and measures the CUDA back end on a GPU, in under 8 minutes, and writes one report."""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from plan import BUILD, PLANS, ROOT, TESTED_MODELS
from report import Outcome, Report

TOTAL_SECONDS = 465
REHEARSAL_PATIENCE = 8  # its machine may have two cores
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]
Command = Sequence[object]


def execute(command: Command, seconds: float, environment: dict[str, str]) -> tuple[str, str]:
    """Returns a verdict and the output. Whatever the command started ends with it."""
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, cwd=ROOT, env=environment, start_new_session=True
            )
        except OSError as error:
            return "FAILED", str(error)
        try:
            verdict = "passed" if process.wait(seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            verdict = "OUT OF TIME"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return verdict, log.read().decode(errors="replace")


def revision() -> str:
    stamp = BUILD.parent / "bundle" / "revision"
    verdict, output = execute(["git", "--git-dir=.git", "describe", "--always", "--dirty"], 10, dict(os.environ))
    return (output if verdict == "passed" else stamp.read_text() if stamp.exists() else "unknown").strip()


class Check:
    def __init__(self, plan_name: str, report_path: Path) -> None:
        self.plan_name, self.plan, self.report_path = plan_name, PLANS[plan_name], report_path
        self.patience = REHEARSAL_PATIENCE if self.plan.rehearsal else 1
        self.deadline = time.monotonic() + TOTAL_SECONDS * self.patience
        self.report = Report(self.plan, revision())
        self.lock = threading.Lock()
        self.environment = os.environ | {
            "TOMBOLA_GPU_PLAN": plan_name,
            "TOMBOLA_TEST_BUILD": str(self.plan.programs),
            # Several servers share the device.
            "TOMBOLA_TEST_FLAGS": "--device cuda --kv-cache-tokens 8192",
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    def record(self, outcome: Outcome) -> None:
        """Rewrites the report, so that there is one even if this process is killed."""
        with self.lock:
            self.report.outcomes.append(outcome)
            self.report_path.write_text(str(self.report))
            print(f"==> {outcome.name}: {outcome.verdict} ({outcome.seconds:.0f} s)", flush=True)

    def attempt(self, name: str, command: Command, seconds: float) -> Outcome:
        start = time.monotonic()
        allowed = min(seconds * self.patience, self.deadline - start)
        verdict, output = execute(command, allowed, self.environment) if allowed > 0 else ("OUT OF TIME", "")
        return Outcome(name, verdict, time.monotonic() - start, output)

    def run(self, name: str, command: Command, seconds: float) -> None:
        self.record(self.attempt(name, command, seconds))

    def measure(self, name: str, seconds: float) -> None:
        command = [sys.executable, Path(__file__).with_name("measure.py"), self.plan_name, name]
        outcome = self.attempt(name.replace("_", " "), command, seconds)
        # A result counts even if its process then hangs on the way out.
        for line in outcome.output.splitlines():
            if line.startswith("result: "):
                self.report.measured[name] = json.loads(line.removeprefix("result: "))
        self.record(outcome)

    def together(self, jobs: Sequence[Callable[[], None]]) -> None:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(lambda job: job(), jobs))

    def build(self) -> None:
        """A rehearsal also builds what a GPU would run."""
        architecture = self.report.measured.get("machine", {}).get("compute_cap", "9.0").replace(".", "")
        again = ["--reconfigure"] if (BUILD / "build.ninja").exists() else []
        options = ["-Dtests=enabled", "-Dcuda=enabled", f"-Dgpu_targets={architecture}"]
        self.run("configure", ["meson", "setup", *again, BUILD, *options], 30)
        targets = ["gpu-check", "tombola-cuda.so", *["gpu-check-rehearsal"] * self.plan.rehearsal]
        self.run("build", ["ninja", "-C", BUILD, "-k", 0, "-j", len(os.sched_getaffinity(0)), *targets], 150)

    def kernel_tests(self, label: str, wrapper: Command, seconds: float) -> list[Callable[[], None]]:
        listing = BUILD / "tests" / "cuda" / "gpu_tests.txt"
        if not listing.exists():
            return [partial(self.record, Outcome(label, "FAILED", output="the build has no list of tests"))]
        return [
            partial(self.run, f"{label}: {name}", [*wrapper, self.plan.tool(name)], seconds)
            for name in listing.read_text().split()
        ]

    def server_tests(self) -> list[Callable[[], None]]:
        pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
        return [
            partial(self.run, f"{kind}: {model}", [*pytest, f"tests/cuda/real_shapes.py::test_{kind}[{model}]"], 100)
            for model in TESTED_MODELS
            for kind in ("parity", "reproducibility")
        ]

    def sanitize(self) -> None:
        if self.plan.rehearsal:
            self.record(Outcome("compute-sanitizer", "skipped", output="It needs a GPU."))
            return
        jobs = []
        for tool in SANITIZER_TOOLS:
            jobs += self.kernel_tests(tool, ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1], 120)
        self.together(jobs)

    def everything(self) -> None:
        self.measure("machine", 20)
        self.together([self.build, partial(self.measure, "checkpoints", 120)])
        self.together(self.server_tests() + self.kernel_tests("kernels", [], 100))
        for name in ("limits", "sampler", "steps", "unpinned_steps", "served", "generate_batch"):
            self.measure(name, 60)
        self.sanitize()  # last, as it can use any amount of time


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU emulator, with tiny models")
    parser.add_argument("--report", type=Path, default=BUILD.parent / "report.md", help="default: build-gpu/report.md")
    options = parser.parse_args()
    if not options.rehearse and not shutil.which("nvidia-smi"):
        parser.error("nvidia-smi is missing, so there is no GPU here; --rehearse runs without one")
    options.report.parent.mkdir(parents=True, exist_ok=True)

    check = Check("rehearsal" if options.rehearse else "gpu", options.report)
    check.everything()
    n_bad = sum(outcome.is_bad for outcome in check.report.outcomes)
    print(f"==> wrote {options.report}; {n_bad} of {len(check.report.outcomes)} steps failed or ran out of time")
    return 1 if n_bad else 0


if __name__ == "__main__":
    sys.exit(main())
