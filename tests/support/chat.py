"""What the tests of chat and Responses share: servers with real templates, and replies that a test dictates."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import real_templates
from support.checkpoints import tiny_checkpoint
from support.plugins import built
from support.server import Server

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
# So few values are legal that even a random model soon ends a call.
WEATHER = {
    "name": "weather",
    "description": "The weather in a city",
    "parameters": {
        "type": "object",
        "properties": {"city": {"enum": ["Oslo", "Orléans"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}
NOW = {"name": "now"}
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, NOW)]
STRICT_TOOLS = [{"type": "function", "function": {**function, "strict": True}} for function in (WEATHER, NOW)]


def real_template(name):
    return real_templates.trl()[name]


@contextmanager
def chat_server(template, *flags, model=None):
    """A server that `saying` works on. A template of None leaves the model its own."""
    with tempfile.TemporaryDirectory() as scratch:
        plugin, file = built("tests/api/plugins/prefer.c"), Path(scratch) / "template.jinja"
        if template is not None:
            file.write_bytes(template.encode())
            flags += ("--chat-template", file)
        model = model or tiny_checkpoint("llama", max_position_embeddings=4096)
        with Server(
            model, "--logits-processor", plugin, "--served-model-name", "tiny", "--threads", 1, *flags
        ) as server:
            yield server


def saying(output):
    """Fields that make the model say these tokens, or this text a byte at a time, wherever a grammar allows it."""
    tokens = list(output.encode()) if isinstance(output, str) else output
    return {"logits_processors": [{"name": "prefer", "args": {"tokens": tokens}}], "temperature": 0}


def hermes_call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def prompt_of(server, messages, **fields):
    tokens = server.call("/tokenize", {"messages": messages, **fields})["tokens"]
    return server.call("/detokenize", {"tokens": tokens})["prompt"]


def _add_delta(message, delta):
    assert ("role" in delta) == (not message), "the role belongs in the first chunk"
    for key in {"role", "content", "refusal", "reasoning", "reasoning_content"} & delta.keys():
        message[key] = delta[key] if message.get(key) is None else message[key] + delta[key]
    for call in delta.get("tool_calls", []):
        calls, index = message.setdefault("tool_calls", []), call.pop("index")
        if index == len(calls):
            calls.append(call)
        else:
            assert call.keys() == {"function"} and call["function"].keys() == {"arguments"}
            calls[index]["function"]["arguments"] += call["function"]["arguments"]


def joined_messages(chunks):
    """The `choices` of the plain reply that a stream stands for."""
    choices = {}
    for part in (part for chunk in json.loads(json.dumps(chunks)) for part in chunk["choices"]):
        choice = choices.setdefault(part["index"], part)
        _add_delta(choice.setdefault("message", {}), part.pop("delta"))
        if choice is part:
            continue
        assert choice["finish_reason"] is None, "a chunk came after its choice had finished"
        if "token_ids" in part:
            choice["token_ids"] += part["token_ids"]
        if part["logprobs"]:
            choice["logprobs"]["content"] += part["logprobs"]["content"]
        choice.update(finish_reason=part["finish_reason"], stop_reason=part["stop_reason"])
    return [choices[index] for index in sorted(choices)]


def chat_both_ways(server, **fields):
    """The plain reply's choices without their calls' ids, having checked that the stream says the same."""
    fields = {"messages": HELLO, "seed": 1, "max_tokens": 500, **fields}
    plain, joined = server.call(CHAT, fields)["choices"], joined_messages(server.stream(CHAT, **fields))
    ids = [call.pop("id") for choice in plain + joined for call in choice["message"].get("tool_calls", [])]
    assert len(set(ids)) == len(ids)
    assert joined == plain
    return plain


def outcome(server, **fields):
    """The content, the calls as (name, arguments) and the finish reason."""
    (choice,) = chat_both_ways(server, **fields)
    functions = [call["function"] for call in choice["message"].get("tool_calls", [])]
    return choice["message"]["content"], [(f["name"], f["arguments"]) for f in functions], choice["finish_reason"]
