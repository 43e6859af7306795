"""A body is read no further once its client has left.

Each body here has a fault that is found only at the end of the reading. So the log says 400 if the server went on to
the end, and 499 if it stopped."""

import json
import re
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.api import wait_until

pytestmark = [pytest.mark.sanitize, pytest.mark.threaded]

N_WORKERS = 4
TEXT = "the quick brown fox " * 50
LONG_LIST = {"prompt": [TEXT] * 4000 + [0]}


def open_call(server, name, path, fields):
    client = socket.create_connection(("127.0.0.1", server.port))
    body = json.dumps(fields)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nx-request-id: {name}\r\nContent-Length: {len(body)}\r\n\r\n"
    client.sendall((head + body).encode())
    return client


def logged_status(server, name):
    found = re.search(rf"request id={name} .*?status=(\d+)", server.log)
    return found and int(found[1])


def n_busy_workers(server):
    threads = Path(f"/proc/{server.process.pid}/task").glob("*/stat")
    return sum("(http-worker) R" in stat.read_text() for stat in threads)


def status_after_leaving_the_worker(server, name):
    with open_call(server, name, "/v1/completions", LONG_LIST):
        wait_until(lambda: n_busy_workers(server) or logged_status(server, name))
    wait_until(lambda: logged_status(server, name))
    return logged_status(server, name)


def status_after_leaving_the_line(server, name, path, fields):
    others = [f"{name}-{i}" for i in range(N_WORKERS)]
    with ExitStack() as stack:
        for other in others:
            stack.enter_context(open_call(server, other, "/v1/completions", LONG_LIST))
        wait_until(lambda: n_busy_workers(server) == N_WORKERS or any(logged_status(server, o) for o in others))
        with open_call(server, name, path, fields):
            server.call("/version")  # by now the request is in line
        server.call("/version")  # and by now its leaving is known
    wait_until(lambda: all(logged_status(server, each) for each in [name, *others]))
    return logged_status(server, name)


# A server that is quicker than this test may finish before the client has left, so each has several tries.
N_TRIES = 8


def test_the_rest_of_a_list_is_not_tokenized(qwen):
    assert any(status_after_leaving_the_worker(qwen, f"list-{i}") == 499 for i in range(N_TRIES))


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/v1/completions", {"prompt": "a", "guided_regex": "("}), ("/tokenize", {"prompt": 0})],
    ids=["constraint", "tokenize"],
)
def test_a_request_that_waits_for_a_worker_is_not_read(qwen, path, fields):
    names = (f"line{path.replace('/', '-')}-{i}" for i in range(N_TRIES))
    assert any(status_after_leaving_the_line(qwen, name, path, fields) == 499 for name in names)
