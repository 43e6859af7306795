"""The flags that belong to one command."""

import re
import subprocess

import pytest
from support.server import PROGRAM, ROOT

BATCH = ["batch", "model", "-i", "in", "-o", "out"]


def run(*arguments):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, timeout=60)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["batch", "model"], "name both files"),
        ([*BATCH, "--shard", "4/4"], "from 0 to N - 1"),
        ([*BATCH, "--shard", "1"], "takes I/N"),
        ([*BATCH, "--date", "2026-02-30"], "YYYY-MM-DD"),
        ([*BATCH, "--verify", "--overwrite"], "writes nothing"),
        ([*BATCH, "--verify", "0"], "from 1 to"),
        (["batch", "--verify", "model", "-o", "out"], "name both files"),
        ([*BATCH, "--shards", "0/2"], "did you mean --shard?"),
        (["serve", "model", "--verify"], "--verify is for tombola batch"),
        (["inspect"], "tombola inspect MODEL"),
    ],
)
def test_a_mistake_is_one_clear_line(arguments, words):
    result = run(*arguments)
    assert result.returncode == 2
    assert words in result.stderr and result.stderr.count("\n") == 1


def test_help_and_the_manual_list_the_same_flags():
    in_help = set(re.findall(r"^    (--[\w-]+)", run("--help").stdout, re.MULTILINE))
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("batch.md", "terminal.md"))
    tables = "".join(re.findall(r"^\| Flag .*?\n\n", pages, re.MULTILINE | re.DOTALL))
    assert in_help == set(re.findall(r"^\| `(--[\w-]+)", tables, re.MULTILINE))
    assert "--shard" in in_help
