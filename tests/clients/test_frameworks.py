"""Runs the snippets of docs/clients.md, cut from the page itself, against the real server."""

import json
import math
import os
import re
import select
import socket
import subprocess

import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from support import reference
from support.server import CACHE, ROOT, TIMEOUT, Server
from transformers import AutoTokenizer

pytestmark = pytest.mark.full

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAMS = CACHE / "frameworks" / "bin"
PAGE = (ROOT / "docs" / "clients.md").read_text()
LABELS = "plain|streamed|structured|after the tool|batch|accuracy|perplexity|through Responses"
CHAT_CLIENTS = ["LangChain", "LiteLLM", "OpenAI Agents SDK", "Pydantic AI"]


def snippet(heading):
    """The language and the code of the first block under a heading."""
    return re.search(rf"^## {heading}$.*?^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL).groups()


@pytest.fixture(scope="module")
def server():
    assert PROGRAMS.exists(), "scripts/test --full installs the frameworks"
    # The short context bounds the uncapped request with which Inspect probes a model.
    with Server(MODEL, "--served-model-name", "smol", "--dtype", "float32", "--max-model-len", 512) as running:
        yield running


@pytest.fixture
def run(server, tmp_path):
    """Runs a snippet after the page's set-up, and returns what it prints under each of LABELS."""

    def run_snippet(heading):
        language, code = snippet(heading)
        if language == "python":
            (tmp_path / "snippet.py").write_text(code)
            code = "exec python snippet.py"
        script = (snippet("Set-up")[1] + code).replace("http://127.0.0.1:8000", server.url)
        # Whatever is not meant for the server goes to this proxy, which never answers.
        with socket.create_server(("127.0.0.1", 0)) as proxy:
            environment = {
                "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
                "HOME": str(tmp_path),  # No user's keys or tracing settings, and nothing left behind.
                "HF_HUB_CACHE": HF_HUB_CACHE,
                "HF_HUB_OFFLINE": "1",
                "no_proxy": "127.0.0.1",
                **dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{proxy.getsockname()[1]}"),
            }
            done = subprocess.run(
                ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=TIMEOUT
            )
            if select.select([proxy], [], [], 0)[0]:
                with proxy.accept()[0] as stray:
                    pytest.fail(f"{heading} tried another host: {stray.recv(200)}")
        print(done.stdout)
        assert done.returncode == 0, done.stderr[-4000:]
        return dict(re.findall(rf"^({LABELS}): (.*?)\n(?=(?:{LABELS}): |\Z)", done.stdout, re.MULTILINE | re.DOTALL))

    return run_snippet


def test_the_page_names_the_installed_versions():
    pins = (ROOT / "tests" / "clients" / "requirements.txt").read_text()
    assert set(re.findall(r"pip install '?(\S+==[\d.]+)", PAGE)) == set(re.findall(r"^\S+==\S+", pins, re.MULTILINE))


@pytest.mark.parametrize("client", CHAT_CLIENTS)
def test_chat_streams_structured_output_and_tools(run, client):
    printed = run(client)
    assert "Paris" in printed["plain"]
    assert printed["streamed"] == printed["plain"]
    assert re.fullmatch(r"Place\(city='(paris|france)'\)", printed["structured"], re.IGNORECASE)  # A small model.
    assert "23" in printed["after the tool"]  # Only the tool knows the temperature.
    if client == "LangChain":
        assert re.fullmatch(r"\[.*Paris.*', '.*Tokyo.*\]", printed["batch"])


def test_inspect_scores_an_answer_and_gets_the_perplexity_of_transformers(run):
    printed = run("Inspect")
    assert float(printed["accuracy"]) == 1
    assert printed["through Responses"] == "success"
    question = [{"role": "user", "content": "What is the capital of France?"}]
    tokens = AutoTokenizer.from_pretrained(MODEL).apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    scores = reference.scores(MODEL, tokens)
    assert float(printed["perplexity"]) == pytest.approx(math.exp(-scores.mean()), rel=1e-3)


def test_guidellm_counts_every_request_and_token(run, tmp_path):
    run("GuideLLM")
    [benchmark] = json.loads((tmp_path / "benchmarks.json").read_text())["benchmarks"]
    requests = benchmark["requests"]
    assert not requests["errored"] and not requests["incomplete"]
    assert [request["output_tokens"] for request in requests["successful"]] == [8] * 4
