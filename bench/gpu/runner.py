"""Runs the commands of one step of scripts/gpu-check within its time, and records how each ended."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from plan import ROOT, Plan
from results import Outcome, StepResult

N_CORES = len(os.sched_getaffinity(0))
MAX_OUTPUT_BYTES = 1 << 17  # of one command, so that the whole log stays under 16 MiB
Command = Sequence[object]


def shortened(output: bytes) -> bytes:
    half = MAX_OUTPUT_BYTES // 2
    n_left_out = len(output) - MAX_OUTPUT_BYTES
    return b"%s\n[%d bytes left out]\n%s" % (output[:half], n_left_out, output[-half:]) if n_left_out > 0 else output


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
            process.wait()
        log.seek(0)
        return verdict, shortened(log.read()).decode(errors="replace")


class Runner:
    """Fills in `result`, and calls `save` after each change, one thread at a time."""

    def __init__(self, plan: Plan, result: StepResult, seconds: float, save: Callable[[], None]) -> None:
        self.plan, self.result, self.save = plan, result, save
        self.deadline = time.monotonic() + seconds
        self.lock = threading.Lock()
        self.environment = os.environ | {
            "TOMBOLA_GPU_PLAN": plan.name,
            "TOMBOLA_TEST_BUILD": str(plan.programs),
            # Several servers share the device.
            "TOMBOLA_TEST_FLAGS": "--device cuda --kv-cache-tokens 8192",
            "PYTHON": sys.executable,  # in whose packages the build looks for a cuBLAS
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    def record(self, outcome: Outcome) -> None:
        with self.lock:
            self.result.outcomes.append(outcome)
            self.save()
            print(f"    {outcome.name}: {outcome.verdict} ({outcome.seconds:.0f} s)", flush=True)

    def run(self, name: str, command: Command) -> Outcome:
        start = time.monotonic()
        left = self.deadline - start
        verdict, output = execute(command, left, self.environment) if left > 0 else ("OUT OF TIME", "")
        self.record(outcome := Outcome(name, verdict, time.monotonic() - start, output))
        return outcome

    def measure(self, name: str, *arguments: str) -> None:
        command = [sys.executable, Path(__file__).with_name("measure.py"), self.plan.name, name, *arguments]
        # A result counts even if its process then hangs on the way out.
        for line in self.run(name.replace("_", " "), command).output.splitlines():
            if line.startswith("result: "):
                with self.lock:
                    self.result.measured[name] = json.loads(line.removeprefix("result: "))
                    self.save()

    def together(self, jobs: Sequence[Callable[[], object]]) -> None:
        with ThreadPoolExecutor(N_CORES) as pool:
            list(pool.map(lambda job: job(), jobs))
