"""Clients that leave, do not read, or come in crowds."""

import json
import os
import random
import resource
import select
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from support.api import error_of, first_choice, open_request, read_reply, scripted, wait_until
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.server import Server

pytestmark = [pytest.mark.sanitize, pytest.mark.threaded]

MAX_QUEUE = 4
# Work that would take minutes. Every test cancels it.
ENDLESS = {"prompt": [[1]] * 16, "n": 128, "max_tokens": 1000, "ignore_eos": True}
# A guided choice takes both seats, and a request always keeps its first choice running.
BARRING = {**ENDLESS, "cfg_scale": 2}
ENDLESS_PREFILL = {"prompt": [[2] * 1000] * 2, "n": 128, "max_tokens": 1}
QUICK = {"prompt": "x", **scripted(b"ab")}


def start_narrow():
    flags = ["--max-num-seqs", 2, "--max-num-batched-tokens", 2, "--max-queue", MAX_QUEUE, "--threads", 1]
    return Server(tiny_checkpoint("llama"), *flags, "--no-enable-prefix-caching")


@pytest.fixture(scope="module")
def narrow_server():
    with start_narrow() as server:
        yield server


@pytest.fixture
def narrow(narrow_server):
    """An idle server that computes two tokens in a step."""
    wait_until(lambda: is_idle(narrow_server))
    return narrow_server


def is_idle(server):
    return not any(server.metrics("num_requests_waiting", "num_requests_running", "kv_cache_held_blocks"))


def occupy(server, fields=BARRING):
    client = open_request(server, fields)
    wait_until(lambda: server.metric("kv_cache_held_blocks") > 0)
    return client


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("fields", [ENDLESS, ENDLESS_PREFILL], ids=["generating", "prefill"])
def test_a_client_that_leaves_frees_its_blocks_within_two_steps(narrow, fields, stream):
    client = occupy(narrow, {**fields, "stream": stream})
    wait_until(lambda: 0 < narrow.metric("kv_cache_usage_perc") < 1)
    client.close()
    narrow.call("/health")  # by its reply, the server has seen the hang-up that came first
    steps = narrow.metric("num_steps_total")
    wait_until(lambda: is_idle(narrow) or narrow.metric("num_steps_total") > steps + 2)
    assert narrow.metric("num_steps_total") <= steps + 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_the_queue_is_forgotten(narrow, stream):
    with occupy(narrow):
        with open_request(narrow, {**ENDLESS, "prompt": [[1]] * 32, "stream": stream}) as client:
            wait_until(lambda: narrow.metric("num_requests_waiting") > 4096)
            assert not select.select([client], [], [], 0)[0], "nothing is sent before the first token"
        wait_until(lambda: narrow.metric("num_requests_waiting") < 2048)
        assert narrow.metric("num_requests_waiting") > 0, "the other request goes on"


def test_ten_times_the_queue_limit(narrow):
    with occupy(narrow):
        waiting = [open_request(narrow, {**QUICK, "stream": i % 2 == 0}) for i in range(10 * MAX_QUEUE)]
        while len(waiting) >= MAX_QUEUE:  # the request in the batch has choices in the queue too
            refused = select.select(waiting, [], [], 120)[0]
            assert refused
            for client in refused:
                waiting.remove(client)
                reply = read_reply(client)
                assert error_of(reply, 429)["type"] == "rate_limit_error" and int(reply[1]["Retry-After"]) > 0
        assert narrow.call("/health") == {"status": "ok"}
    assert [read_reply(client)[0] for client in waiting] == [200] * (MAX_QUEUE - 1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_does_not_read_stalls_nobody(tiny, stream):
    fields = {"prompt": list(range(64)), "n": 24, "max_tokens": 1, "echo": True, "logprobs": N_TOKENS, "stream": stream}
    client = open_request(tiny, fields, receive_buffer=4096)
    client.recv(1, socket.MSG_PEEK)
    wait_until(lambda: is_idle(tiny))
    assert first_choice(tiny, **QUICK)["text"] == "ab"
    data = read_reply(client)[2]
    assert len(data) > 8 << 20, "more than the kernel buffers"
    assert data.count(b'"finish_reason":"') == 24


def test_clients_that_leave_at_any_moment_leave_nothing_behind(tiny):
    def visit(seed):
        chance = random.Random(seed)
        fields = {"prompt": [seed % 256] * 20, "max_tokens": 8, "n": 2, "stream": chance.random() < 0.5}
        with open_request(tiny, {**fields, **chance.choice([{}, {"n": 0}, {"echo": True, "logprobs": 99}])}) as client:
            if chance.random() < 0.5:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # close with a reset
            if select.select([client], [], [], chance.choice([0, 0.0002, 0.002, 0.02]))[0]:
                client.recv(chance.choice([1, 1 << 20]))

    def n_descriptors():
        return len(os.listdir(f"/proc/{tiny.process.pid}/fd"))

    at_rest = n_descriptors()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(visit, range(200)))
    wait_until(lambda: n_descriptors() <= at_rest and is_idle(tiny), seconds=30)  # before any timeout could help
    assert first_choice(tiny, **QUICK)["text"] == "ab"


def test_more_connections_than_a_default_process_may_have():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2048:
        pytest.skip("the hard limit on open files is too low")
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        server = stack.enter_context(Server(tiny_checkpoint("llama")))
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, hard))
        for _ in range(1200):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        client = open_request(server, QUICK)
        client.settimeout(30)  # less than it takes an idle connection to time out and make room
        assert read_reply(client)[0] == 200


def test_stopping_fails_open_requests_in_a_way_that_clients_notice():
    with start_narrow() as server:
        streaming = occupy(server, {**BARRING, "stream": True})
        streaming.recv(1, socket.MSG_PEEK)
        queued = open_request(server, {**ENDLESS, "stream": True})
        wait_until(lambda: server.metric("num_requests_waiting") > 2048)
        server.process.send_signal(signal.SIGINT)
        assert error_of(read_reply(queued), 503)["code"] == "unavailable"
        *_, token, failure, done, _ = read_reply(streaming)[2].split(b"\n\n")
        assert b'"choices"' in token and done == b"data: [DONE]"
        assert json.loads(failure.removeprefix(b"data: "))["error"]["code"] == "unavailable"
