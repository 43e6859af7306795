import pytest
from support.chat import chat_server, real_template
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.server import Server


@pytest.fixture(scope="session")
def tiny():
    """A server on a random model whose ids 0 to 255 are those bytes. It can list the logprob of every token."""
    with Server(
        tiny_checkpoint("llama"), "--served-model-name", "test/tiny", "--max-logprobs", N_TOKENS, "--threads", 1
    ) as server:
        yield server


@pytest.fixture(scope="session")
def qwen():
    """The same kind of model under Qwen 3's template, which has tools and reasoning."""
    with chat_server(real_template("qwen3")) as server:
        yield server
