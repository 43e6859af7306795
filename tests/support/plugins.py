"""Builds a plug-in as its author would."""

import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.server import ROOT


def build_apart(source, folder, *flags):
    """In a folder that holds only the source and the public header."""
    for path in (source, ROOT / "api/logits_processor.h"):
        shutil.copy(path, folder)
    command = ["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-fvisibility=hidden", *flags]
    subprocess.run([*command, source.name, "-o", "plugin.so"], cwd=folder, check=True)
    return folder / "plugin.so"


@functools.cache
def built(source):
    """`source` is relative to the repository."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    return build_apart(ROOT / source, folder)
