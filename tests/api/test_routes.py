"""The routes that do not generate, and where the server listens."""

import http.client
import json
import re
import socket
import subprocess

import pytest
from support.api import error_of
from support.checkpoints import CHAT_TEMPLATE, CONTEXT, END_TOKENS, N_TOKENS, tiny_checkpoint
from support.server import PROGRAM, Server, refusal
from tokenizers import Tokenizer

pytestmark = pytest.mark.sanitize


def test_models(tiny):
    listing = tiny.call("/v1/models")
    (model,) = listing["data"]
    assert listing["object"] == "list"
    assert (model["id"], model["object"], model["max_model_len"]) == ("test/tiny", "model", CONTEXT)
    assert tiny.call("/v1/models/test/tiny") == tiny.call("/v1/models/test%2Ftiny") == model


def test_health_and_version(tiny):
    assert tiny.call("/health") == {"status": "ok"}
    assert tiny.send("/health", method="HEAD")[::2] == (200, b"")
    printed = subprocess.run([PROGRAM, "--version"], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["tombola", tiny.call("/version")["version"]]


def test_tokenize_and_detokenize(tiny):
    text = "Hello 日本\0<|im_end|> the end\u2028"
    ids = Tokenizer.from_file(str(tiny_checkpoint("llama") / "tokenizer.json")).encode(text).ids
    assert tiny.call("/tokenize", {"prompt": text}) == {"tokens": ids, "count": len(ids), "max_model_len": CONTEXT}
    assert tiny.call("/detokenize", {"tokens": ids, "model": "test/tiny"}) == {"prompt": text}
    assert tiny.call("/tokenize", {"prompt": ""})["tokens"] == []
    assert tiny.call("/detokenize", {"tokens": []}) == {"prompt": ""}
    assert tiny.call("/detokenize", {"tokens": [0x80, END_TOKENS[0]]}) == {"prompt": "\ufffd<|endoftext|>"}


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": [1]}, "prompt"),
        ("/tokenize", {"messages": []}, "messages"),
        *(("/detokenize", {"tokens": tokens}, "tokens") for tokens in (None, "a", [N_TOKENS], [-1], ["abc"])),
    ],
)
def test_the_tokenizer_routes_name_a_bad_field(tiny, path, body, param):
    assert error_of(tiny.send(path, body), 400)["param"] == param


def test_tokenizer_info(tiny):
    tokens = {"bos_token": "<|im_start|>", "eos_token": "<|endoftext|>", "pad_token": None}
    assert tiny.call("/tokenizer_info") == {**tokens, "chat_template": CHAT_TEMPLATE}


def test_request_ids(tiny):
    def request_id(**headers):
        return tiny.send("/health", headers=headers)[1]["x-request-id"]

    assert request_id() != request_id()
    assert request_id(**{"X-Request-Id": "trace-1"}) == "trace-1"
    for unusable in "", "a b", "é", "a" * 129:
        assert re.fullmatch("[0-9a-f]{32}", request_id(**{"X-Request-Id": unusable}))


def test_one_connection_serves_many_requests(tiny):
    client = http.client.HTTPConnection("127.0.0.1", tiny.port)
    client.connect()
    first_socket = client.sock
    for fields, status in ({}, 200), ({"stream": True}, 200), ({"n": 0}, 400), ({}, 200):
        client.request("POST", "/v1/completions", json.dumps({"prompt": "x", "max_tokens": 2, **fields}))
        reply = client.getresponse()
        assert reply.read() and reply.status == status and client.sock is first_socket
    client.close()


def test_a_port_in_use(tiny):
    assert f"port {tiny.port} is already in use" in refusal(tiny_checkpoint("llama"), "--port", tiny.port)


def test_an_ipv6_host():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with Server(tiny_checkpoint("llama"), "--host", "::1") as server:
        assert server.url.startswith("http://[::1]:")
        assert server.call("/health") == {"status": "ok"}
