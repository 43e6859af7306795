import pytest
from support import server

EMULATED = server.BUILD / "tests/cuda"


@pytest.fixture
def emulated(monkeypatch):
    """Points `Server` and `refusal` at the program whose CUDA module runs on the CPU."""
    if not (EMULATED / "tombola-cuda.so").exists():
        pytest.skip(f"the CUDA back end is NOT tested: {EMULATED} has no emulated module")
    monkeypatch.setattr(server, "PROGRAM", EMULATED / "tombola")
    monkeypatch.setattr(server, "COMMON_FLAGS", ["--device", "cuda", "--max-num-batched-tokens", "256"])
    return EMULATED
