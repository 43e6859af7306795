"""`tombola chat` and `tombola complete`, in pipes and on a terminal."""

import json
import os
import socket
import subprocess
import threading
import unicodedata
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.chat import CHAT, saying
from support.checkpoints import tiny_checkpoint
from support.plugins import built
from support.server import PROGRAM, TIMEOUT, Server
from support.terminal import Terminal

KEY = "made-up-for-this-test"
ENV = {"no_proxy": "127.0.0.1"}
LOCAL = [tiny_checkpoint("llama"), "--threads", 1]
UP, LEFT, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x03", "\x04"


def run(*arguments, input=b"", env=None):
    command, env = [PROGRAM, *map(str, arguments)], os.environ | ENV | (env or {})
    done = subprocess.run(command, input=input, capture_output=True, timeout=TIMEOUT, env=env)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def dictating(text):
    return ["--logits-processor", built("tests/api/plugins/prefer.c"), "--fields", json.dumps(saying(text))]


def event(reason=None, **delta):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': reason}]})}\n\n"


class Scripted(BaseHTTPRequestHandler):
    """Notes each body. It gives the replies in `script`, and then numbered ones. A None waits for the client to go."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        status, *pieces = (
            server.script.pop(0) if server.script else (200, event("stop", content=f"A{len(server.bodies)}"))
        )
        self.send_response(status)
        self.end_headers()
        for piece in pieces:
            if piece is None:
                self.rfile.read(1)
            else:
                self.wfile.write(piece.encode())


@pytest.fixture
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.bodies, server.script = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def said(body):
    return [f"{message['role'][0]}:{message['content']}" for message in body["messages"]]


@pytest.mark.sanitize
@pytest.mark.threaded
def test_a_pipe_gets_the_servers_reply_and_nothing_else():
    fields = {"structured_outputs": {"regex": "[a-zé日 ]{30}"}}
    flags = ["--seed", 3, "--max-tokens", 200, "--temperature", 0.8, "--fields", json.dumps(fields)]
    fields |= {"seed": 3, "max_tokens": 200, "temperature": 0.8}
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Two\nlines"}]
    with Server(*LOCAL, "--api-key", KEY, "--served-model-name", "tiny") as server:

        def choice(path, **own):
            return json.loads(server.send(path, fields | own, headers={"Authorization": f"Bearer {KEY}"})[2])[
                "choices"
            ][0]

        answer = choice(CHAT, messages=messages)["message"]["content"] + "\n"
        text = choice("/v1/completions", prompt="Two\nlines")["text"] + "\n"
        assert answer != text
        for where in LOCAL, ["--url", server.url, "--api-key", KEY]:
            chat = ["chat", *where, *flags, "--system-prompt", "Be brief"]
            assert run(*chat, input=b"\xef\xbb\xbfTwo\r\nlines\r\n")[:2] == (0, answer)
            assert run("complete", *where, *flags, "-q", "Two\nlines")[:2] == (0, text)
        remote = ["--url", f"{server.url}/v1/", *flags, "-q", "Two\nlines"]
        assert run("complete", "tiny", *remote, env={"TOMBOLA_API_KEY": KEY}) == (0, text, "")
        assert "404" in run("complete", "other", *remote, "--api-key", KEY)[2]
        status, out, log = run("complete", *remote)
        assert (status, out) == (1, "") and "needs an API key" in log


def test_model_text_cannot_drive_the_terminal(mock):
    hostile = "".join(map(chr, range(0xA0))) + "\x1b]0;title\x07\u202e👩\u200d🔬"
    mock.script = [
        (200, event(reasoning=hostile), event(hostile[1:], content=hostile)),
        (400, json.dumps({"error": hostile[1:]})),
    ]
    for wanted in 0, 1:
        status, out, log = run("chat", "--url", mock.url, "-q", "Hi")
        assert status == wanted and "title" in log
        assert {c for c in out + log if unicodedata.category(c) == "Cc" or c == "\u202e"} <= {"\n", "\t"}
        assert wanted or out.endswith("␛]0;title␇\ufffd👩\u200d🔬\n")
    with Terminal([PROGRAM, "complete", *LOCAL, *dictating("a\x1b[2J\x9b1m\rb"), "-q", "Hi"]) as terminal:
        assert terminal.finish() == 0
        assert "a␛[2J\ufffd1mb\r\n" in terminal.shown.decode() and b"\x1b" not in terminal.shown


def test_reasoning_is_dim_and_stays_out_of_a_pipe(tmp_path):
    (tmp_path / "t.jinja").write_text("{# <think> </think> #}{{ messages[0].content }}")
    command = ["chat", *LOCAL, "--chat-template", tmp_path / "t.jinja", *dictating("<think>%</think>Yes"), "-q", "Hi"]
    status, out, log = run(*command)
    assert (status, out) == (0, "Yes\n") and log.endswith("\n%\n")
    for env, thought in ({}, b"\x1b[2m%\x1b[22m"), ({"NO_COLOR": "1"}, b"%"):
        with Terminal([PROGRAM, *command], env) as terminal:
            assert terminal.finish() == 0 and terminal.shown.endswith(b"\n" + thought + b"\r\nYes\r\n")


@pytest.mark.sanitize
def test_a_conversation_with_editing_and_history(mock):
    with Terminal([PROGRAM, "chat", "--url", mock.url, "--system-prompt", "S"], ENV) as terminal:

        def enter(keys, sign="> "):
            terminal.type(keys)
            terminal.expect("\n")
            return terminal.prompt(sign)

        terminal.prompt()
        assert "A1" in enter(f"hllo 日{LEFT * 5}é\r")
        assert "A2" in enter(f"{UP}!\r")
        assert said(mock.bodies[1]) == ["s:S", "u:héllo 日", "a:A1", "u:héllo 日!"]
        enter("\r")
        enter("/clear\r")
        enter("dropped\\\r", ". ")
        enter(CTRL_C)
        mock.script = [(400, json.dumps({"error": {"message": "too long"}}))]
        assert "too long" in enter("refused\r")
        enter("one\\\r", ". ")
        assert "A4" in enter("two\r")
        assert said(mock.bodies[3]) == ["s:S", "u:one\ntwo"]

        mock.script = [(200, event(content="Begun"), None)]
        terminal.type("long\r")
        terminal.expect("Begun")  # so it streams
        enter(CTRL_C)
        assert "A6" in enter("next\r")
        assert said(mock.bodies[5])[3:] == ["u:long", "a:Begun", "u:next"]
        terminal.type(CTRL_D)
        assert terminal.finish() == 0 and terminal.is_cooked


@pytest.mark.sanitize
@pytest.mark.threaded
def test_ctrl_c_stops_a_model_in_this_process(tmp_path):
    gate = tmp_path / "gate"
    gate.touch()
    fields = {"logits_processors": [{"name": "gate", "args": {"file": str(gate)}}], "allowed_token_ids": [ord("%")]}
    command = [PROGRAM, "complete", *LOCAL, "--logits-processor", built("tests/api/plugins/gate.c"), "--max-tokens", 5]
    with Terminal([*command, "--fields", json.dumps(fields)]) as terminal:
        terminal.prompt()
        terminal.type("one\r")
        terminal.expect("%")
        terminal.type(CTRL_C)
        assert "%" not in terminal.prompt()
        gate.unlink()
        terminal.type("two\r")
        shown = terminal.prompt()
        assert shown.count("%") == 5 and "finish reason length" in shown
        terminal.type(CTRL_D)
        assert terminal.finish() == 0


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((200, event(content="Half")), "cut off"),
        ((200, event(content="Half"), 'data: {"error": {"message": "lost"}}\r\n\r\n'), "the reply failed: lost"),
        ((200, event(content="Half"), "data: {\n\n"), "invalid JSON"),
        ((502, "<html>"), "status 502"),
    ],
)
def test_a_broken_reply_is_a_failure(mock, reply, words):
    mock.script = [reply]
    status, out, log = run("chat", "--url", mock.url, "-q", "Hi")
    assert (status, out) == (1, "Half\n" if reply[0] == 200 else "") and words in log


def test_a_mistake_is_named(mock):
    for flags, piped, words in [
        ([], b"\n", "standard input is empty"),
        ([], "Hi".encode("utf-16"), "must be UTF-8"),
        ([], b"a" * (17 << 20), "limit of 16 MiB"),
        (["--api-key", "a\nb: c"], b"Hi", "a key takes"),
    ]:
        status, _, log = run("chat", "--url", mock.url, *flags, input=piped)
        assert status == 1 and words in log
    for flags, words in (["--temperature", "warm"], "a number"), (["--url", mock.url[7:]], "must start with http"):
        status, _, log = run("chat", "--url", mock.url, *flags, input=b"Hi")
        assert status == 2 and words in log
    assert mock.bodies == []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        status, _, log = run("chat", "--url", f"http://127.0.0.1:{deaf.getsockname()[1]}", "-q", "Hi")
        assert status == 1 and "connection to the server failed" in log
