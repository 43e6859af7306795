"""The steps of scripts/gpu-check, most telling first, and the setup that comes before any of them."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import sources
from plan import BUILD, FORWARD_MODEL, LONG_MODEL, ROOT, SERVED_MODEL, SPARSE_MODEL, TESTED_LAYERS, TESTED_MODELS
from results import Outcome
from runner import N_CORES, Command, Runner
from support.family_cases import SAMPLE

SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]
SETUP_SECONDS = 200


@dataclass(frozen=True)
class Step:
    name: str
    seconds: int  # the most that it may take
    summary: str
    run: Callable[[Runner], None]
    checkpoints: Sequence[str] = ()  # as NAME or NAME:LAYERS


def build(runner: Runner) -> None:
    """A rehearsal also builds what a GPU would run."""
    plan = runner.plan
    architecture = runner.result.measured.get("machine", {}).get("compute_cap", "9.0").replace(".", "")
    # A tree that is copied in anew has new times, which would make Ninja build all of it again.
    stamp, wanted = BUILD / "built.log", f"{runner.result.sources}, {plan.name}, sm_{architecture}\n"
    if stamp.exists() and stamp.read_text().startswith(wanted):
        runner.record(Outcome("build", "passed", output=f"Kept from an earlier call: {stamp.read_text()}"))
        return
    # The steps go on after a build that fails in part, and must not find programs of other sources.
    for old in [stamp, plan.programs / "tombola", plan.programs / "tombola-cuda.so", *plan.tools()]:
        old.unlink(missing_ok=True)

    again = ["--reconfigure"] if (BUILD / "build.ninja").exists() else []
    options = ["-Dtests=enabled", "-Dcuda=enabled", f"-Dgpu_targets={architecture}"]
    configured = runner.run("configure", ["meson", "setup", *again, BUILD, *options])
    if configured.is_bad:
        return
    sources.touch_changed(ROOT, BUILD / "sources.json")
    targets = ["gpu-check", "tombola-cuda.so", *["gpu-check-rehearsal"] * plan.rehearsal]
    built = runner.run("build", ["ninja", "-C", BUILD, "-k", 0, "-j", N_CORES, *targets])
    if not built.is_bad:
        stamp.write_text(wanted + configured.output + built.output)


def set_up(runner: Runner, steps: Sequence[Step]) -> None:
    runner.measure("machine")
    checkpoints = dict.fromkeys(name for step in steps for name in step.checkpoints)
    runner.together([partial(build, runner), partial(runner.measure, "checkpoints", *checkpoints)])


def kernel_tests(runner: Runner, label: str, wrapper: Command) -> list[Callable[[], object]]:
    if not (names := runner.plan.kernel_tests()):
        return [partial(runner.record, Outcome(label, "FAILED", output="the build has no list of tests"))]
    return [partial(runner.run, f"{label}: {name}", [*wrapper, runner.plan.tool(name)]) for name in names]


def kernels(runner: Runner) -> None:
    runner.together(kernel_tests(runner, "kernels", []))


def sanitizer(runner: Runner) -> None:
    if runner.plan.rehearsal:
        runner.record(Outcome("compute-sanitizer", "skipped", output="It needs a GPU."))
        return
    jobs = []
    for tool in SANITIZER_TOOLS:
        jobs += kernel_tests(runner, tool, ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1])
    runner.together(jobs)


def server_tests(name: str, seconds: int, summary: str, models: Sequence[str] = TESTED_MODELS) -> Step:
    """The test of that name in tests/cuda/real_shapes.py, on each model's first layers, or a tiny one of a family."""
    pytest = [sys.executable, "-m", "pytest", "-q", "--capture=no", "--tb=short", "-p", "no:cacheprovider"]
    test = f"tests/cuda/real_shapes.py::test_{name.replace('-', '_')}"

    def run(runner: Runner) -> None:
        runner.together([partial(runner.run, f"{name}: {model}", [*pytest, f"{test}[{model}]"]) for model in models])

    return Step(name, seconds, summary, run, [f"{model}:{TESTED_LAYERS}" for model in models if model not in SAMPLE])


def measuring(*names: str) -> Callable[[Runner], None]:
    def run(runner: Runner) -> None:
        for name in names:
            runner.measure(name)

    return run


STEPS = [
    server_tests("startup", 60, "The server starts, passes its self-check and answers; its log is kept"),
    Step("kernels", 100, "The C tests marked on_gpu", kernels),
    server_tests("cpu-bits", 60, "The CPU's fingerprint and logprobs in float32", [SERVED_MODEL, SPARSE_MODEL]),
    server_tests("families", 60, "The same with every op, the int8 cache and the trainers' reports", SAMPLE),
    server_tests("parity", 100, "Scores against transformers"),
    server_tests("reproducibility", 150, "Equal bits alone, crowded, cached and preempted"),
    Step("limits", 40, "Bandwidth, the bfloat16 rate and a sort, in PyTorch", measuring("limits")),
    Step("forward", 150, "Times of forward passes", measuring("forward", "unpinned_forward"), [FORWARD_MODEL]),
    Step(
        "own-products",
        70,
        "Times of forward passes in 4 bits, and with experts",
        measuring("int4_forward", "sparse_forward"),
        [FORWARD_MODEL, f"{SPARSE_MODEL}:{TESTED_LAYERS}"],
    ),
    server_tests("long-context", 150, "Parity and equal bits at 32,768 tokens", [LONG_MODEL]),
    Step("sampler", 30, "Times of the sampler", measuring("sampler")),
    Step("served", 150, "Tokens a second beside transformers", measuring("served", "generate_batch"), [SERVED_MODEL]),
    Step("sanitizer", 180, "The kernel tests under compute-sanitizer", sanitizer),
]
