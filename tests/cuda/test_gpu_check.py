"""The parts of scripts/gpu-check that a rehearsal does not show: its arithmetic, and steps that go wrong."""

import importlib
import re
from types import SimpleNamespace

import pytest
from support.checkpoints import REAL_SHAPES
from support.server import ROOT

MEASURED = {
    "limits": {"bytes_per_second": 3e12, "flops_per_second": 8e14, "sort_seconds": {"8": 1e-3, "256": 1e-3}},
    "sampler": {"mixed/8": 125e-6, "mixed/256": 125e-6},
    "steps": {
        "1x1@128": {"bytes": 15e9, "flops": 15e9, "seconds": 0.006},
        "1x4096@0": {"bytes": 15e9, "flops": 64e12, "seconds": 0.16},
    },
    "unpinned_steps": {"1x1@128": {"seconds": 0.005}},
    "served": {"tokens_per_second": 40000, "idle": 0.07},
    "generate_batch": {"tokens_per_second": 10000},
}


@pytest.fixture
def gpu(monkeypatch):
    for folder in ("bench", "bench/gpu"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return SimpleNamespace(**{name: importlib.import_module(name) for name in ("check", "measure", "plan", "report")})


def report_of(gpu, plan):
    report = gpu.report.Report(gpu.plan.PLANS[plan], "unknown")
    report.measured = MEASURED
    return str(report)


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


def test_a_step_costs_what_the_published_size_implies(gpu):
    n_multiplied = 8_030_261_248 - 128256 * 4096  # Llama-3.1-8B's parameters, less the embedding
    cost = gpu.measure.cost(REAL_SHAPES["Llama-3.1-8B"], gpu.plan.Step(64, 1, 999))
    assert cost["bytes"] == pytest.approx(2 * n_multiplied + 64 * 1000 * 128 * 1024, rel=1e-4)
    assert cost["flops"] == pytest.approx(64 * (2 * n_multiplied + 4 * 1000 * 4096 * 32), rel=1e-4)


def test_a_bad_step_is_reported_and_stops_no_other(gpu, tmp_path):
    check = gpu.check.Check("gpu", tmp_path / "report.md")
    check.run("crash", ["sh", "-c", "echo the cause; exit 3"], 60)
    check.run("hang", ["sleep", 600], 0.05)
    check.run("absent", [tmp_path / "absent"], 60)
    check.run("fine", ["true"], 60)
    check.deadline = 0
    check.run("late", ["true"], 60)
    text = (tmp_path / "report.md").read_text()
    verdicts = {"crash": "FAILED", "hang": "OUT OF TIME", "absent": "FAILED", "fine": "passed", "late": "OUT OF TIME"}
    assert dict(re.findall(r"^\| ([a-z]+) \| (.+) \| \d+ \|$", text, re.MULTILINE)) == verdicts
    assert "the cause" in text
