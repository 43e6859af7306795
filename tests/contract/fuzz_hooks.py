"""Loaded by the schemathesis process that test_schemathesis.py starts, in a scratch folder."""

import collections
import json
import random
import re
from pathlib import Path

import requests
import schemathesis
from support.contract import check_reply, is_valid_request

ESSENTIAL = {"prompt", "messages", "input", "tokens", "weight_dir"}
OPTIONAL_FIELDS_KEPT = 3
PLAIN_CONVERSATIONS = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi"}]},
    "/v1/messages": {"messages": [{"role": "user", "content": "Hi"}]},
    "/v1/responses": {"input": "Hi"},
}
_n_calls = collections.Counter()


@schemathesis.hook
def map_body(context, body):
    """Among dozens of random fields one is always refused, and the request would never reach the model."""
    if not isinstance(body, dict):
        return body
    optional = sorted(body.keys() - ESSENTIAL)
    kept = random.Random(repr(optional)).sample(optional, min(len(optional), OPTIONAL_FIELDS_KEPT))
    return {name: value for name, value in body.items() if name in ESSENTIAL or name in kept}


@schemathesis.hook
def before_call(context, case, **_):
    """The server is never pointed outside the scratch folder. A random conversation is nearly always refused or too
    long, so every other one is replaced."""
    _n_calls[case.path] += 1
    if isinstance(case.body, dict) and _n_calls[case.path] % 2:
        case.body |= PLAIN_CONVERSATIONS.get(case.path, {})
    if isinstance(case.body, dict) and isinstance(folder := case.body.get("weight_dir"), str) and folder:
        case.body["weight_dir"] = f"{Path.cwd()}/{re.sub('[./]', '_', folder)}"


@schemathesis.hook
def after_call(context, case, response):
    with open("statuses.jsonl", "a") as log:
        print(json.dumps([case.path, response.status_code]), file=log)
    if case.path == "/pause":
        requests.post(case.operation.base_url.rstrip("/") + "/resume", timeout=60).raise_for_status()


@schemathesis.check
def fits_the_contract(context, response, case):
    """Covers the events of a stream, and routes and methods that the description does not list."""
    headers = requests.structures.CaseInsensitiveDict({name: values[0] for name, values in response.headers.items()})
    check_reply(response.request.method, response.request.path_url, response.status_code, headers, response.content)


@schemathesis.check
def refuses_invalid_bodies(context, response, case):
    """Schemathesis's own check would go by the body as it was before `map_body`."""
    if response.status_code == 200 and response.request.body:
        assert is_valid_request(case.path, json.loads(response.request.body)), "an invalid body was accepted"
