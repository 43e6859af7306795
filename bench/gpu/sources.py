"""Knows the sources by their contents: the times of a tree that is copied in for each call say nothing."""

import hashlib
import json
import os
from pathlib import Path

from runner import execute

SOURCES = ["api", "bench", "kernels", "src", "tests", "meson.build", "meson_options.txt"]


def digests(root: Path) -> dict[str, str]:
    paths = sorted(path for name in SOURCES for path in [root / name, *(root / name).rglob("*")])
    files = (path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return {str(file.relative_to(root)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def describe(root: Path) -> str:
    """The revision, and a digest that tells one uncommitted change from another."""
    stamp = root / "build-gpu" / "bundle" / "revision"
    verdict, output = execute(["git", f"--git-dir={root}/.git", "describe", "--always", "--dirty"], 10, {**os.environ})
    revision = output if verdict == "passed" else stamp.read_text() if stamp.exists() else "unknown"
    return f"{revision.strip()}+{hashlib.sha256(json.dumps(digests(root)).encode()).hexdigest()[:8]}"


def touch_changed(root: Path, record: Path) -> None:
    """So that Ninja sees a change that arrives with a time before the last build's."""
    now = digests(root)
    if record.exists():
        for name, _ in now.items() - json.loads(record.read_text()).items():
            (root / name).touch()
    record.write_text(json.dumps(now))
