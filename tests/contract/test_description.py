"""api/openapi.yaml itself, and the checks that hold the other tests' replies to it."""

import asyncio
import json

import openai
import pytest
import schemathesis
from support import contract
from support.contract import SPEC, SPEC_FILE, at, check_reply


def walk(node, where="#"):
    if isinstance(node, dict):
        yield where, node
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else []
    for key, child in children:
        yield from walk(child, f"{where}/{key}")


@pytest.mark.sanitize
def test_the_server_serves_its_documents(server):
    assert server.send("/openapi.yaml")[2] == SPEC_FILE.read_bytes()
    assert server.call("/version")["version"] == SPEC["info"]["version"]
    pages = [server.send("/") for _ in range(2)]
    assert pages[0][2].startswith(b"<!doctype html>") and pages[0][2].endswith(b"</html>\n")
    assert pages[0][1]["Content-Security-Policy"] != pages[1][1]["Content-Security-Policy"], "the nonce is reused"


@pytest.mark.slow
def test_it_is_valid_openapi():
    schemathesis.openapi.from_path(SPEC_FILE).validate()
    for _, node in walk(SPEC):
        if "$ref" in node:
            at(node["$ref"])


def test_every_object_in_a_reply_is_closed():
    pending = [(where, node) for where, node in walk(SPEC) if where.endswith(("/get/responses", "/post/responses"))]
    followed = set()
    while pending:
        start, schema = pending.pop()
        for where, node in walk(schema, start):
            if "$ref" in node and node["$ref"] not in followed:
                followed.add(node["$ref"])
                pending.append((node["$ref"], at(node["$ref"])))
            if "properties" in node:
                assert node.get("additionalProperties") is False, where
    assert "#/components/schemas/Usage" in followed


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (b'"index":0', b'"index":0,"extra":1'),
        (b'"seed":1,', b""),
        (b'"length"', b'"done"'),
        (b'"index":0', b'"index":NaN'),
    ],
)
def test_a_wrong_body_is_caught(server, stream, right, wrong):
    body = {"prompt": "a", "max_tokens": 2, "ignore_eos": True, "seed": 1, "stream": stream}
    status, headers, data = server.send("/v1/completions", body)
    assert right in data
    with pytest.raises(AssertionError):
        check_reply("POST", "/v1/completions", status, headers, data.replace(right, wrong))


def test_a_wrong_route_status_or_header_is_caught(server):
    _, headers, data = server.send("/health")
    for request in [("GET", "/healthy", 200), ("POST", "/health", 200), ("GET", "/health", 201)]:
        with pytest.raises(AssertionError):
            check_reply(*request, headers, data)
    del headers["x-request-id"]
    with pytest.raises(AssertionError, match="x-request-id"):
        check_reply("GET", "/health", 200, headers, data)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_clients_of_the_tests_are_checked(server, monkeypatch):
    checked = []
    monkeypatch.setattr(contract, "_check", lambda _, value: checked.append(json.dumps(value)))
    options = {"base_url": server.url + "/v1", "api_key": "unused"}
    request = {"model": "tiny", "prompt": "a", "max_tokens": 1, "stream": True}

    async def ask_async():
        async with openai.AsyncOpenAI(**options, http_client=openai.DefaultAsyncHttpxClient(trust_env=False)) as client:
            return [chunk async for chunk in await client.completions.create(**request)]

    server.stream(**request)
    with openai.OpenAI(**options, http_client=openai.DefaultHttpxClient(trust_env=False)) as client:
        list(client.completions.create(**request))
    asyncio.run(ask_async())
    assert sum("text_completion" in value for value in checked) == 3
