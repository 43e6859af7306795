"""What the log may hold, and a server whose log or disk has stopped."""

import http.client
import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
from support.api import wait_until
from support.checkpoints import tiny_checkpoint
from support.model_files import copy_of
from support.server import Server, command

pytestmark = [pytest.mark.sanitize, pytest.mark.threaded]

PATIENCE = 30


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_name_cannot_forge_a_line_or_drive_a_terminal(tmp_path, log_format):
    folder = copy_of(tiny_checkpoint("llama"), tmp_path / "é\ntombola: forged\r\x1b[2J\x9b\u2028\u202e\U000e0041")
    with Server(tiny_checkpoint("llama"), "--enable-weight-reload", "--log-format", log_format) as server:
        server.call("/update_weights", {"weight_dir": str(folder)})
    assert server.log.replace("\n", "").isprintable()
    assert "é\\ntombola: forged\\u000d\\u001b[2J\\u009b\\u2028\\u202e\\udb40\\udc41" in server.log
    if log_format == "json":
        assert any(str(folder) in json.loads(line)["message"] for line in server.log.splitlines())


@pytest.mark.parametrize(
    ("body", "ending"),
    [
        ({"prompt": "a", "top_p": 2}, ''' param=top_p reason="'top_p' must be a number from 0 to 1"'''),
        (b'{"prompt" "it\'s private"}', r" reason=\"invalid JSON at line 1, column 24: '...'\""),
        ({"prompt": "a", "model": "private"}, " code=model_not_found param=model reason=.*"),
    ],
)
def test_a_refusal_is_logged_with_its_reason_and_without_what_it_quotes(tiny, body, ending):
    request_id = tiny.send("/v1/completions", body)[1]["x-request-id"]
    wait_until(lambda: request_id in tiny.log)
    (line,) = [line for line in tiny.log.splitlines() if request_id in line]
    assert re.search(f"{ending}$", line) and "private" not in line


@contextmanager
def logging_to_a_pipe():
    """Yields the process, and a function that GETs a path."""
    arguments = command(tiny_checkpoint("llama"), "--threads", 1)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, pipesize=4096) as process, ExitStack() as stack:
        stack.callback(process.kill)
        port = next(int(line.rpartition(b":")[2]) for line in process.stderr if b"listening on" in line)
        connection = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)))

        def get(path):
            connection.request("GET", path, headers={"x-request-id": "i" * 128})
            return connection.getresponse().read().decode()

        yield process, get


def count_dropped(get):
    return int(re.search(r"^tombola:log_lines_dropped_total\S+ (\d+)", get("/metrics"), re.MULTILINE)[1])


def overflow(get):
    """Returns how many lines that took."""
    for n_rounds in range(1, 100):
        for _ in range(100):
            get("/" + "p" * 500)
        if count_dropped(get) > 0:
            return n_rounds * 100
    pytest.fail("no line was dropped")


def test_each_line_is_written_or_counted_as_dropped():
    with logging_to_a_pipe() as (process, get):
        n_lines = overflow(get)
        n_dropped = count_dropped(get)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().count(b"tombola: request") == n_lines - n_dropped
        assert process.wait(PATIENCE) == 0


def test_sigterm_ends_a_server_whose_log_is_not_read():
    with logging_to_a_pipe() as (process, get):
        overflow(get)
        process.terminate()
        assert process.wait(PATIENCE) == 0


@contextmanager
def stuck_on(path):
    """Makes `path` a FIFO. Yields a function that returns once a reader is waiting for its bytes."""
    path.unlink()
    os.mkfifo(path)
    with ExitStack() as stack:

        def has_reader():
            with suppress(OSError):
                return stack.callback(os.close, os.open(path, os.O_WRONLY | os.O_NONBLOCK))

        yield lambda: wait_until(has_reader, PATIENCE)


@pytest.mark.slow
def test_sigterm_ends_a_server_whose_reload_is_stuck(tmp_path):
    folder = copy_of(tiny_checkpoint("llama"), tmp_path / "model")
    with (
        Server(tiny_checkpoint("llama"), "--enable-weight-reload", "--drain-timeout", 0) as server,
        stuck_on(folder / "generation_config.json") as await_reader,
        closing(http.client.HTTPConnection("127.0.0.1", server.port)) as client,
    ):
        client.request("POST", "/update_weights", json.dumps({"weight_dir": str(folder)}))
        await_reader()
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
    assert "a step or a reload has not ended" in server.log


def test_sigterm_ends_a_server_whose_start_is_stuck(tmp_path):
    folder = copy_of(tiny_checkpoint("llama"), tmp_path / "model")
    with stuck_on(folder / "tokenizer.json") as await_reader, subprocess.Popen(command(folder)) as process:
        try:
            await_reader()
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
