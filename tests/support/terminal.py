"""Runs the program on a pseudo-terminal of its own."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time

from support.api import wait_until
from support.server import TIMEOUT


class Terminal:
    """A context manager. The terminal controls the process, so Ctrl-C is a real signal."""

    def __init__(self, command, env=None, **streams):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            env=os.environ | {"TERM": "xterm", "NO_COLOR": "", "EDITRC": os.devnull, "LC_ALL": "C"} | (env or {}),
            **{"stdin": slave, "stdout": slave, "stderr": slave} | streams,
        )
        os.close(slave)
        self.shown, self._n_seen = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def _read(self, deadline):
        """False once the process has let go of the terminal."""
        assert select.select([self._master], [], [], max(deadline - time.monotonic(), 0))[0], self.shown
        try:
            self.shown += os.read(self._master, 1 << 16)
        except OSError:
            return False
        return True

    def expect(self, text):
        """Returns what was shown since the last call, up to the text."""
        deadline = time.monotonic() + 60
        while (at := self.shown.find(text.encode(), self._n_seen)) < 0:
            assert self._read(deadline), self.shown
        start, self._n_seen = self._n_seen, at + len(text.encode())
        return self.shown[start:at].decode()

    @property
    def is_cooked(self):
        return bool(termios.tcgetattr(self._master)[3] & termios.ICANON)

    def _is_reading(self):
        with open(f"/proc/{self.process.pid}/stat") as file:
            return not self.is_cooked and file.read().rpartition(")")[2].split()[0] == "S"

    def prompt(self, sign="> "):
        """As `expect`, once the line editor waits for a key."""
        before = self.expect(sign)
        wait_until(self._is_reading)
        return before

    def type(self, keys):
        os.write(self._master, keys.encode())

    def finish(self):
        """The exit status."""
        deadline = time.monotonic() + TIMEOUT
        while self._read(deadline):
            pass
        return self.process.wait(TIMEOUT)
