"""The parts of scripts/gpu-check that a rehearsal does not show: its arithmetic, steps that go wrong, what one call
leaves for the next, and a toolkit without cuBLAS."""

import importlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.checkpoints import REAL_SHAPES
from support.server import ROOT

STEP_SECONDS = 200
MEASURED = {
    "limits": {"bytes_per_second": 3e12, "flops_per_second": 8e14, "sort_seconds": {"8": 1e-3, "256": 1e-3}},
    "sampler": {"mixed/8": 125e-6, "mixed/256": 125e-6},
    "forward": {
        "1x1@128": {"bytes": 15e9, "flops": 15e9, "seconds": 0.006},
        "1x4096@0": {"bytes": 15e9, "flops": 64e12, "seconds": 0.16},
    },
    "unpinned_forward": {"1x1@128": {"seconds": 0.005}},
    "served": {"tokens_per_second": 40000, "idle": 0.07},
    "generate_batch": {"tokens_per_second": 10000},
}


@pytest.fixture
def gpu(monkeypatch):
    for folder in ("bench", "bench/gpu"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return SimpleNamespace(**{file.stem: importlib.import_module(file.stem) for file in ROOT.glob("bench/gpu/*.py")})


@pytest.fixture
def call(gpu, monkeypatch, tmp_path):
    """Runs the program with the given steps in place of its own. Each call's report goes to a new folder."""
    numbers = itertools.count()
    monkeypatch.setattr(gpu.check, "BUILD", tmp_path / "build-gpu/build")
    monkeypatch.setattr(gpu.check, "set_up", lambda runner, steps: printing("")(runner))
    monkeypatch.setattr(gpu.check, "shutil", SimpleNamespace(which=lambda program: program))

    def call(steps, *arguments):
        table = [gpu.steps.Step(name, STEP_SECONDS, "", run) for name, run in steps.items()]
        monkeypatch.setattr(gpu.check, "STEPS", table)
        path = tmp_path / f"out-{next(numbers)}/report.md"
        status = gpu.check.main(["--report", str(path), *map(str, arguments)])
        report, log = path.read_text(), path.with_suffix(".log").read_text()
        files = {file.name for file in path.parent.iterdir()}
        return SimpleNamespace(
            status=status, path=path, report=report, log=log, files=files, verdicts=verdicts_in(report)
        )

    call.folder, call.kept = tmp_path, tmp_path / "build-gpu"
    return call


def printing(text):
    return lambda runner: runner.run("echo", ["echo", text])


def failing(runner):
    runner.run("false", ["false"])


def verdicts_in(report):
    verdicts = "passed|FAILED|OUT OF TIME|UNFINISHED|not run"
    return dict(re.findall(rf"^\| ([a-z]+) \| ({verdicts}) \|", report, re.MULTILINE))


def report_of(gpu, plan):
    results = gpu.results.Results(plan, {"all": gpu.results.StepResult(0, "unknown", measured=MEASURED)})
    return str(gpu.report.Report(gpu.plan.PLANS[plan], results, ["all"]))


def test_figures_are_held_against_their_targets(gpu):
    text = report_of(gpu, "gpu")
    assert "| 125 | 51.9 | 1000 | 8.0× | under 150 µs and 10×: **missed** |" in text
    assert "| 1x1@128 | 6.00 | 83% | 80%: met | 5.00 | +20.0% | 5%: **missed** |" in text
    assert "| 1x4096@0 | 160.00 | 50% | 65%: **missed** | not measured |" in text
    assert "| 40,000 | 10,000 | 4.0× | 3×: met | 7.0% | under 5%: **missed** |" in text


def test_a_rehearsal_shows_no_figure(gpu):
    text = report_of(gpu, "rehearsal")
    assert "No GPU was used" in text and "| rehearsed |" in text
    assert not re.search(r"\d\.\d+[ %×]|\bmet\b|missed|40,000", text)


def test_a_forward_pass_costs_what_the_published_size_implies(gpu):
    n_multiplied = 8_030_261_248 - 128256 * 4096  # Llama-3.1-8B's parameters, less the embedding
    cost = gpu.measure.cost(REAL_SHAPES["Llama-3.1-8B"], gpu.plan.Batch(64, 1, 999))
    assert cost["bytes"] == pytest.approx(2 * n_multiplied + 64 * 1000 * 128 * 1024, rel=1e-4)
    assert cost["flops"] == pytest.approx(64 * (2 * n_multiplied + 4 * 1000 * 4096 * 32), rel=1e-4)


def test_a_bad_command_is_reported_and_stops_no_other(gpu, call):
    def run(runner):
        runner.run("crash", ["sh", "-c", "echo the cause; exit 3"])
        runner.run("absent", [call.folder / "absent"])
        runner.run("fine", ["true"])
        runner.deadline = time.monotonic() + 0.05
        runner.run("hang", ["sleep", 600])
        runner.run("late", ["true"])

    done = call({"first": run, "second": printing("")})
    commands = {"crash": "FAILED", "absent": "FAILED", "fine": "passed", "hang": "OUT OF TIME", "late": "OUT OF TIME"}
    assert done.verdicts == {"setup": "passed", "first": "FAILED", "second": "passed", "echo": "passed"} | commands
    assert done.status == 1 and "the cause" in done.report


def test_what_a_passing_step_printed_is_kept_beside_the_report(call):
    done = call({"first": printing("tombola: ready\ntombola: warning: matmuls run in slabs")})
    assert done.status == 0
    assert done.files == {"report.md", "report.log", "report.json"}
    assert "tombola: ready" in done.log and "tombola: ready" not in done.report
    assert "- echo: matmuls run in slabs" in done.report


def test_a_long_output_keeps_its_two_ends(gpu, call):
    done = call({"first": lambda runner: runner.run("seq", ["seq", 7, 1_000_000])})
    assert "\n7\n8\n" in done.log and "\n1000000\n" in done.log and "bytes left out" in done.log
    assert len(done.log) < 1.1 * gpu.runner.MAX_OUTPUT_BYTES


def test_only_reruns_its_steps_and_keeps_the_others(call):
    def first(runner):
        runner.result.measured["limits"] = MEASURED["limits"]
        printing("from the first call")(runner)

    assert call({"first": first, "second": failing, "third": failing}, "--only", "first", "second").status == 1
    done = call({"first": failing, "second": printing("mended"), "third": failing}, "--only", "second")
    assert done.status == 0
    assert [done.verdicts[name] for name in ("first", "second", "third")] == ["passed", "passed", "not run"]
    assert "from the first call" in done.log and "| 3.00 | 800 |" in done.report and "FAILED" not in done.report


def test_results_move_to_a_new_machine_and_never_replace_later_ones(call):
    earlier = call({"first": printing("old"), "second": failing}).path.with_suffix(".json")
    shutil.rmtree(call.kept)
    steps = {"first": failing, "second": printing("new"), "third": printing("")}
    call(steps, "--only", "second")
    done = call(steps, "--only", "third", "--earlier", earlier)
    assert [done.verdicts[name] for name in steps] == ["passed"] * 3


def test_a_rehearsal_never_gets_into_the_report_of_a_gpu(call, capsys):
    steps = {"first": printing(""), "second": printing("")}
    rehearsed = call(steps, "--rehearse").path.with_suffix(".json")
    assert call(steps, "--only", "second").verdicts["first"] == "not run"
    with pytest.raises(SystemExit):
        call(steps, "--earlier", rehearsed)
    assert "its plan is 'rehearsal'" in capsys.readouterr().err


def test_a_call_that_is_stopped_leaves_a_report(call):
    def stopped(runner):
        printing("so far")(runner)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        call({"first": printing(""), "second": stopped, "third": printing("")})
    verdicts = verdicts_in(next(call.folder.glob("out-*/report.md")).read_text())
    assert [verdicts[name] for name in ("first", "second", "third")] == ["passed", "UNFINISHED", "not run"]


def test_a_step_that_does_not_fit_is_left_with_its_earlier_result(call, capsys):
    call({"first": printing("")})
    done = call({"first": failing}, "--seconds", STEP_SECONDS - 1)
    assert done.status == 1 and done.verdicts["first"] == "passed"
    assert "left for another call: --only first" in capsys.readouterr().out


def test_every_step_fits_a_call_on_a_bare_machine_and_all_fit_half_an_hour(gpu):
    limits = [step.seconds for step in gpu.steps.STEPS]
    assert gpu.steps.SETUP_SECONDS + max(limits) <= gpu.check.CALL_SECONDS < 600
    assert gpu.steps.SETUP_SECONDS + sum(limits) <= 25 * 60  # the rest is for starting the machine


def test_steps_are_listed_without_a_gpu_and_an_unknown_one_is_refused(gpu):
    listed = subprocess.check_output([ROOT / "scripts/gpu-check", "--list"], text=True)
    assert [line.split()[0] for line in listed.splitlines()] == [step.name for step in gpu.steps.STEPS]
    run = subprocess.run([ROOT / "scripts/gpu-check", "--only", "nonsense"], capture_output=True, text=True)
    assert run.returncode == 2 and "long-context" in run.stderr


def test_the_build_is_kept_until_a_source_changes(gpu, monkeypatch, tmp_path):
    source, folder = tmp_path / "src/main.c", tmp_path / "build"
    for new in (source.parent, folder):
        new.mkdir()
    for module in (gpu.steps, gpu.plan):
        monkeypatch.setattr(module, "BUILD", folder)
        monkeypatch.setattr(module, "ROOT", tmp_path)

    def programs_run(text, verdict="passed"):
        """The file is written anew each time and with an old time, as it may be when the tree is copied in."""
        source.write_text(text)
        os.utime(source, (0, 0))
        ran = []
        monkeypatch.setattr(gpu.runner, "execute", lambda command, *_: ran.append(command[0]) or (verdict, ""))
        result = gpu.results.StepResult(0, gpu.sources.describe(tmp_path))
        gpu.steps.build(gpu.runner.Runner(gpu.plan.PLANS["gpu"], result, STEP_SECONDS, lambda: None))
        return ran

    assert programs_run("one") == ["meson", "ninja"]
    (folder / "tombola").touch()
    assert programs_run("one") == []
    assert programs_run("two", "FAILED") == ["meson"]
    assert not (folder / "tombola").exists(), "the steps would test the earlier sources"
    assert programs_run("one") == ["meson", "ninja"] and source.stat().st_mtime == 0
    assert programs_run("two") == ["meson", "ninja"] and source.stat().st_mtime > 0, "Ninja would see no change"


@pytest.fixture
def toolkit_without_cublas(tmp_path):
    """Its nvcc. That is a copy, since nvcc looks for its toolkit around its real path."""
    if not (nvcc := shutil.which("nvcc")) or not (Path(nvcc).resolve().parent / "nvcc.profile").exists():
        pytest.skip("the fallback to PyTorch's cuBLAS is NOT tested: there is no CUDA toolkit in a folder of its own")
    real, toolkit = Path(nvcc).resolve().parents[1], tmp_path / "cuda"
    ignored = shutil.ignore_patterns("*blas*")
    shutil.copytree(real, toolkit, symlinks=True, ignore=ignored, copy_function=os.symlink)
    (toolkit / "bin/nvcc").unlink()
    return Path(shutil.copy(real / "bin/nvcc", toolkit / "bin"))


def configure_with(nvcc, folder, python):
    environment = os.environ | {"PATH": f"{nvcc.parent}:{os.environ['PATH']}", "PYTHON": python}
    options = ["-Dcuda=enabled", "-Dtests=disabled", "-Dgpu_targets=ptx", "-Doptimization=0", "-Ddebug=false"]
    return subprocess.run(["meson", "setup", folder, ROOT, *options], env=environment, capture_output=True, text=True)


@pytest.mark.full
def test_a_toolkit_without_cublas_builds_with_pytorchs(toolkit_without_cublas, tmp_path):
    if not (wheel := next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib/libcublasLt.so.*"), None)):
        pytest.skip("the fallback to PyTorch's cuBLAS is NOT tested: this PyTorch came without one")
    folder = tmp_path / "build"
    configured = configure_with(toolkit_without_cublas, folder, sys.executable)
    assert configured.returncode == 0, configured.stdout
    subprocess.run(["ninja", "-C", folder, "tombola-cuda.so"], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    linked = subprocess.check_output(["ldd", "-r", folder / "tombola-cuda.so"], env=environment, text=True)
    assert f"=> {wheel} " in linked and "undefined symbol" not in linked


def test_with_no_cublas_at_all_the_build_says_so(toolkit_without_cublas, tmp_path):
    configured = configure_with(toolkit_without_cublas, tmp_path / "build", "false")
    assert configured.returncode != 0 and "cuBLAS is neither in the CUDA toolkit nor" in configured.stdout
