"""Requests as they are on the wire, and clients that take their time."""

import http.client
import json
import socket
import time

import pytest
from support.api import error_of, open_request, read_reply
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.server import TIMEOUT, Server

pytestmark = pytest.mark.sanitize

BODY = b'{"prompt": "a", "max_tokens": 1}'
LENGTH = b"Content-Length: %d" % len(BODY)
HEADER_LIMIT = 32 << 10


def head(*lines):
    return b"\r\n".join([b"POST /v1/completions HTTP/1.1", *lines, b"", b""])


def exchange(server, request):
    client = socket.create_connection(("127.0.0.1", server.port), TIMEOUT)
    client.sendall(request)
    return read_reply(client)


@pytest.mark.parametrize("cookies", [b"a=" + b"b" * HEADER_LIMIT, b"a=b; " * HEADER_LIMIT], ids=["one", "many"])
def test_cookies_may_fill_the_room_for_headers(tiny, cookies):
    lines = [LENGTH, *(b"X-%d: y" % i for i in range(98))]
    room = HEADER_LIMIT - len(head(*lines, b"Cookie: "))
    for size in 16_500, room:
        assert exchange(tiny, head(*lines, b"Cookie: " + cookies[:size]) + BODY)[0] == 200
    assert "32 KiB" in error_of(exchange(tiny, head(*lines, b"Cookie: " + cookies[: room + 1])), 431)["message"]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([LENGTH, b"content-length: 5"], "Content-Length"),
        ([LENGTH, b"Content-Length : 5"], "space"),
        ([LENGTH, b"Host: localhost", b"Host: example.com"], "Host"),
        ([b"Transfer-Encoding: chunked", b"Transfer-Encoding: gzip"], "Transfer-Encoding"),
    ],
)
def test_headers_that_a_proxy_could_read_otherwise(tiny, lines, words):
    reply = exchange(tiny, head(*lines) + BODY)
    assert words in error_of(reply, 400)["message"] and reply[1]["Connection"] == "close"


def test_a_length_may_be_repeated_and_yields_to_chunks(tiny):
    assert exchange(tiny, head(LENGTH, LENGTH) + BODY)[0] == 200
    chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY)
    status, headers, _ = exchange(tiny, head(b"Content-Length: 5", b"Transfer-Encoding: chunked") + chunks)
    assert (status, headers["Connection"]) == (200, "close")


@pytest.mark.slow
def test_a_client_that_reads_slowly_but_steadily_gets_all():
    """It takes longer than the timeout to make room in the server's socket, which holds megabytes."""
    large = {"prompt": list(range(64)), "n": 32, "max_tokens": 1, "echo": True, "logprobs": N_TOKENS}
    with Server(tiny_checkpoint("llama"), "--client-timeout", 2, "--max-logprobs", N_TOKENS, "--threads", 1) as server:
        with open_request(server, large, receive_buffer=4096) as client, http.client.HTTPResponse(client) as reply:
            reply.begin()
            data, end = b"", time.monotonic() + 3.5
            while time.monotonic() < end:
                data += reply.read(8192)
                time.sleep(0.05)
            data += reply.read()
        assert len(data) > 8 << 20 and len(json.loads(data)["choices"]) == 32
