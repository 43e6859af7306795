"""llama.cpp's source and programs, shared with the benchmark. The first use downloads and builds them."""

import functools
import subprocess
import sys
from pathlib import Path

from support.server import ROOT


@functools.cache
def _ask(*arguments):
    script = ROOT / "bench" / "llama_cpp.py"
    return Path(
        subprocess.run(
            [sys.executable, script, *arguments], stdout=subprocess.PIPE, text=True, check=True
        ).stdout.strip()
    )


def source_tree():
    return _ask()


def program(name):
    return _ask(name)
