"""lm-evaluation-harness, run as docs/evaluation.md shows, scores as its own transformers back end does."""

import json
import os
import subprocess
import sys

import pytest
from support.server import TIMEOUT, Server

pytestmark = pytest.mark.full

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Peru": "Lima",
    "Kenya": "Nairobi",
    "Norway": "Oslo",
    "Laos": "Vientiane",
}
QUESTIONS = [
    {"country": country, "cities": list(CAPITALS.values()), "index": i, "city": city}
    for i, (country, city) in enumerate(CAPITALS.items())
]
PASSAGES = [
    {"text": "The ferry left at dawn, and by noon the islands had sunk behind a bank of grey cloud. " * 3},
    {"text": "To sort a list, split it in two, sort each half, and merge the halves. Café prices rose by 4%."},
]
ASKING = {"doc_to_text": "Question: What is the capital of {{country}}?\nAnswer:"}
GENERATING = {**ASKING, "output_type": "generate_until", "doc_to_target": "{{city}}"}
EXACT = [{"metric": "exact_match", "regexes_to_ignore": [r"^\s+", r"\.$"]}]
TASKS = {
    "choose": {
        **ASKING,
        "output_type": "multiple_choice",
        "doc_to_choice": "cities",
        "doc_to_target": "index",
        "num_fewshot": 2,
        "metric_list": [{"metric": "acc"}],
    },
    "perplexity": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "text",
        "metric_list": [{"metric": "word_perplexity"}],
    },
    "generate": {
        **GENERATING,
        "num_fewshot": 2,
        "generation_kwargs": {"until": ["\n", ".", "Question", "!", "?"], "max_gen_toks": 12, "do_sample": False},
        "metric_list": EXACT,
    },
    "repeat": {
        **GENERATING,
        "repeats": 4,
        "generation_kwargs": {"until": ["\n\n"], "max_gen_toks": 12, "do_sample": True, "temperature": 1.0},
        "metric_list": EXACT,
    },
}


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    """Returns each task's results and each of its documents' responses."""
    tasks = tmp_path_factory.mktemp("tasks")
    for name, task in TASKS.items():
        data = tasks / f"{name}.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in (PASSAGES if name == "perplexity" else QUESTIONS)))
        source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}, "test_split": "test"}
        (tasks / f"{name}.yaml").write_text(json.dumps({"task": name, **source, **task}))

    def run(names, *arguments):
        output = tmp_path_factory.mktemp("output")
        command = [sys.executable, "-m", "lm_eval", "--include_path", tasks, "--tasks", ",".join(names), *arguments]
        environment = {**os.environ, "HF_DATASETS_OFFLINE": "1", "HF_DATASETS_CACHE": str(tasks / "cache")}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        command += ["--log_samples", "--output_path", output]
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, env=environment)
        assert done.returncode == 0, done.stderr[-3000:]
        results = json.loads(next(output.rglob("results_*.json")).read_text())["results"]
        lines = {name: next(output.rglob(f"samples_{name}_*")).read_text().splitlines() for name in names}
        return results, {name: [json.loads(line)["resps"] for line in lines[name]] for name in names}

    return run


@pytest.fixture(scope="module")
def served():
    with Server(MODEL, "--dtype", "float32") as server:

        def arguments(more):
            return (
                "--model",
                "local-completions",
                "--model_args",
                f"base_url={server.url}/v1/completions,model={MODEL},{more}",
            )

        yield arguments


LOCAL = "--model", "hf", "--device", "cpu", "--model_args", f"pretrained={MODEL},dtype=float32"


def check_equal(ours, theirs):
    for name, results in ours[0].items():
        figures = {key: value for key, value in results.items() if isinstance(value, float) and "stderr" not in key}
        print(name, figures, "against", {key: theirs[0][name][key] for key in figures})
        assert figures and figures == pytest.approx({key: theirs[0][name][key] for key in figures}, rel=1e-4)
    assert ours[1]["generate"] == theirs[1]["generate"]
    ours, theirs = ([answer[0] for question in run[1]["choose"] for answer in question] for run in (ours, theirs))
    assert [float(score) for score, _ in ours] == pytest.approx([float(score) for score, _ in theirs], abs=2e-3)
    assert [is_greedy for _, is_greedy in ours] == [is_greedy for _, is_greedy in theirs]


def test_scores_equal_the_hf_back_end(evaluate, served):
    names = ["choose", "perplexity", "generate"]
    check_equal(evaluate(names, *served("tokenizer_backend=remote,num_concurrent=8")), evaluate(names, *LOCAL))


def test_scores_equal_it_with_the_chat_template(evaluate, served):
    names = ["choose", "generate"]
    ours = evaluate(names, *served("tokenizer_backend=huggingface"), "--apply_chat_template")
    check_equal(ours, evaluate(names, *LOCAL, "--apply_chat_template"))


def test_sampled_repeats_differ_once_the_seed_is_left_to_the_server(evaluate, served):
    for more, differ in (("num_concurrent=8", False), ("num_concurrent=8,seed=-1", True)):
        _, responses = evaluate(["repeat"], *served(more))
        assert any(len(set(repeats)) > 1 for (repeats,) in responses["repeat"]) == differ
