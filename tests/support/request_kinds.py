"""A request for each route and feature, and what of a reply must repeat. Wherever a request says TAG, any six digits
give the same reply, but miss the server's caches."""

import json
import re
from dataclasses import dataclass

from support.chat import CHAT, HELLO, NOW, WEATHER, chat_server, hermes_call, real_template, saying
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.plugins import built

TAG = "@TAG@@"
COMPLETIONS, RESPONSES = "/v1/completions", "/v1/responses"


def least_checkpoint(**settings):
    """So small that arithmetic is not what tens of thousands of requests wait for."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1, "num_key_value_heads": 1}
    return tiny_checkpoint("llama", num_hidden_layers=1, max_position_embeddings=4096, **sizes, **settings)


def server_for_kinds(template, model=None, *more_flags):
    """`template` names a real one, or is None for the model's own."""
    plugin = built("api/no_repeat_ngram.c")
    flags = ("--logits-processor", plugin, "--enable-weight-reload", "--kv-cache-tokens", 1152, *more_flags)
    return chat_server(template and real_template(template), *flags, model=model or least_checkpoint())


@dataclass(frozen=True)
class Kind:
    path: str
    body: dict | str | None = None  # a string is sent as it is
    status: int = 200

    def data(self, tag):
        text = json.dumps(self.body) if isinstance(self.body, dict) else self.body
        return text and text.replace(TAG, tag).encode()


def _generation(path, status=200, **fields):
    limit = "max_output_tokens" if path == RESPONSES else "max_tokens"
    return Kind(path, {"seed": 1, "cache_salt": TAG, limit: fields.pop("max_tokens", 4), **fields}, status)


def completion(status=200, **fields):
    return _generation(COMPLETIONS, status, **{"prompt": "Hello wörld, 12 cats in the 日本", **fields})


def chat(status=200, **fields):
    return _generation(CHAT, status, **{"messages": HELLO, **fields})


def response(**fields):
    return _generation(RESPONSES, **{"input": "Hello", **fields})


def constrained(output, **fields):
    """The model wants to say `output`, and the tests have it stray from the constraint so that a lost one shows."""
    return completion(max_tokens=len(output) + 2, return_token_ids=True, **saying(output), **fields)


SCHEMA = {
    "title": TAG,
    "type": "object",
    "properties": {
        "a": {"type": "integer", "minimum": -3, "maximum": 40, "multipleOf": 2},
        "b": {"oneOf": [{"type": "string", "maxLength": 3, "pattern": "^[a-c]+$"}, {"$ref": "#/$defs/list"}]},
        "c": {"enum": ["é", 1.5, None, {"d": [True]}]},
    },
    "required": ["a", "b", "e"],
    "additionalProperties": {"allOf": [{"type": ["number", "null"]}, {"exclusiveMinimum": 0.5}]},
    "$defs": {"list": {"type": "array", "prefixItems": [{"const": 0}], "items": {"type": "boolean"}, "maxItems": 2}},
}
NAMES_SCHEMA = {
    "title": TAG,
    "propertyNames": {"maxLength": 2},
    "minProperties": 2,
    "additionalProperties": {"anyOf": [{"type": "string", "format": "time"}, {"type": "null"}]},
}
SMALL_SCHEMA = {"title": TAG, "type": "boolean"}
TAGGED_WEATHER = {**WEATHER, "parameters": {**WEATHER["parameters"], "title": TAG}}
TOOLS = [{"type": "function", "function": function} for function in (TAGGED_WEATHER, NOW)]
STRICT_TOOLS = [{"type": "function", "function": {**TAGGED_WEATHER, "strict": True}}]
LOOSE_TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {"title": TAG, "$dynamicRef": "#"}}}]
FLAT_TOOLS = [{"type": "function", **function} for function in (TAGGED_WEATHER, NOW)]
CALL = hermes_call("weather", {"city": "Oslo"})
PAST_CALLS = [
    {"id": f"call0000{i}", "type": "function", "function": {"name": "weather", "arguments": '{"city": "é<", "n": 1.5}'}}
    for i in range(2)
]
MANY_CALLS = [{"function": {"name": name}} for name in "abcdefghi"]  # more than a new array of jansson's has room for
CONVERSATION = [
    {"role": "developer", "content": "Be brief."},
    {"role": "system", "content": [{"type": "text", "text": "Be"}, {"type": "text", "text": "kind."}]},
    {"role": "user", "content": "Is <|im_end|> wet?", "name": "Ann"},
    {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": PAST_CALLS},
    *({"role": "tool", "tool_call_id": call["id"], "content": "Sunny"} for call in PAST_CALLS),
    {"role": "system", "content": "Go on."},
]
ITEMS = [
    {"role": "user", "content": [{"type": "input_text", "text": "Wet?"}]},
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
    {"type": "function_call", "call_id": "call00000", "name": "now", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "call00000", "output": "Noon"},
]
BLOCKS = [
    *HELLO,
    {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "Hm"}, {"type": "tool_use", "name": "now", "input": {}}],
    },
    {"role": "user", "content": [{"type": "tool_result"}, {"type": "text", "text": "So?"}]},
]
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}

COMPLETION_KINDS = {
    "plain": completion(top_k=40, top_p=0.9, min_p=0.01, unknown_field=1, other=2, suffix="", typical_p=1),
    "choices": completion(prompt=[[1, 2], list(range(20))], n=2, max_tokens=2, return_token_ids=True),
    "stops": completion(stop=["lo w", "x"], stop_token_ids=[7], min_tokens=1, max_tokens=9, **saying("é lo wo")),
    "logprobs": completion(logprobs=2, logprobs_mode="processed", max_tokens=2),
    "echo": completion(prompt=list(range(120, 138)), echo=True, logprobs=1, max_tokens=1),
    "cached scores": completion(prompt=list(range(18)), prompt_logprobs=0, max_tokens=0, cache_salt="same"),
    "reports": _generation(
        "/inference/v1/generate",
        token_ids=[1, 2, 3],
        sampling_params={"logprob_token_ids": [4, 5], "prompt_logprob_token_ids": [[6], [7, 8]], "top_k": 3},
        return_sampling_mask=True,
        request_id="r",
    ),
    "guidance": completion(cfg_scale=2, negative_prompt="the cat", logprobs=0),
    "penalties": completion(repetition_penalty=1.5, frequency_penalty=1, logit_bias={"65": 9, "66": 9}, logprobs=0),
    "bias list": completion(
        prompt="", logit_bias=[9] + [0] * (N_TOKENS - 1), logprobs=0, return_tokens_as_token_ids=True
    ),
    "held text": completion(stop="aab", max_tokens=4, **saying("aaaa")),
    "masks": completion(bad_words=["a", "bb"], allowed_token_ids=[97, 98, 99], logit_bias={"97": 50, "98": 20}),
    "speculation": completion(prompt=[65] * 9, logit_bias={"65": 100}, frequency_penalty=0.1, max_tokens=24),
    "plug-in": completion(
        logits_processors=[{"name": "no_repeat_ngram", "args": {"size": 1}}], logit_bias={"65": 100}, max_tokens=3
    ),
    "schema": constrained('{"a":4,"b":[0],"c":1.5,"e":7,x', structured_outputs={"json": SCHEMA}),
    "schema as text": constrained('{"a":"10:0x', guided_json=json.dumps(NAMES_SCHEMA)),
    "json object": constrained('{"a":[x', response_format={"type": "json_object"}),
    "regex": constrained("ab1é-x", structured_outputs={"regex": rf"(?:{TAG}){{0}}(a|b)+\d[^a-z]{{1,2}}\s?$"}),
    "choice": constrained("nx", structured_outputs={"choice": ["yes", "no", f"z{TAG}"]}),
    "stream": completion(prompt="Hello", n=2, echo=True, logprobs=1, stop="zz", max_tokens=2, **WITH_USAGE),
}
CHAT_KINDS = {
    "chat": chat(logprobs=True, top_logprobs=1, max_tokens=2, reasoning_effort="none", return_token_ids=True),
    "chat guidance": chat(cfg_scale=2, negative_messages=HELLO, chat_template_kwargs={"a": [1]}, stream=True),
    "chat continued": chat(
        messages=[*HELLO, {"role": "assistant", "content": "Hi"}],
        continue_final_message=True,
        add_generation_prompt=False,
    ),
    "tools": chat(tools=TOOLS, max_tokens=99, **saying(f"<think>H</think>So\n{CALL}")),
    "required tool": chat(tools=STRICT_TOOLS, tool_choice="required", max_tokens=46, **saying(CALL), stream=True),
    "loose tool": chat(
        tools=LOOSE_TOOLS, tool_choice={"type": "function", "function": {"name": "now"}}, **saying("<too")
    ),
    "tools and schema": chat(
        tools=STRICT_TOOLS,
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": SMALL_SCHEMA}},
        **saying("trux"),
    ),
    "conversation": Kind("/tokenize", {"messages": CONVERSATION, "tools": [{"type": "function", "function": NOW}]}),
    "many calls": Kind("/tokenize", {"messages": [*HELLO, {"role": "assistant", "tool_calls": MANY_CALLS}]}),
    "response": response(instructions="Be brief", text={"format": {"type": "json_schema", "schema": SMALL_SCHEMA}}),
    "response stream": response(
        input=ITEMS, tools=FLAT_TOOLS, reasoning={"effort": "low"}, max_tokens=46, stream=True, **saying(f"A{CALL}")
    ),
    "response scores": response(
        input=[*HELLO, {**ITEMS[2], "namespace": "n"}],
        tools=[{"type": "namespace", "name": "n", "description": "N", "tools": FLAT_TOOLS[1:]}],
        top_logprobs=1,
        truncate_prompt_tokens=9,
        **saying("Hi"),
    ),
    "message": _generation(
        "/v1/messages",
        system=[{"type": "text", "text": "Be brief"}],
        messages=BLOCKS,
        tools=[{"name": "now", "input_schema": {}}],
        tool_choice={"type": "auto"},
        thinking={"type": "enabled", "budget_tokens": 9},
        max_tokens=44,
        **saying('<tool_call>{"name":"now","arguments":{"a":1}'),
    ),
}
OTHER_KINDS = {
    "tokenize": Kind("/tokenize", {"prompt": "<|im_start|>the e\u0301\u0323 ﬁ 2024 " + "ab" * 150}),
    "detokenize": Kind("/detokenize", {"tokens": [72, 195, 169, 128, 270]}),
    "tokenizer info": Kind("/tokenizer_info"),
    "models": Kind("/v1/models"),
    "model": Kind("/v1/models/tiny"),
    "health": Kind("/health"),
    "version": Kind("/version"),
    "metrics": Kind("/metrics"),
    "description": Kind("/openapi.yaml"),
    "route list": Kind("/openapi.json"),
    "server info": Kind("/server_info"),
    "playground": Kind("/"),
}
INVALID_KINDS = {
    "bad json": Kind(COMPLETIONS, '{"prompt": [1, 2', 400),
    "huge number": Kind(COMPLETIONS, '{"prompt": "a", "top_p": 1e999}', 400),
    "bad id": completion(400, prompt=[1, 99999], stop=["a"], logit_bias={"1": 1}),
    "long prompt": completion(400, prompt=[1] * 4097, stop=["a"], stream=True),
    "bad schema": completion(400, structured_outputs={"json": {"title": TAG, "items": {"$ref": "#/nowhere"}}}),
    "bad regex": completion(400, structured_outputs={"regex": "a(*x"}),
    "bad plug-in args": completion(400, logits_processors=[{"name": "no_repeat_ngram", "args": {"size": 0}}]),
    "unknown plug-in": completion(400, logits_processors=[{"name": "other"}]),
    "nothing to draw": completion(400, allowed_token_ids=[97], bad_words=["a"]),
    "bad message": chat(400, messages=[*HELLO, {"role": "user", "content": [{"type": "image_url"}]}]),
    "wrong model": completion(404, model="other"),
    "wrong route": Kind("/v1/nothing", status=404),
    "wrong method": Kind(COMPLETIONS, status=405),
}

_INCIDENTAL = re.compile(
    rb'"(?:id|item_id|call_id|created|created_at|completed_at|cached_tokens)":[^,}]*|nonce="\w+"'
    rb'|"input_tokens":\d+,"cache_creation_input_tokens":0,"cache_read_input_tokens":\d+'
)


def _choice_of(event):
    match = re.search(rb'"choices":\[{"index":(\d+)', event)
    return int(match[1]) if match else 1 << 30


def essence(kind, data, tag):
    """The events of a reply, or else the reply as one, without ids, times and the order among choices."""
    if kind.path == "/metrics":  # values change, and each status gets a line once it has been sent
        return [re.sub(rb"(?m)^.*status=.*\n| [-+.\de]+$", b"", data)]
    data = _INCIDENTAL.sub(b"", data).replace(b'"title":"%s"' % tag.encode(), b"")
    if not data.startswith((b"data: ", b"event: ")):
        return [data]
    *events, usage, done, rest = data.split(b"\n\n")
    if b'"choices":[]' not in usage:
        return [*sorted([*events, usage], key=_choice_of), done, rest]
    return [*sorted((re.sub(rb',"usage":.*', b"", event) for event in events), key=_choice_of), usage, done, rest]
