import pytest
from support.checkpoints import tiny_checkpoint
from support.server import Server


@pytest.fixture(scope="package")
def server():
    """Its short context bounds what a generated request can cost."""
    flags = ["--served-model-name", "tiny", "--max-model-len", 96, "--threads", 1, "--enable-weight-reload"]
    with Server(tiny_checkpoint("llama"), "--enable-lora", *flags) as running:
        yield running
