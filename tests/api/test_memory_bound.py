"""--max-request-memory: what all requests hold together."""

import http.client
import json
import re
import select
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from support.api import error_of, forced, open_request, read_reply, wait_until
from support.chat import CHAT, HELLO, chat_server, real_template
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.plugins import built
from support.resources import MIB, capped
from support.server import TIMEOUT, Server

pytestmark = pytest.mark.threaded

COMPLETIONS = "/v1/completions"
QUICK = {"prompt": "a", "max_tokens": 1}
# About 2 MB of reply for each choice.
WORDY = {"prompt": list(range(256)), "n": 4, "max_tokens": 1, "echo": True, "logprobs": N_TOKENS}


def start(mib, *flags, context=1024):
    model = tiny_checkpoint("llama", **({} if context == 1024 else {"max_position_embeddings": context}))
    common = ["--max-logprobs", N_TOKENS, "--threads", 1, "--enable-weight-reload"]
    return Server(model, "--max-request-memory", mib, *common, *flags)


def held(server):
    return server.metric("request_memory_bytes")


def assert_full(reply):
    assert "--max-request-memory" in error_of(reply, 429)["message"] and int(reply[1]["Retry-After"]) > 0
    assert error_of(reply, 429)["code"] == "memory_full"


def post(server, path, body, *, unsent=0):
    """Like `open_request`, for a client that does not read. It may keep its last bytes back."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(TIMEOUT)
    client.connect(("127.0.0.1", server.port))
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (path.encode(), len(data))
    client.sendall(head + data[: len(data) - unsent])
    return client


def status_of(client):
    return int(client.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)[9:])


@pytest.fixture(scope="module")
def small_server():
    with start(16, context=4096) as server:
        yield server


@pytest.fixture
def small(small_server):
    yield small_server
    wait_until(lambda: held(small_server) == 0)


@pytest.mark.sanitize
def test_a_request_that_could_never_fit_is_told_what_to_lower(small):
    assert small.metric("request_memory_limit_bytes") == 16 * MIB
    for path, body, status, advice in [
        (COMPLETIONS, {**QUICK, "n": 128, "max_tokens": 1000, "logprobs": 20}, 400, "lower n, max_tokens"),
        (CHAT, {"messages": HELLO, "n": 32, "stream": True}, 400, "lower n, max_tokens"),
        (COMPLETIONS, {"prompt": [1] * 4000, "prompt_logprobs": N_TOKENS}, 400, "number of logprobs"),
        (COMPLETIONS, json.dumps(QUICK).encode().ljust(MIB), 413, "smaller body"),
        (COMPLETIONS, json.dumps(QUICK).encode().ljust(9 * MIB), 413, "smaller body"),
    ]:
        message = error_of(small.send(path, body), status)["message"]
        assert advice in message and "--max-request-memory" in message


@pytest.mark.sanitize
def test_a_full_server_refuses_at_once_and_finishes_what_it_took(small):
    fields = {**QUICK, "max_tokens": 100, "logprobs": 100, "ignore_eos": True, "seed": 1}
    expected = small.complete(**fields)["choices"]
    wait_until(lambda: held(small) == 0)
    small.call("/pause", {})
    waiting = {client.fileno(): client for client in (open_request(small, fields) for _ in range(40))}
    while len(waiting) > small.metric("num_requests_waiting"):
        for descriptor in select.select(list(waiting), [], [], 0.01)[0]:
            assert_full(read_reply(waiting.pop(descriptor)))
    assert 5 < len(waiting) < 20 and held(small) <= 8 * MIB
    assert_full(small.send(COMPLETIONS, json.dumps(QUICK).encode().ljust(MIB)))
    assert small.call("/health") == {"status": "ok"}
    small.call("/resume", {})
    for client in waiting.values():
        assert json.loads(read_reply(client)[2])["choices"] == expected


@pytest.mark.sanitize
def test_bodies_that_cannot_be_read_at_once_take_turns(small):
    fields = QUICK | {"unknown": [0] * 20_000}  # each borrows over half of the memory while it is read
    with ThreadPoolExecutor(8) as pool:
        assert {reply[0] for reply in pool.map(lambda _: small.send(COMPLETIONS, fields), range(32))} == {200}


@pytest.mark.full
def test_a_long_choice_is_charged_as_it_grows(small):
    fields = {**QUICK, "max_tokens": 3000, "logprobs": N_TOKENS, "ignore_eos": True, "stream": True}
    with open_request(small, fields, receive_buffer=4096) as client:
        client.recv(1, socket.MSG_PEEK)
        small.wait_until_idle()
        assert 3000 * N_TOKENS * 8 < held(small) <= 16 * MIB
        assert read_reply(client)[2].count(b'"finish_reason":"length"') == 1


@pytest.mark.full
def test_choices_that_together_outgrow_the_limit_do_not_pass_it(small):
    fields = {**QUICK, "max_tokens": 4000, "logprobs": N_TOKENS, "ignore_eos": True, "stream": True}
    small.call("/pause", {})
    clients = [open_request(small, fields, receive_buffer=4096) for _ in range(2)]
    wait_until(lambda: small.metric("num_requests_waiting") == 2)
    small.call("/resume", {})
    small.wait_until_idle()
    assert held(small) <= 16 * MIB
    endings = [json.loads(read_reply(client)[2].split(b"\n\n")[-3].removeprefix(b"data: ")) for client in clients]
    assert any("--max-request-memory" in ending.get("error", {}).get("message", "") for ending in endings)


def test_the_bound_holds_under_a_flood_while_a_stream_keeps_its_bits(tmp_path):
    gate = tmp_path / "gate"
    reference = {**QUICK, "max_tokens": 200, "logprobs": 5, "ignore_eos": True, "seed": 7, "stream": True}
    reference["logits_processors"] = [{"name": "gate", "args": {"file": str(gate)}}]
    flood = [
        *[(COMPLETIONS, WORDY | {"n": 8, "stream": i % 2 == 0}, 0) for i in range(40)],
        *[(COMPLETIONS, b" " * (8 * MIB), 1)] * 24,
        *[("/tokenize", {"prompt": " " * MIB}, 0)] * 8,
        *[("/tokenize", {"messages": [{"role": "user", "content": "a" * MIB}]}, 0)] * 8,
        *[(COMPLETIONS, QUICK | {"unknown": [{}] * 100_000}, 0)] * 24,
    ]

    def choices(data):
        return [json.loads(event[6:])["choices"] for event in data.split(b"\n\n")[:-2]]

    with start(128, "--logits-processor", built("tests/api/plugins/gate.c"), "--kv-cache-tokens", 4096) as server:
        expected = choices(server.send(COMPLETIONS, reference)[2])
        with capped(server, mib=128), ExitStack() as stack, ThreadPoolExecutor(8) as pool:
            gate.touch()
            stream = open_request(server, reference)
            stream.recv(1, socket.MSG_PEEK)
            mixed = [flood[i * 37 % len(flood)] for i in range(len(flood))]
            clients = list(pool.map(lambda row: post(server, row[0], row[1], unsent=row[2]), mixed))
            for client in clients:
                stack.enter_context(client)
            assert server.call("/health") == {"status": "ok"} and held(server) <= 128 * MIB
            gate.unlink()
            assert choices(read_reply(stream)[2]) == expected and len(expected) == 200
            statuses = Counter(status_of(client) for client, row in zip(clients, mixed, strict=True) if not row[2])
            assert statuses.keys() == {200, 429}, statuses
        wait_until(lambda: held(server) == 0)
        assert server.send(COMPLETIONS, WORDY)[0] == 200


def test_bodies_without_a_key_are_not_stored():
    with start(1024, "--api-key", "sesame") as server, capped(server, mib=8), ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(post(server, COMPLETIONS, b" " * (16 * MIB), unsent=1))
        assert held(server) == 0


def conversation(content, count=1):
    return {"messages": [{"role": "user", "content": content}] * count}


def nested(depth, width):
    return {"type": "object", "default": json.loads("[" * depth + ",".join("0" * width) + "]" * depth)}


@pytest.mark.full
@pytest.mark.parametrize(
    ("path", "make"),
    [
        pytest.param(COMPLETIONS, lambda: {"prompt": " " * (8 * MIB)}, id="one word"),
        pytest.param(COMPLETIONS, lambda: {"prompt": "a1" * (4 * MIB)}, id="short words"),
        pytest.param(COMPLETIONS, lambda: QUICK | {"x": {str(i): {} for i in range(500_000)}}, id="members"),
        pytest.param(CHAT, lambda: conversation("a" + " " * (8 * MIB) + "a"), id="one message"),
        pytest.param(CHAT, lambda: conversation("a", 32768), id="many messages"),
        pytest.param("/detokenize", lambda: {"tokens": [0] * 1_000_000}, id="detokenize"),
        pytest.param(
            CHAT,
            lambda: (
                conversation("a")
                | {"tools": [{"type": "function", "function": {"name": "f", "parameters": nested(100, 10_000)}}]}
            ),
            id="indented by the template",
        ),
        pytest.param(COMPLETIONS, lambda: WORDY | {"prompt": [0] * 1000, "prompt_logprobs": N_TOKENS}, id="scores"),
        pytest.param(
            CHAT,
            lambda: conversation("a") | {"n": 4, "logprobs": True, "top_logprobs": N_TOKENS, **forced(0)},
            id="chat logprobs",
        ),
        pytest.param(
            COMPLETIONS,
            lambda: {"prompt": [0], "n": 64, "max_tokens": 500, "ignore_eos": True, "return_sampling_mask": True},
            id="sampling masks",
        ),
    ],
)
def test_a_request_takes_no_more_than_it_is_charged(path, make):
    """A server that is too small for it says what the charge would be."""
    body, limit, charged = json.dumps(make(), separators=",:").encode(), 20, None
    while True:
        flags = ["--max-request-memory", limit, "--max-logprobs", N_TOKENS, "--kv-cache-tokens", 4096]
        with (
            chat_server(real_template("llama3_1"), *flags, model=tiny_checkpoint("llama")) as server,
            capped(server, mib=limit + 64) as used,
            post(server, path, body) as client,
            http.client.HTTPResponse(client) as reply,
        ):
            reply.begin()
            start_of_reply = reply.read(4096)
        if not (refusal := re.search(rb"could take (\d+) MiB of memory, .* leaves it (\d+)", start_of_reply)):
            break
        charged = int(refusal[1])
        limit = limit * (charged + 1) // int(refusal[2]) + 1
    assert reply.status == 200 or b"context_length_exceeded" in start_of_reply
    assert used.mib <= charged


@pytest.mark.full
def test_ordinary_large_use_fits_a_small_machine():
    """1,400 MiB is the default where 4 GiB are free."""
    with start(1400, context=131072) as server, ExitStack() as stack:
        for path, fields in [(COMPLETIONS, QUICK), (CHAT, {"messages": HELLO, "max_tokens": 1})]:
            assert server.send(path, json.dumps(fields).encode().ljust(16 * MIB))[0] == 200
        scoring = {"prompt": [[i % 256] * 250 for i in range(4096)], "echo": True, "logprobs": 1, "max_tokens": 1}
        server.call("/pause", {})
        for _ in range(1000):
            stack.enter_context(post(server, CHAT, {"messages": HELLO, "stream": True}))
        stack.enter_context(post(server, COMPLETIONS, scoring))
        wait_until(lambda: server.metric("num_requests_waiting") == 1000 + 4096)
        print(f"charged {held(server) / MIB:.0f} MiB")
