"""API keys, CORS, and other sites' pages."""

import http.client
import os
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import openai
import pytest
from support.api import error_of, read_reply
from support.checkpoints import tiny_checkpoint
from support.contract import SPEC
from support.server import PROGRAM, TIMEOUT, Server, refusal

pytestmark = pytest.mark.sanitize

KEYS = ["first-s3cret", "second-s3cret"]
ORIGINS = ["https://app.example.com", "http://localhost:3000"]
OPEN_PATHS = {"/health", "/metrics", "/"}
QUICK = {"prompt": "a", "max_tokens": 2}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def locked():
    flags = ["--api-key", KEYS[0], f"--api_key={KEYS[1]}", "--allowed-origins", f"{ORIGINS[0]}/, {ORIGINS[1]}"]
    flags += ["--served-model-name", "tiny", "--threads", 1]
    with Server(tiny_checkpoint("llama"), *flags, env={"TOMBOLA_API_KEY": "overridden"}) as server:
        yield server
    assert "s3cret" not in server.log


@pytest.mark.parametrize("route", SPEC["paths"])
def test_every_route_but_three_needs_a_key(locked, route):
    ((method, operation),) = SPEC["paths"][route].items()
    path, body = route.replace("{id}", "tiny"), {} if method == "post" else None
    assert (operation.get("security") == []) == (route in OPEN_PATHS)
    reply = locked.send(path, body)
    if route in OPEN_PATHS:
        assert reply[0] == 200
        return
    assert error_of(reply, 401)["code"] == "invalid_api_key" and reply[1]["WWW-Authenticate"] == "Bearer"
    assert locked.send(path + "/", body)[0] == 401
    assert locked.send(path, body, headers=bearer(KEYS[0]))[0] in ({200} if method == "get" else {400, 404})


@pytest.mark.parametrize("value", [f"Bearer {KEYS[0]}", f"Bearer {KEYS[1]}", f"bearer   {KEYS[0]} "])
def test_each_key_opens(locked, value):
    assert locked.send("/v1/completions", QUICK, headers={"Authorization": value})[0] == 200


@pytest.mark.parametrize(
    "value",
    ["", "Bearer", "Bearer ", KEYS[0], f"Basic {KEYS[0]}", f"Bearer{KEYS[0]}", "Bearer overridden"]
    + [f"Bearer {key}" for key in (KEYS[0][:-1], KEYS[0] + "x", KEYS[0].upper(), " ".join(KEYS))],
)
def test_nothing_else_opens(locked, value):
    reply = locked.send("/v1/completions", QUICK, headers={"Authorization": value})
    assert error_of(reply, 401)["code"] == "invalid_api_key" and b"s3cre" not in reply[2].lower()


def test_the_sdk_knows_a_wrong_key(locked):
    options = {"base_url": locked.url + "/v1", "http_client": openai.DefaultHttpxClient(trust_env=False)}
    with openai.OpenAI(api_key=KEYS[1], **options) as client:
        assert client.models.list().data[0].id == "tiny"
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()


def test_the_command_line_is_wiped(locked):
    line = Path(f"/proc/{locked.process.pid}/cmdline").read_bytes()
    assert b"--api-key" in line and b"s3cret" not in line


def test_a_body_without_a_key_is_refused_unsent_or_read_to_its_end(locked):
    assert locked.send("/v1/completions", b" " * (17 << 20))[0] == 401
    client = socket.create_connection(("127.0.0.1", locked.port), TIMEOUT)
    client.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n")
    assert client.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 401"
    error_of(read_reply(client), 401)


@pytest.mark.parametrize(
    ("host", "key", "warns"), [("0.0.0.0", "", True), ("0.0.0.0", KEYS[0], False), ("localhost", "", False)]
)
def test_the_variable_and_the_warning(host, key, warns):
    env = {"TOMBOLA_API_KEY": key} if key else {}
    with Server(tiny_checkpoint("llama"), "--host", host, "--threads", 1, env=env) as server:
        server.url = f"http://127.0.0.1:{server.port}"
        assert ("anyone who can reach" in server.log) == warns
        assert server.send("/version")[0] == (401 if key else 200)
        assert server.send("/version", headers=bearer(KEYS[0]))[0] == 200
        named = server.send("/version", headers={"Host": "llm.example.com", **bearer(KEYS[0])})
        assert named[0] == (403 if host == "localhost" else 200)
        assert b"KEY=first" not in Path(f"/proc/{server.process.pid}/environ").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a", "--api-key", "one", "s3cret"], "repeat --api-key"),
        (["--api-key", "one", "s3cret", "a"], "repeat --api-key"),
        (["a", "--api-key s3cret"], "two arguments"),
        (["a", "--apikey=s3cret"], "did you mean --api-key?"),
        (["a", "--api-key", "s3cret\n"], "visible ASCII"),
        (["a", "--api-key="], "needs a value"),
        (["a", *["--api-key=s3cret"] * 65], "at most 64 keys"),
        (["a", "--allowed-origins", "example.com"], "neither * nor an origin"),
        (["a", "--allowed-origins", "https://*.example.com"], "neither * nor an origin"),
        (["a", "--allowed-origins", "https://example.com/app"], "neither * nor an origin"),
        (["a", "--allowed-origins", "https://example.com,"], "neither * nor an origin"),
        (["a", "--allowed-hosts", "example.com:8000"], "with no port"),
        (["a", "--allowed-origins", "[1]"], "must hold strings"),
        (["a", "--allowed-origins", "[*]"], "invalid JSON"),
        (["a", "--allowed-origins", ",".join(ORIGINS * 100)], "longer than 4096 bytes"),
    ],
)
def test_a_mistake_is_named_and_no_key_is(arguments, words):
    run = subprocess.run([PROGRAM, "serve", *arguments], capture_output=True, text=True, timeout=TIMEOUT)
    assert run.returncode == 2 and words in run.stderr and "s3cret" not in run.stdout + run.stderr


def test_a_faulty_variable_is_refused():
    line = refusal("a", env={"TOMBOLA_API_KEY": "my s3cret"})
    assert "TOMBOLA_API_KEY" in line and "s3cret" not in line


@pytest.mark.parametrize("key", ["", " ", "\n"])
def test_a_blank_variable_does_not_leave_the_server_open(key):
    assert "TOMBOLA_API_KEY" in refusal("no/such/model", env={"TOMBOLA_API_KEY": key})
    pull = subprocess.run([PROGRAM, "pull", tiny_checkpoint("llama")], env=os.environ | {"TOMBOLA_API_KEY": key})
    assert pull.returncode == 0


def preflight(server, origin):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, TIMEOUT)) as connection:
        connection.request("OPTIONS", "/v1/chat/completions", headers={"Origin": origin, **asked})
        reply = connection.getresponse()
        return reply.status, reply.headers


def cors_headers(headers):
    return {name for name in headers if name.lower().startswith("access-control-")}


@pytest.mark.parametrize("origin", ORIGINS)
def test_a_preflight_needs_no_key(locked, origin):
    status, headers = preflight(locked, origin)
    assert (status, headers["Access-Control-Allow-Origin"]) == (204, origin)
    assert headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
    assert "POST" in headers["Access-Control-Allow-Methods"] and "Origin" in headers["Vary"]


@pytest.mark.parametrize(
    ("fields", "key", "status"),
    [({}, KEYS[0], 200), ({"stream": True}, KEYS[0], 200), ({"n": 0}, KEYS[0], 400), ({}, "wrong", 401)],
)
def test_an_allowed_page_may_read_every_reply(locked, fields, key, status):
    got, headers, _ = locked.send("/v1/completions", QUICK | fields, headers={"Origin": ORIGINS[0], **bearer(key)})
    assert (got, headers["Access-Control-Allow-Origin"], headers["Vary"]) == (status, ORIGINS[0], "Origin")
    assert {"x-request-id", "Retry-After"} <= set(headers["Access-Control-Expose-Headers"].split(", "))


@pytest.mark.parametrize("origin", ["null", "http://app.example.com", ORIGINS[0] + ".test", "http://localhost:300"])
def test_other_origins_are_told_nothing(locked, origin):
    for headers in (preflight(locked, origin)[1], locked.send("/health", headers={"Origin": origin})[1]):
        assert not cors_headers(headers) and "Origin" in headers["Vary"]


def test_cors_is_off_unless_asked_for(tiny):
    status, headers = preflight(tiny, ORIGINS[0])
    assert status == 403 and not cors_headers(headers)
    status, headers, _ = tiny.send("/health", headers={"Origin": ORIGINS[1]})
    assert status == 200 and not cors_headers(headers)


@pytest.mark.parametrize(
    ("host", "origin", "flag"),
    [
        *[(host, None, None) for host in ("LocalHost:1", "localhost.", "a.localhost", "[::1]:80", "192.0.2.1:80")],
        *[(host, None, None) for host in ("replica-1:8000", "host.docker.internal:8000")],
        *[("localhost", origin, None) for origin in ("http://127.0.0.1:3000", "https://localhost", "http://[::1]:1")],
        ("localhost", "chrome-extension://abc", None),
        ("192.0.2.1:80", "http://192.0.2.1:80", None),  # the playground, through a proxy
        *[(host, None, "--allowed-hosts") for host in ("example.com", "localhost.example.com", "127.0.0.1.test:80")],
        ("example.com:80", "http://example.com:80", "--allowed-hosts"),
        *[("localhost", origin, "--allowed-origins") for origin in ("null", "https://example.com", "http://192.0.2.1")],
        *[("localhost", origin, "--allowed-origins") for origin in ("http://127.0.0.1.test", "http://notlocalhost")],
        ("printer.local", "http://printer.local", "--allowed-origins"),
    ],
)
def test_other_sites_cannot_drive_a_keyless_server_on_loopback(tiny, host, origin, flag):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    for reply in tiny.send("/v1/completions", QUICK, headers=headers), tiny.send("/v1/models", headers=headers):
        if flag:
            error = error_of(reply, 403)
            assert error["code"] == "site_not_allowed" and flag in error["message"]
        else:
            assert reply[0] == 200


@pytest.mark.parametrize(("hosts", "other_status"), [("a.test, LLM.example.com", 403), ("*", 200)])
@pytest.mark.parametrize("key_flags", [[], ["--api-key", KEYS[0]]])
def test_named_sites_can(hosts, other_status, key_flags):
    flags = ["--allowed-hosts", hosts, "--allowed-origins", ORIGINS[0], "--threads", 1, *key_flags]
    with Server(tiny_checkpoint("llama"), *flags) as server:

        def status(**headers):
            return server.send("/v1/completions", QUICK, headers=headers | bearer(KEYS[0]))[0]

        assert status(Host="llm.example.com:8443", Origin="https://llm.example.com:8443") == 200
        assert status(Origin=ORIGINS[0]) == 200
        assert status(Host="other.example.com") == other_status
        assert status(Host="llm.example.com", Origin="https://other.example.com") == 403


@pytest.mark.parametrize(
    ("spelling", "allowed"), [("*", "*"), ('["*"]', "*"), (f'["{ORIGINS[0]}", "{ORIGINS[1]}"]', ORIGINS[1])]
)
def test_the_spellings_of_the_list(spelling, allowed):
    with Server(tiny_checkpoint("llama"), "--allowed-origins", spelling, "--threads", 1) as server:
        assert preflight(server, ORIGINS[1])[1]["Access-Control-Allow-Origin"] == allowed
