import re
import subprocess

import pytest
from support.checkpoints import CONTEXT, tiny_checkpoint
from support.server import PROGRAM, ROOT, Server, refusal


def run(*arguments):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, timeout=60)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "usage: tombola serve MODEL"),
        (["serve"], "name a model"),
        (["pull"], "tombola pull MODEL"),
        (["pull", "a", "--port", "1"], "--port is for tombola serve"),
        (["serve", "a", "b"], "two models"),
        (["serve", "a", "--max-model-length", "5"], "did you mean --max-model-len?"),
        (["serve", "a", "--prot=1"], "did you mean --port?"),
        (["serve", "a", "--colour-of-magic", "2"], "see tombola --help"),
        (["serve", "a", "--port"], "--port needs a value"),
        (["serve", "a", "--port", "65536"], "from 0 to 65535"),
        (["serve", "a", "--threads", "2x"], "--threads must be a whole number"),
        (["serve", "a", "--dtype", "float64"], "auto|float32|bfloat16"),
        (["serve", "a", "--device", "cuda:x"], "--device must be"),
        (["serve", "a", "--metrics-prefix", "a b"], "--metrics-prefix"),
        (["serve", "a", "--no-enable-prefix-caching=1"], "takes no value"),
    ],
)
def test_a_mistake_is_one_clear_line(arguments, words):
    result = run(*arguments)
    assert result.returncode == 2
    assert words in result.stderr and result.stderr.count("\n") == 1


def test_help_and_the_manual_list_the_same_flags():
    in_help = set(re.findall(r"^  (--[\w-]+)", run("--help").stdout, re.MULTILINE))
    table = [line.split(" | ")[0] for line in (ROOT / "docs/running.md").read_text().splitlines()]
    assert in_help == {flag for cell in table if cell.startswith("| `--") for flag in re.findall(r"--[\w-]+", cell)}
    assert "--port" in in_help


def test_flags_reach_the_server():
    with Server(tiny_checkpoint("llama"), "--max_model_len=40", "--served-model-name", "toy") as server:
        (entry,) = server.call("/v1/models")["data"]
        assert (entry["id"], entry["max_model_len"]) == ("toy", 40)
        assert server.complete(prompt=[1] * 30, max_tokens=99, ignore_eos=True)["usage"]["total_tokens"] == 40
    assert f"curl {server.url}/v1/completions" in server.log


@pytest.mark.sanitize
def test_a_context_beyond_the_model_is_refused():
    assert f"context of {CONTEXT} tokens" in refusal(tiny_checkpoint("llama"), "--max-model-len", CONTEXT + 1)
