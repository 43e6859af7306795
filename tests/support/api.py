"""What the API tests share: forcing tokens, joining streams, and clients that misbehave."""

import http.client
import json
import socket
import time

from support.server import TIMEOUT, checked


def forced(token):
    return {"logit_bias": {token: 100}, "temperature": 0}


def scripted(tokens):
    """Fields that make the output these very tokens: at most five, distinct, and none of them in the prompt. Each has
    a lower bias than the one before, and the penalty sends a token to the back once it has been drawn."""
    assert len(set(tokens)) == len(tokens) <= 5
    return {
        "logit_bias": {token: 100 - 20 * i for i, token in enumerate(tokens)},
        "allowed_token_ids": list(tokens),
        "repetition_penalty": 1000,
        "temperature": 0,
        "max_tokens": len(tokens),
    }


def first_choice(server, **fields):
    return server.complete(**fields)["choices"][0]


def token_ids(server, **fields):
    return first_choice(server, return_token_ids=True, **fields)["token_ids"]


def joined_choices(chunks):
    """The `choices` of the plain reply that a stream stands for."""
    choices = {}
    for part in (part for chunk in json.loads(json.dumps(chunks)) for part in chunk["choices"]):
        choice = choices.setdefault(part["index"], part)
        if choice is part:
            continue
        assert choice["finish_reason"] is None, "a chunk came after its choice had finished"
        assert not {"prompt_token_ids", "prompt_logprobs"} & part.keys(), "these belong in the first chunk"
        for key in {"text", "token_ids"} & part.keys():
            choice[key] += part[key]
        for key, values in (part["logprobs"] or {}).items():
            choice["logprobs"][key] += values
        choice.update(finish_reason=part["finish_reason"], stop_reason=part["stop_reason"])
    return [choices[index] for index in sorted(choices)]


def both_ways(server, **fields):
    """The plain reply's choices and the stream's chunks, having checked that they say the same."""
    reply = server.complete(**fields)
    choices, chunks = reply["choices"], server.stream(**{**fields, "seed": reply["seed"]})
    assert joined_choices(chunks) == choices
    return choices, chunks


def error_of(reply, status):
    """The error in a reply from `Server.send`, having checked its status and shape."""
    got, headers, data = reply
    assert got == status, data
    assert headers["Content-Type"] == "application/json" and headers["x-request-id"]
    error = json.loads(data.decode())["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert error["message"] and error["type"]
    return error


def open_request(server, fields, *, receive_buffer=None):
    """Sends a completion request and returns its socket, without reading."""
    client = socket.socket()
    if receive_buffer:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    client.settimeout(TIMEOUT)
    client.connect(("127.0.0.1", server.port))
    body = json.dumps(fields).encode()
    client.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    return client


def read_reply(client):
    """Reads and closes a socket from `open_request`. Returns what `Server.send` does."""
    with client, http.client.HTTPResponse(client) as reply:
        reply.begin()
        return checked("POST", "/v1/completions", reply)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
