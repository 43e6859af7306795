"""Each documented limit, at or just under it and far over it, with the server's memory and time capped."""

import json
import select
import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import pytest
from support.api import error_of, open_request, read_reply, wait_until
from support.chat import HELLO, chat_server
from support.checkpoints import CONTEXT, N_TOKENS, tiny_checkpoint
from support.resources import MIB, capped
from support.server import TIMEOUT, Server, refusal

COMPLETIONS = "/v1/completions"
QUICK = {"prompt": "a", "max_tokens": 1}
# Each n_ variable makes it spend one thing. A text takes two bytes of memory for each of its own.
TEMPLATE = """
{% for _ in range(n_range | default(0)) %}{% endfor %}
{% for _ in range(n_rounds | default(0)) %}{% for _ in range(1000) %}{% endfor %}{% endfor %}
{% for _ in range(n_mib | default(0)) %}{% for _ in range(64) %}{% set text = page + page %}{% endfor %}{% endfor %}
{% set text = "x" * n_text | default(0) %}
{% macro descend(n) %}{% if n %}{{ descend(n - 1) }}{% endif %}{% endmacro %}{{ descend(n_calls | default(0)) }}
{% for message in messages %}{{ message.content }}{% endfor %}"""


class Limit(NamedTuple):
    body: Callable  # from a size to the fields or the bytes of a request
    under: int
    over: int
    words: str  # of the refusal
    path: str = COMPLETIONS
    status: int = 400
    mib: int = 64  # the cap on memory
    is_slow: bool = False


def field(name, value, **more):
    return lambda n: {**QUICK, name: value(n), **more}


def padded(n):
    return json.dumps(QUICK).encode().ljust(n)


def unknown(text):
    return b'{"prompt": "a", "max_tokens": 1, "unknown": %s}' % text


def tools(count, name_length=8):
    listed = [{"type": "function", "function": {"name": str(i).rjust(name_length, "f")}} for i in range(count)]
    return {"messages": HELLO, "tools": listed}


def spending(name, n_ballast=0):
    """A larger input raises the template's allowances."""
    return lambda n: {
        "messages": [{**HELLO[0], "ballast": "b" * n_ballast}],
        "chat_template_kwargs": {name: n, "page": "p" * 4096},
    }


def references(n):
    chain = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(n)}
    return {"$defs": {**chain, str(n): {"type": "boolean"}}, "$ref": "#/$defs/0"}


def ambiguous(n):
    return {"anyOf": [{"type": "array", "items": {"$ref": "#"}, "maxItems": i} for i in range(n)]}


def turns(n):
    return [{"role": "user", "content": "a"}] * n


LIMITS = {
    # docs/api.md
    "body": Limit(padded, 16 * MIB, 100 * MIB, "16 MiB", status=413),
    "JSON levels": Limit(lambda n: unknown(b"[" * (n - 1) + b"]" * (n - 1)), 128, 8_000_000, "128 levels"),
    "JSON values": Limit(lambda n: unknown(b"[%s0]" % (b"0," * (n - 5))), 2**20, 8_000_000, "1048576 values", mib=96),
    "JSON objects": Limit(lambda n: unknown(b"[%s0]" % (b"{}," * n)), 2**19 - 3, 5_000_000, "1048576 values", mib=192),
    "context": Limit(field("prompt", lambda n: [1] * n), CONTEXT - 1, 1_000_000, "maximum context length", mib=96),
    "context as text": Limit(
        field("prompt", lambda n: " " * n), CONTEXT - 1, 16_000_000, "maximum context length", mib=768, is_slow=True
    ),
    "n": Limit(field("n", int), 128, 10**9, "1 to 128"),
    "choices": Limit(field("prompt", lambda n: ["a"] * (n // 4), n=4, max_tokens=0), 4096, 2_000_000, "4096 choices"),
    "logprobs": Limit(field("logprobs", int), 128, 10**9, "0 to 128"),
    "stops": Limit(field("stop", lambda n: ["s" * 1024] * n), 64, 15_000, "64"),
    "stop bytes": Limit(field("stop", lambda n: "s" * n), 1024, 15 * MIB, "1024 bytes"),
    "stop tokens": Limit(field("stop_token_ids", lambda n: [1] * n), 1024, 1_000_000, "1024", mib=96),
    "bad words": Limit(field("bad_words", lambda n: ["b" * 1024] * n), 1024, 15_000, "1024 strings"),
    "bad word bytes": Limit(field("bad_words", lambda n: ["b" * n]), 1024, 15 * MIB, "1024 bytes"),
    "messages": Limit(lambda n: {"messages": turns(n)}, 32768, 300_000, "32768", "/tokenize", mib=256, is_slow=True),
    "input": Limit(lambda n: {"input": turns(n)}, 32768, 300_000, "32768", "/v1/responses", mib=256, is_slow=True),
    "tools": Limit(tools, 1024, 200_000, "1024 tools", "/tokenize", mib=256, is_slow=True),
    "tool name": Limit(lambda n: tools(1, n), 256, 15 * MIB, "256", "/tokenize"),
    "processors": Limit(
        field("logits_processors", lambda n: [{"name": "prefer", "args": {"tokens": [1]}}] * n),
        8,
        100_000,
        "8",
        mib=160,
    ),
    "salt": Limit(field("cache_salt", lambda n: "s" * n), 1024, 15 * MIB, "1024 bytes"),
    # docs/constraints.md
    "constraint": Limit(
        field("guided_json", lambda n: {"title": "t" * (n - 16)}), MIB, 15 * MIB, "larger than", mib=96
    ),
    "compiling": Limit(field("guided_regex", lambda n: f"[ab]*a[ab]{{{n}}}"), 12, 1000, "too complex", mib=100),
    "unrolling": Limit(field("guided_regex", lambda n: f"(a{{1000}}){{{n}}}"), 20, 10**8, "too complex", mib=112),
    "references": Limit(field("guided_json", references), 62, 20_000, "nested too deeply"),
    "groups": Limit(field("guided_regex", lambda n: "(" * n + "a" + ")" * n), 100, 500_000, "nested too deeply"),
    "undeclared names": Limit(
        field("guided_json", lambda n: {"type": "object", "minProperties": n}), 256, 10**8, "minProperties", mib=100
    ),
    "mask": Limit(
        field("guided_json", ambiguous, max_tokens=4, logit_bias={ord("["): 100}), 4, 4000, "too many ways", mib=192
    ),
    # docs/templates.md
    "template text": Limit(
        spending("n_text", 8 * MIB), 63 * MIB, 2**40, "more than 64 MiB", "/tokenize", mib=640, is_slow=True
    ),
    "template memory": Limit(spending("n_mib"), 62, 100_000, "too much memory", "/tokenize", mib=160),
    "template memory for a large input": Limit(
        spending("n_mib", 31 * MIB // 2), 1000, 100_000, "too much memory", "/tokenize", mib=1200, is_slow=True
    ),
    "template work": Limit(spending("n_rounds"), 1000, 100_000, "too much", "/tokenize", mib=80),
    "template nesting": Limit(spending("n_calls"), 60, 10**9, "nested too deeply", "/tokenize"),
    "template range": Limit(spending("n_range"), 100_000, 10**15, "range", "/tokenize"),
}


@pytest.fixture(scope="module")
def server():
    with chat_server(TEMPLATE, "--max-request-memory", 4096, model=tiny_checkpoint("llama")) as running:
        yield running


@pytest.mark.parametrize(
    "limit", [pytest.param(row, id=name, marks=[pytest.mark.full] * row.is_slow) for name, row in LIMITS.items()]
)
def test_just_under_and_far_over(server, limit):
    with capped(server, mib=limit.mib):
        reply = server.send(limit.path, limit.body(limit.under))
        if limit is LIMITS["input"]:  # /tokenize lacks the field, so the next limit is as far as it can come
            assert error_of(reply, 400)["code"] == "context_length_exceeded"
        else:
            assert reply[0] == 200, reply[2]
        assert limit.words in error_of(server.send(limit.path, limit.body(limit.over)), limit.status)["message"]
    wait_until(lambda: server.metric("request_memory_bytes") == 0)


def test_the_size_of_a_template(tmp_path):
    with chat_server(TEMPLATE.ljust(MIB), model=tiny_checkpoint("llama")) as server, capped(server, mib=64):
        server.call("/tokenize", {"messages": HELLO})
    (tmp_path / "long.jinja").write_text(TEMPLATE.ljust(64 * MIB))
    assert "larger than 1 MiB" in refusal(tiny_checkpoint("llama"), "--chat-template", tmp_path / "long.jinja")


@pytest.mark.full
def test_the_caches_of_grammars_stay_within_their_sizes(server):
    with capped(server, mib=64 + 64 + 100, seconds=300):
        for i in range(400):  # 1 MiB each
            server.complete(**QUICK, guided_json={"title": str(i).ljust(MIB - 100), "type": "object"})


def dial(server, first_words=b""):
    client = socket.create_connection(("127.0.0.1", server.port), TIMEOUT)
    client.sendall(first_words)
    return client


def is_dropped(client, seconds=0):
    poller = select.poll()
    poller.register(client, select.POLLRDHUP)
    return bool(poller.poll(seconds * 1000))


def test_headers(server):
    with capped(server, mib=16):
        assert server.send("/health", headers={"x-filler": "f" * 30_000})[0] == 200
        with dial(server) as client, pytest.raises(ConnectionError):
            client.sendall(b"GET /health HTTP/1.1\r\nx-filler: ".ljust(200 * MIB, b"f"))


def test_a_chunked_body(server):
    def send(client, n_mib):
        client.sendall(b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in [padded(MIB), *[b" " * MIB] * (n_mib - 1), b""]:
            client.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
        return client

    with capped(server, mib=64):
        assert read_reply(send(dial(server), 16))[0] == 200
        error_of(read_reply(send(dial(server), 256)), 413)
        with dial(server) as client, pytest.raises(ConnectionError):
            send(client, 4096)


def test_the_queue():
    flags = ["--max-queue", 20, "--enable-weight-reload", "--threads", 1]
    with Server(tiny_checkpoint("llama"), *flags) as server, capped(server, mib=64):
        server.call("/pause", {})
        queued = [open_request(server, QUICK) for _ in range(20)]
        wait_until(lambda: server.metric("num_requests_waiting") == 20)
        for _ in range(200):
            error = error_of(server.send(COMPLETIONS, QUICK), 429)
            assert "--max-queue" in error["message"] and error["code"] == "queue_full"
        server.call("/resume", {})
        assert {read_reply(client)[0] for client in queued} == {200}


def test_connections():
    with Server(tiny_checkpoint("llama"), "--max-connections", 20, "--threads", 1) as server, ExitStack() as stack:
        stack.enter_context(capped(server, mib=64))
        seated = [stack.enter_context(dial(server)) for _ in range(20)]
        # More than the server takes in at once to refuse.
        silent = [stack.enter_context(dial(server)) for _ in range(600)]
        assert server.call("/health") == {"status": "ok"}
        assert server.metric("num_requests_running") == 0
        reply = server.send(COMPLETIONS, QUICK)
        assert "--max-connections" in error_of(reply, 429)["message"] and reply[1]["Retry-After"]
        assert error_of(server.send("/v1/models"), 429)["code"] == "too_many_connections"
        assert all(is_dropped(client, 30) for client in silent), "long before --client-timeout"

        for client in seated:
            client.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 40\r\n\r\n" + padded(40))
        assert {read_reply(client)[0] for client in seated} == {200}
        wait_until(lambda: server.send(COMPLETIONS, QUICK)[0] == 200)


@pytest.mark.slow
def test_slow_clients_are_dropped_and_those_who_wait_for_the_model_are_not():
    flags = ["--client-timeout", 2, "--max-logprobs", N_TOKENS, "--enable-weight-reload", "--threads", 1]
    with Server(tiny_checkpoint("llama"), *flags) as server, capped(server, mib=64), ExitStack() as stack:
        large = {"prompt": list(range(64)), "n": 64, "max_tokens": 1, "echo": True, "logprobs": N_TOKENS}
        deaf = [open_request(server, large | {"stream": stream}, receive_buffer=4096) for stream in (False, True)]
        for client in deaf:
            stack.enter_context(client).recv(1, socket.MSG_PEEK)
        server.call("/pause", {})
        patient = open_request(server, QUICK)
        wait_until(lambda: server.metric("num_requests_waiting") == 1)
        idle = stack.enter_context(dial(server))
        dripping = [
            stack.enter_context(dial(server, start))
            for start in (b"GET / HTTP/1.1\r\nName: ", b"POST /tokenize HTTP/1.1\r\nContent-Length: 9999\r\n\r\n")
        ]
        for _ in range(300):
            for client in dripping:
                client.send(b"x")
            if not (dripping := [client for client in dripping if not is_dropped(client, 0.1)]):
                break
        assert not dripping and is_dropped(idle, 30)
        server.call("/resume", {})
        assert read_reply(patient)[0] == 200
        wait_until(lambda: server.metric("request_memory_bytes") == 0, seconds=30)  # the deaf ones' replies are gone
