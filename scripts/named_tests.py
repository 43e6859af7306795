"""The part of scripts/test that finds tests by path or name, builds what they need in build-test, and runs them."""

import argparse
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build-test"
C_SUFFIXES = (".c", ".cu")
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]


@dataclass(frozen=True)
class CTest:
    name: str
    target: str | None  # Ninja's name for its program, unless that is a system's
    is_full: bool


def introspect(what: str) -> Any:
    return json.loads((BUILD / "meson-info" / f"intro-{what}.json").read_text())


def as_target(file: str) -> str | None:
    return str(Path(file).relative_to(BUILD)) if Path(file).is_relative_to(BUILD) else None


def all_c_tests() -> list[CTest]:
    return [
        CTest(test["name"], as_target(test["cmd"][0]), "tombola:full" in test["suite"]) for test in introspect("tests")
    ]


def c_tests_made_from(sources: list[Path]) -> list[CTest]:
    """Ninja's commands also show a source that reaches a program through a library or a generator."""

    def is_made_from(target: str) -> bool:
        commands = subprocess.check_output(["ninja", "-C", BUILD, "-t", "commands", target], text=True)
        return any(re.search(rf"/{re.escape(str(source.relative_to(ROOT)))}\b", commands) for source in sources)

    return [test for test in all_c_tests() if sources and test.target and is_made_from(test.target)]


def python_files(path: Path) -> list[Path]:
    return sorted(path.rglob("test_*.py")) if path.is_dir() else [path] * path.match("test_*.py")


def c_files(path: Path) -> list[Path]:
    return [file for file in (path.rglob("*") if path.is_dir() else [path]) if file.suffix in C_SUFFIXES]


def defining(pattern: str, files: list[Path]) -> list[Path]:
    return [file for file in files if re.search(pattern, file.read_text(), re.MULTILINE)]


def is_collected(node_id: str) -> bool:
    return subprocess.run([*PYTEST, "--collect-only", node_id], capture_output=True, cwd=ROOT).returncode == 0


def find(name: str, *, full: bool) -> tuple[list[CTest], list[str]]:
    """The C tests and pytest's node ids that `name` stands for. Raises LookupError if there are none."""
    tests = ROOT / "tests"
    file, separator, node = name.partition("::")
    places = [(base / file).resolve() for base in (Path.cwd(), ROOT)]
    if path := next((place for place in places if file and place.exists() and place.is_relative_to(tests)), None):
        c_tests = c_tests_made_from(c_files(path))
        node_ids = [f"{path}{separator}{node}"] if python_files(path) else []
    elif named := [test for test in all_c_tests() if test.name == name]:
        return named, []
    else:
        function = re.escape(name.partition("[")[0])
        c_tests = c_tests_made_from(defining(rf"^(static )?void {function}\(void \*\*", c_files(tests)))
        node_ids = [f"{file}::{name}" for file in defining(rf"^def (?=test){function}\(", python_files(tests))]
        if "[" in name and len(node_ids) > 1:  # a namesake may lack that case
            node_ids = [node_id for node_id in node_ids if is_collected(node_id)]

    wanted = [test for test in c_tests if full or not test.is_full]
    if not wanted and not node_ids:
        reason = "is slow, and runs only with --full" if c_tests else "is no test's path, Meson name or function"
        raise LookupError(f"'{name}' {reason}")
    return wanted, node_ids


def python_targets(node_ids: list[str]) -> list[str]:
    """The program and the probes. CUDA takes longest to build, so it is only for tests that speak of it."""
    files = [file for node_id in node_ids for file in python_files(Path(node_id.partition("::")[0]))]
    with_cuda = any(re.search("cuda|emulat", f"{file.relative_to(ROOT)} {file.read_text()}") for file in files)
    kinds = ("executable", "shared module", "shared library", "custom")
    programs = [target for target in introspect("targets") if target["build_by_default"] and target["type"] in kinds]
    targets = {as_target(program["filename"][0]) for program in programs} - {test.target for test in all_c_tests()}
    return sorted(target for target in targets if target and (with_cuda or "cuda" not in target))


def run(c_tests: list[CTest], node_ids: list[str], *, full: bool) -> bool:
    targets = [test.target for test in c_tests if test.target] + (python_targets(node_ids) if node_ids else [])
    if targets and subprocess.call(["bash", "-c", 'source scripts/common.sh; build build-test "$@"', "-", *targets]):
        return False
    commands: list[list[Any]] = []
    if c_tests:
        options = ["--no-rebuild", "--print-errorlogs", "--timeout-multiplier", "8"]
        commands.append(["meson", "test", "-C", BUILD, *options, *(test.name for test in c_tests)])
    if node_ids:
        commands.append([*PYTEST, *["--full"] * full, *node_ids])
    statuses = [subprocess.call(command, env=os.environ | {"TOMBOLA_TEST_BUILD": str(BUILD)}) for command in commands]
    return not any(statuses)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/test")
    parser.add_argument("--full", action="store_true")
    parser.add_argument("names", nargs="+", metavar="PATH_OR_NAME")
    options = parser.parse_args()
    try:
        found = [find(name, full=options.full) for name in options.names]
    except LookupError as error:
        parser.error(str(error))
    os.chdir(ROOT)
    c_tests = list(dict.fromkeys(test for tests, _ in found for test in tests))
    return 0 if run(c_tests, [node_id for _, node_ids in found for node_id in node_ids], full=options.full) else 1


if __name__ == "__main__":
    sys.exit(main())
