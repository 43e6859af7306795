"""Drives the build of the server in tests/faults, whose allocations fail on demand."""

import ctypes
import mmap
import subprocess
import tempfile
from contextlib import contextmanager
from enum import IntEnum
from unittest import mock

from support.server import BUILD

PROGRAM = BUILD / "tests/faults/tombola-failing"


class Mode(IntEnum):
    OFF = 0
    NTH = 1  # that allocation alone fails
    FROM_NTH = 2  # so does every later one
    NEW_SITE = 3  # the first fails whose place in the program has yet to fail in this way


class Plan(ctypes.Structure):
    """Shared with the server's process."""

    _fields_ = [(name, ctypes.c_int64) for name in ("mode", "nth", "n_seen", "n_failed", "site")]

    @contextmanager
    def failing(self, mode, nth):
        self.n_seen, self.n_failed, self.nth = 0, 0, nth
        self.mode = mode
        try:
            yield
        finally:
            self.mode = Mode.OFF


def source_line(site):
    """A site is a return address, so the call is just before it."""
    command = ["addr2line", "--inlines", "--exe", PROGRAM, hex(site - 1)]
    return " < ".join(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines())


@contextmanager
def failing_program():
    """Yields the plan of a server that is started meanwhile."""
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(ctypes.sizeof(Plan))
        with mock.patch("support.server.PROGRAM", PROGRAM), mock.patch.dict("os.environ", TOMBOLA_FAULT_PLAN=file.name):
            yield Plan.from_buffer(mmap.mmap(file.fileno(), 0))
