"""What a flag changes, and what holds without it."""

import os
import select
import socket
import subprocess
from pathlib import Path

import pytest
from support.api import error_of, first_choice, open_request, read_reply, wait_until
from support.checkpoints import tiny_checkpoint
from support.server import PROGRAM, TIMEOUT, Server

PROMPT = list(range(40))


def test_the_default_address():
    """The test holds the port itself, so that the server names the address that it wanted and serves nobody."""
    try:
        holder = socket.create_server(("127.0.0.1", 8000))
    except OSError:
        pytest.skip("the default address is NOT tested: something else listens there")
    with holder:
        command = [PROGRAM, "serve", tiny_checkpoint("llama"), "--device", "cpu"]
        run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert run.returncode == 1 and "port 8000 is already in use" in run.stderr


def test_the_other_defaults():
    typed = f"{tiny_checkpoint('llama')}/."
    with Server(typed) as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert server.complete(prompt="x", max_tokens=0)["model"] == typed
        assert server.complete(prompt="x", max_tokens=0, model=typed)["model"] == typed
        for field in "logprobs", "prompt_logprobs":
            server.complete(prompt="xy", max_tokens=1, **{field: 128})
            assert "to 128" in error_of(server.send("/v1/completions", {"prompt": "x", field: 129}), 400)["message"]
        assert server.metric("kv_cache_usage_perc") == server.metric("num_preemptions_total") == 0


def test_threads_follow_the_flag_and_otherwise_affinity():
    def n_threads(*flags):
        with Server(tiny_checkpoint("llama"), "--device", "cpu", *flags) as server:
            server.complete(prompt="x", max_tokens=1)
            return len(list(Path(f"/proc/{server.process.pid}/task").iterdir()))

    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert n_threads() == n_threads("--threads", 1) == n_threads("--threads", 3) - 2
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(("flag", "n_cached"), [("--enable-prefix-caching", 32), ("--no-enable-prefix-caching", 0)])
def test_prefix_caching(flag, n_cached):
    with Server(tiny_checkpoint("llama"), flag) as server:
        usages = [server.complete(prompt=PROMPT, max_tokens=1)["usage"] for _ in range(2)]
        assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, n_cached]


@pytest.mark.parametrize(
    ("flags", "prompt", "n_steps"),
    [(["--max-num-batched-tokens", 8], PROMPT, 5), (["--max-num-seqs", 2], [[token] for token in range(6)], 3)],
)
def test_the_size_of_a_step(flags, prompt, n_steps):
    with Server(tiny_checkpoint("llama"), *flags) as server:
        server.complete(prompt=prompt, max_tokens=1)
        wait_until(lambda: server.metric("generation_tokens_total") > 0)
        server.wait_until_idle()
        assert server.metric("num_steps_total") == n_steps


def test_logprobs_mode_takes_the_names_of_vllm(tiny):
    fields = {"prompt": "x", "max_tokens": 1, "top_k": 1, "logprobs": 0}
    raw = first_choice(tiny, **fields)["logprobs"]["token_logprobs"]
    assert raw[0] < 0
    with Server(tiny_checkpoint("llama"), "--logprobs-mode", "processed_logprobs") as server:
        assert first_choice(server, **fields)["logprobs"]["token_logprobs"] == [0]
        assert first_choice(server, **fields, logprobs_mode="raw_logprobs")["logprobs"]["token_logprobs"] == raw
    with Server(tiny_checkpoint("llama"), "--logprobs-mode", "raw_logprobs") as server:
        assert first_choice(server, **fields)["logprobs"]["token_logprobs"] == raw


def test_a_paused_server_sends_nothing_before_the_first_token():
    with Server(tiny_checkpoint("llama"), "--enable-weight-reload") as server:
        server.call("/pause", {})
        client = open_request(server, {"prompt": "x", "max_tokens": 1, "stream": True})
        wait_until(lambda: server.metric("num_requests_waiting") == 1)
        assert select.select([client], [], [], 0.1)[0] == []
        server.call("/resume", {})
        assert read_reply(client)[2].endswith(b"data: [DONE]\n\n")
