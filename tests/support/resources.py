"""What a server's process uses, as the kernel counts it. Under a sanitizer the figures mean nothing."""

import os
import re
import resource
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

MIB = 1 << 20


def _status(server, key):
    text = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"^{key}:\s*(\d+) kB", text, re.MULTILINE)[1]) << 10


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def capped(server, *, mib, seconds=60):
    """Fails if resident memory ever grows by more than `mib`, or the server computes for more than `seconds`; that does
    not depend on the machine's load. Allocations fail well beyond the cap, so that a fault cannot take the machine."""
    pid = server.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_DATA)
    resource.prlimit(pid, resource.RLIMIT_DATA, (_status(server, "VmData") + (2 * mib + 256) * MIB, limits[1]))
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # forgets the peak so far
    resident, computed = _status(server, "VmRSS"), cpu_seconds(server)
    used = SimpleNamespace()
    try:
        yield used
    finally:
        resource.prlimit(pid, resource.RLIMIT_DATA, limits)
    used.mib, used.seconds = (_status(server, "VmHWM") - resident) / MIB, cpu_seconds(server) - computed
    print(f"grew by {used.mib:.0f} of {mib} MiB, in {used.seconds:.1f} s of CPU time")
    assert used.mib <= mib and used.seconds <= seconds
