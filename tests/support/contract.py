"""Holds replies to api/openapi.yaml."""

import functools
import json
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import jsonschema_rs
import yaml

SPEC_FILE = Path(__file__).resolve().parents[2] / "api/openapi.yaml"
SPEC = yaml.load(SPEC_FILE.read_text(), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
# Of the servers that are running, to tell their replies from those of a mock hub.
ON_ANY_ROUTE = {403: "OtherSite", 431: "LargeHeaders"}
SERVER_PORTS = set()


def at(pointer):
    """What a `$ref` within the description points to."""
    node = SPEC
    for key in unquote(pointer).split("/")[1:]:
        node = node[key.replace("~1", "/")]
    return node


def _child(pointer, *keys):
    """The pointer to a descendant, or to what that refers to."""
    pointer = "/".join([pointer, *(quote(key.replace("/", "~1")) for key in keys)])
    return at(pointer).get("$ref", pointer) if keys[-1] != "schema" else pointer


@functools.cache
def _validator(pointer):
    return jsonschema_rs.Draft202012Validator(
        {"$ref": pointer, "paths": SPEC["paths"], "components": SPEC["components"]}
    )


def _check(pointer, value):
    if not _validator(pointer).is_valid(value):
        error = next(iter(_validator(pointer).iter_errors(value)))
        raise AssertionError(f"a reply breaks {SPEC_FILE.name} at {unquote(pointer)}: {str(error)[:3000]}")


def _route(path):
    for route in SPEC["paths"]:
        pattern = re.escape(route).replace(r"\{id\}", ".*")
        if re.fullmatch(f"{pattern}/?", path or "/", re.DOTALL):
            return route
    return None


def _response(method, path, status):
    route = _route(unquote(urlsplit("http://server" + path).path))
    method = "get" if method == "HEAD" else method.lower()
    if path.startswith("/v1/messages") and status >= 400:
        return "#/components/responses/MessagesFailure"
    if status in ON_ANY_ROUTE:
        return f"#/components/responses/{ON_ANY_ROUTE[status]}"
    if not route or method not in SPEC["paths"][route]:
        expected, name = (405, "WrongMethod") if route else (404, "NotFound")
        assert status == expected, f"{method} {path} is not in {SPEC_FILE.name}, yet gave {status}"
        return f"#/components/responses/{name}"
    assert str(status) in SPEC["paths"][route][method]["responses"], f"{SPEC_FILE.name} has no {status} for {route}"
    return _child("#/paths", route, method, "responses", str(status))


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def _parse(text):
    return json.loads(text, parse_constant=_refuse_constant)


def _check_events(pointer, data, whole):
    *events, rest = data.split(b"\n\n")
    assert not whole or (events and not rest), "a stream ends within an event"
    for event in events:
        parts = re.fullmatch(r"(?:event: (.*)\n)?data: (.*)", event.decode())
        assert parts, f"a malformed event: {event}"
        value = parts[2] if parts[2] == "[DONE]" else _parse(parts[2])
        _check(pointer, value)
        assert parts[1] is None or parts[1] == value["type"], "an event's name is not its type"


def check_reply(method, path, status, headers, data, *, whole=True):
    """`headers` ignores case. Without `whole`, the client may have left before the end."""
    response = _response(method, path, status)
    for name in at(response)["headers"]:
        assert name in headers or not at(_child(response, "headers", name)).get("required"), f"no {name} header"
    media_type = headers["Content-Type"].split(";")[0]
    assert media_type in at(response)["content"], f"{SPEC_FILE.name} has no {media_type} for {path}"
    if method == "HEAD":
        return
    if media_type == "text/event-stream":
        _check_events(_child(response, "content", media_type, "x-event-data"), data, whole)
    elif media_type == "application/json" and whole:
        _check(_child(response, "content", media_type, "schema"), _parse(data.decode()))


def is_valid_request(path, body):
    pointer = _child("#/paths", path, "post", "requestBody", "content", "application/json", "schema")
    return _validator(pointer).is_valid(body)
