"""How many schemas of a folder compile, and how many also judge all their instances rightly.

Each file is {"schema": ..., "tests": [{"data": ..., "valid": ...}]}, as in JSONSchemaBench's maskbench/data. Instances
are fed byte by byte, as `json.dumps` writes them.
"""

import argparse
import collections
import importlib
import json
import random
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

PROBE = Path(__file__).parent.parent / "build-test/tests/unit/grammar/grammar_probe"

# Whether each text fits the schema, or why the schema is refused.
Judge = Callable[[Any, list[str]], list[bool] | str]


def tombola(probe: subprocess.Popen[str]) -> Judge:
    def judge(schema: Any, texts: list[str]) -> list[bool] | str:
        assert probe.stdin and probe.stdout
        print(json.dumps({"source": schema, "texts": texts, "by_bytes": True}), file=probe.stdin, flush=True)
        reply = json.loads(probe.stdout.readline())
        return reply.get("error") or reply.get("failure") or [verdict == "complete" for verdict in reply["verdicts"]]

    return judge


def llguidance() -> Judge:
    library = importlib.import_module("llguidance")
    tokenizer = library.LLTokenizer("byte")

    def judge(schema: Any, texts: list[str]) -> list[bool] | str:
        start = library.LLMatcher(tokenizer, json.dumps({"grammars": [{"json_schema": schema}]}), log_level=0)
        if start.is_error():
            return str(start.get_error())
        matchers = ((start.deep_copy(), list(text.encode())) for text in texts)
        return [matcher.try_consume_tokens(text) == len(text) and matcher.is_accepting() for matcher, text in matchers]

    return judge


def report(name: str, judge: Judge, files: list[Path]) -> None:
    refusals: collections.Counter[str] = collections.Counter()
    n_passed, too_lax = 0, []
    for file in files:
        case = json.loads(file.read_bytes())
        valid = [test["valid"] for test in case["tests"]]
        verdicts = judge(case["schema"], [json.dumps(test["data"], ensure_ascii=False) for test in case["tests"]])
        if isinstance(verdicts, str):
            refusals[re.sub(r'#\S*|".*"', "...", verdicts.splitlines()[0])[:100]] += 1
        elif any(verdict and not is_valid for verdict, is_valid in zip(verdicts, valid, strict=True)):
            too_lax.append(file.name)
        n_passed += verdicts == valid
    print(f"{name}: of {len(files)}, {len(files) - refusals.total()} compile and {n_passed} pass")
    print(f"  {len(too_lax)} accept an invalid instance", *too_lax)
    for reason, count in refusals.most_common(12):
        print(f"  {count} refused: {reason}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tokenizer", help="any model's folder; its vocabulary does not matter")
    parser.add_argument("--sample", type=int, help="only so many files, drawn at random")
    parser.add_argument("--seed", type=int, default=20261229)
    parser.add_argument("--llguidance", action="store_true", help="compare with that package")
    options = parser.parse_args()
    files = sorted(options.folder.glob("*.json"))
    if options.sample:
        files = random.Random(options.seed).sample(files, options.sample)
    with subprocess.Popen(
        [PROBE, options.tokenizer], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as probe:
        report("Tombola", tombola(probe), files)
    if options.llguidance:
        report("llguidance", llguidance(), files)


if __name__ == "__main__":
    main()
