"""HTTPS, with certificates that openssl makes."""

import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import time
import warnings
from contextlib import ExitStack, closing

import openai
import pytest
from support.api import read_reply, wait_until
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.resources import cpu_seconds
from support.server import TIMEOUT, Server, refusal

pytestmark = [pytest.mark.sanitize, pytest.mark.threaded]

HANG_UPS = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionResetError)
SEEDED = {"prompt": "the cat", "max_tokens": 40, "seed": 1}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    create = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    for command in [
        f"{create} -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert",
        f"{create} -keyout other_key -out other_cert",
        "pkey -in key -aes256 -passout pass:word -out encrypted",
        "ec -in key -aes256 -passout pass:word -out encrypted_the_old_way",
    ]:
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    certificate = (folder / "cert").read_text()
    (folder / "both").write_text((folder / "key").read_text() + certificate)
    (folder / "damaged").write_text(certificate[:100] + certificate[200:])
    return folder


def start(certificate, key, *flags):
    tls = ["--ssl-certfile", certificate, "--ssl-keyfile", key]
    return Server(tiny_checkpoint("llama"), *tls, "--max-logprobs", N_TOKENS, "--threads", 1, *flags)


@pytest.fixture(scope="module")
def secure(files):
    with start(files / "cert", files / "key") as server:
        yield server


@pytest.fixture
def trust(files):
    return ssl.create_default_context(cafile=files / "cert")


def dial(server, trust):
    return trust.wrap_socket(socket.create_connection(("127.0.0.1", server.port), TIMEOUT), server_hostname="127.0.0.1")


def ask(server, trust, fields):
    client, body = dial(server, trust), json.dumps(fields).encode()
    client.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    return client


def metrics(server, trust):
    with closing(http.client.HTTPSConnection("127.0.0.1", server.port, timeout=TIMEOUT, context=trust)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    return {line.split("{")[0].removeprefix("tombola:"): float(line.split()[-1]) for line in lines if line[0] != "#"}


def test_curl_and_the_sdk_get_what_plain_http_gives(secure, tiny, files, trust):
    expected = tiny.complete(**SEEDED)["choices"][0]["text"]
    assert secure.url.startswith("https://")
    curl = ["curl", "-sS", "--cacert", files / "cert", secure.url + "/v1/completions", "-d", json.dumps(SEEDED)]
    assert (
        json.loads(subprocess.check_output(curl, env=os.environ | {"no_proxy": "*"}))["choices"][0]["text"] == expected
    )
    transport = openai.DefaultHttpxClient(verify=trust, trust_env=False)
    with openai.OpenAI(base_url=secure.url + "/v1", api_key="unused", http_client=transport) as client:
        chunks = client.completions.create(model="", stream=True, **SEEDED)
        assert "".join(chunk.choices[0].text for chunk in chunks) == expected


def test_a_connection_carries_large_bodies_and_replies_in_turn(secure, trust):
    wordy = {"prompt": list(range(64)), "max_tokens": 1, "echo": True, "logprobs": N_TOKENS}
    with closing(http.client.HTTPSConnection("127.0.0.1", secure.port, timeout=TIMEOUT, context=trust)) as connection:
        sockets = set()
        for n, stream in (1, False), (4, True), (4, False):  # with a length, as events, and in chunks
            fields = wordy | {"n": n, "stream": stream}
            connection.request("POST", "/v1/completions", json.dumps(fields).ljust(2 << 20))
            data = connection.getresponse().read()
            assert data.count(b'"finish_reason":"') == n and (stream or json.loads(data))
            sockets.add(connection.sock)
        assert len(sockets) == 1 and None not in sockets


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_request(secure, trust, stream):
    with ask(secure, trust, {"prompt": [[1]] * 32, "n": 128, "max_tokens": 1000, "ignore_eos": True, "stream": stream}):
        wait_until(lambda: metrics(secure, trust)["num_requests_running"] > 0)
        generated = metrics(secure, trust)["generation_tokens_total"]
    wait_until(lambda: metrics(secure, trust)["request_memory_bytes"] == 0)
    assert metrics(secure, trust)["generation_tokens_total"] - generated < 1_000_000


@pytest.mark.parametrize(
    ("version", "works"), [("TLSv1", False), ("TLSv1_1", False), ("TLSv1_2", True), ("TLSv1_3", True)]
)
def test_only_recent_versions_are_spoken(secure, trust, version, works):
    trust.set_ciphers("ALL:@SECLEVEL=0")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        trust.minimum_version = trust.maximum_version = ssl.TLSVersion[version]
    if works:
        assert read_reply(ask(secure, trust, SEEDED))[0] == 200
        return
    with pytest.raises(HANG_UPS):  # and not the error of a client that cannot make the offer
        dial(secure, trust)


def test_plain_http_gets_no_reply(secure):
    with closing(http.client.HTTPConnection("127.0.0.1", secure.port, TIMEOUT)) as connection:
        connection.request("GET", "/health")
        with pytest.raises(ConnectionError):
            connection.getresponse()


@pytest.mark.slow
def test_stalled_clients_cost_no_cpu_and_are_dropped(files, trust):
    with start(files / "both", files / "both", "--client-timeout", 2) as server:
        silent, in_handshake = (socket.create_connection(("127.0.0.1", server.port), 30) for _ in range(2))
        in_handshake.sendall(b"\x16\x03\x01\x02\x00\x01")
        idle, in_request = dial(server, trust), dial(server, trust)
        in_request.sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        before = cpu_seconds(server)
        for client in silent, in_handshake, idle, in_request:
            with client:
                client.settimeout(30)
                while client.recv(4096):  # perhaps an alert
                    pass
        assert cpu_seconds(server) - before < 0.25


@pytest.mark.slow
def test_clients_that_stall_in_the_handshake_give_up_their_places(files, trust):
    """They take every place, the spare ones too, and then all run out of time at once."""
    n_places = 1 + 512
    flags = "--client-timeout", 2, "--max-connections", 1
    with start(files / "both", files / "both", *flags) as server, ExitStack() as stack:

        def n_open():
            return len(os.listdir(f"/proc/{server.process.pid}/fd"))

        n_at_rest, patience = n_open(), time.monotonic() + 1
        for _ in range(n_places):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
            stalled.sendall(b"\x16\x03\x01\x02\x00\x01")
        wait_until(lambda: n_open() == n_at_rest + n_places or time.monotonic() > patience)
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(2.1)
        server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: n_open() == n_at_rest)
        with socket.create_connection(("127.0.0.1", server.port), 20) as client:
            assert trust.wrap_socket(client, server_hostname="127.0.0.1").version()


@pytest.mark.parametrize(
    ("certificate", "key", "words"),
    [
        ("cert", None, "go together"),
        (None, "key", "go together"),
        ("missing", "key", "--ssl-certfile: "),
        ("cert", "missing", "--ssl-keyfile: "),
        ("key", "cert", "holds no PEM certificate"),
        ("cert", "cert", "holds no PEM private key"),
        ("cert", "other_key", "does not belong"),
        ("cert", "encrypted", "is encrypted"),
        ("cert", "encrypted_the_old_way", "is encrypted"),
        ("damaged", "key", "holds no PEM certificate"),
    ],
)
def test_faulty_files_are_refused_before_the_model_is_looked_for(files, certificate, key, words):
    flags = [f"--ssl-{kind}file={files / name}" for kind, name in [("cert", certificate), ("key", key)] if name]
    assert words in refusal(files / "no model", *flags)
