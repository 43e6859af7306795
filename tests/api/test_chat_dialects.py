"""Each dialect against its real template: what transformers renders for a message is said a byte at a time, and must
give that message back. What a random model writes under the grammar must fit the schema."""

import json
from contextlib import contextmanager

import jsonschema
import pytest
from support import real_templates
from support.chat import CHAT, chat_both_ways, prompt_of, saying
from support.dialects import (
    ARGUMENTS,
    QUESTION,
    SCHEMAS,
    TOOLS,
    assistant,
    offers_tools,
    render,
    speaker,
    tools_of,
    written_reply,
)

TRIP, PLAN = ("plan_trip", ARGUMENTS), ("plan", {})
ONE_CALL = assistant(calls=[TRIP])
THOUGHT = assistant("Done", reasoning="Hmm")
MESSAGES = [ONE_CALL, assistant("So", [TRIP, PLAN]), assistant("", [PLAN], "Hmm"), THOUGHT, assistant("Done")]

# trl's name for a template, and for the response template that transformers reads its replies with.
MAIN = {
    "qwen3_6": "qwen3_5",
    "glm4moe": "glm4moe",
    "gptoss": "gptoss",
    "gemma4_v5": "gemma4",
    "lfm2_2_5_v4": "lfm2_2_5",
    "olmo3_instruct": None,
    "mistral_medium_3_5": None,
    "deepseekv4_1_flash": None,
    "muse_spark": None,
}


class Model:
    def __init__(self, template, speaker):
        self.template, self.server, self.encode = template, speaker.server, speaker.encode
        self.specials = speaker.specials

    def fields(self, text, variables=None, **more):
        said = saying(self.encode(text))
        return {"messages": QUESTION, "max_tokens": 900, "chat_template_kwargs": variables, "seed": 1, **said, **more}

    def say(self, text, variables=None, **more):
        return meaning(self.server.call(CHAT, self.fields(text, variables, **more))["choices"][0]["message"])


@contextmanager
def model_of(template, has_specials=True):
    sample = "".join(reply[0] for message in MESSAGES if (reply := written_reply(template, message)))
    with speaker(template, sample if has_specials else "") as both:
        yield Model(template, both)


@pytest.fixture(scope="module", params=MAIN)
def model(request):
    with model_of(real_templates.trl()[request.param]) as model:
        model.name = request.param
        yield model


def meaning(message):
    """The reasoning, the content and the calls."""
    functions = [call["function"] for call in message.get("tool_calls") or []]
    calls = [(f["name"], json.loads(it) if isinstance(it := f["arguments"], str) else it) for f in functions]
    reasoning = message.get("reasoning_content") or message.get("thinking") or ""
    return reasoning.strip(), (message.get("content") or "").strip(), calls


def shown(message, text):
    """The meaning of as much of `message` as its template wrote. Harmony's makes words before a call a thought."""
    reasoning, content, calls = meaning(message)
    calls = calls[: 1 + ("plan" in text.replace("plan_trip", ""))]
    if f"analysis<|message|>{content}<" in text:
        return content, "", calls
    return reasoning * (reasoning in text), content * (content in text), calls


def assert_round_trips(model):
    for message in MESSAGES:
        reply = written_reply(model.template, message)
        if reply and ("plan" in reply[0] or "tool_calls" not in message):  # some give the calls a turn of their own
            assert model.say(*reply, tools=TOOLS) == shown(message, reply[0]), reply


def assert_valid(model, schemas, n, **fields):
    """Returns the arguments that a random model writes. It is kept from thinking, which it would never end."""
    text, variables = written_reply(model.template, ONE_CALL)
    start = text[: text.index("plan_trip") + len("plan")]
    start = start.rpartition("<|content_text|><|end_message|>")[2]  # Inkling's template writes even empty text
    fields = {**model.fields(start, variables), "temperature": 1, "n": n, "max_tokens": 2000, **fields}
    fields |= {"tools": tools_of(schemas, strict=True), "tool_choice": "required", "parallel_tool_calls": False}
    written = []
    for choice in model.server.call(CHAT, fields)["choices"]:
        assert choice["finish_reason"] == "tool_calls", (start, choice)
        _, content, [(name, arguments)] = meaning(choice["message"])
        assert content == ""
        jsonschema.validate(arguments, schemas[name])
        written.append(arguments)
    return written


def test_a_message_makes_the_round_trip(model):
    assert_round_trips(model)
    fields = model.fields(*written_reply(model.template, assistant(calls=[PLAN])), tools=TOOLS)
    for skips in (True, False):
        (choice,) = chat_both_ways(model.server, **fields, skip_special_tokens=skips, stop=["\n\n\n", "{}{}", "plan!"])
        assert (meaning(choice["message"]), choice["finish_reason"]) == (("", "", [PLAN]), "tool_calls")


@pytest.mark.parametrize("model", [name for name, reader in MAIN.items() if reader], indirect=True)
def test_transformers_reads_the_same(model):
    from transformers.utils.chat_parsing import parse_response

    reader = MAIN[model.name]
    message = assistant("", [("plan_trip", {"city": "Bern", "days": 2, "exact": True})], "Hmm")
    text, variables = written_reply(model.template, message)
    prompt = render(model.template, QUESTION, add_generation_prompt=True, **variables)
    whole = render(model.template, [*QUESTION, message], **variables)
    theirs = parse_response(
        whole.removeprefix(prompt), real_templates.trl_response_templates()[reader], prefix=prompt, tools=TOOLS
    )
    assert model.say(text, variables, tools=TOOLS) == meaning(theirs)


def test_the_prompt_is_the_models_own(model):
    result = {"role": "tool", "content": "Booked", "tool_call_id": "abcdefgh0"}
    for messages in (QUESTION, [*QUESTION, ONE_CALL, result]):
        tokens = {"bos_token": "<|im_start|>", "eos_token": "<|endoftext|>"}
        expected = render(model.template, messages, add_generation_prompt=True, **tokens)
        assert prompt_of(model.server, messages, tools=TOOLS) == expected
    for tools in (TOOLS, [{"type": "function", "function": {"name": "bare"}}]):
        status, headers, _ = model.server.send(CHAT, {"messages": QUESTION, "tools": tools, "max_tokens": 1})
        assert (status, headers.get("x-tool-prompt")) == (200, None)


def test_a_past_call_that_was_cut_short_keeps_the_prompt(model):
    messages = [*QUESTION, assistant(calls=[("plan_trip", '{"city": "Orléa')])]
    status, headers, _ = model.server.send(CHAT, {"messages": messages, "tools": TOOLS, "max_tokens": 1})
    assert (status, headers.get("x-tool-prompt")) == (200, None)
    assert "Orléa" in prompt_of(model.server, messages, tools=TOOLS)


def test_the_grammar_allows_what_the_template_writes(model):
    for message, choice in [(ONE_CALL, "required"), (MESSAGES[2], "required"), *((it, "auto") for it in MESSAGES[2:])]:
        text, variables = written_reply(model.template, message)
        text = text.replace("'", '"')  # the grammar has only one of Python's quotes
        said = model.say(text, variables, tools=tools_of(SCHEMAS, strict=True), tool_choice=choice)
        assert said == shown(message, text), text


def test_what_the_grammar_allows_fits_the_schema(model):
    text = {"type": "string", "pattern": "^[0-9nul<\"'\\\\\\[\\] \n]{0,4}$"}
    awkward = {
        "type": "object",
        "properties": {
            "a-b": {"anyOf": [text, {"type": "integer", "minimum": 70, "maximum": 79}]},
            "word": {"enum": ["null", "5", "True", " ", ""]},
            "maybe": {"enum": ["1", None, False]},
            "tree": {"$ref": "#/$defs/tree"},
            "set": {"type": "array", "items": {"enum": ["1", 1]}, "uniqueItems": True},
        },
        "required": ["a-b", "word", "maybe", "tree", "set"],
        "not": {"properties": {"word": {"const": "5"}}},
        "$defs": {"tree": {"anyOf": [text, {"type": "array", "maxItems": 1, "items": {"$ref": "#/$defs/tree"}}]}},
    }
    written = assert_valid(model, {"plan_trip": awkward}, 24)
    assert len({json.dumps(arguments) for arguments in written}) > 12
    assert_valid(model, SCHEMAS, 4)


def test_a_response_format_applies_after_the_reasoning(model):
    text, variables = written_reply(model.template, assistant('"nay"', reasoning="Hmm"))
    schema = {"type": "json_schema", "json_schema": {"schema": {"const": "no"}}}
    reasoning, content, _ = model.say(text, variables, response_format=schema)
    assert (reasoning, json.loads(content)) == ("Hmm" * ("Hmm" in text), "no")


def test_a_marker_that_is_spelt_out_is_text():
    with model_of(real_templates.trl()["mistral_medium_3_5"]) as model:
        text = "[THINK]a[/THINK] [TOOL_CALLS]plan[ARGS]{}"
        assert model.say(text, tools=TOOLS) == ("a", "", [PLAN])
        for tools in (TOOLS, tools_of(SCHEMAS, strict=True)):
            assert model.say("", tools=tools, **saying(text)) == ("", text, [])


@pytest.mark.sanitize
def test_our_own_markers_are_tokens_and_a_requests_stay_text():
    with speaker(real_templates.trl()["lfm2"], "<|tool_call_start|><|tool_call_end|>") as it:
        past = assistant("<|tool_call_end|>", [("plan", {"a": "<|tool_call_start|>", "b": None})])
        tokens = it.server.call("/tokenize", {"messages": [*QUESTION, past], "tools": TOOLS})["tokens"]
        assert [tokens.count(token) for token in it.specials.values()] == [1, 1]
        written = '<|tool_call_end|><|tool_call_start|>[plan(a="<|tool_call_start|>", b=None)]<|tool_call_end|>'
        assert written in it.server.call("/detokenize", {"tokens": tokens})["prompt"]


@pytest.mark.parametrize(
    ("name", "offer", "call"),
    [
        (
            "deepseekv3_v5",
            "To call one, write:\n<｜tool▁calls▁begin｜>",
            '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>plan<｜tool▁sep｜>{"a": 0.1}'
            "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        ),
        (
            "phi4_mini",
            '<|system|><|tool|>[{"name": "plan"',
            '<|tool_call|>[{"name": "plan", "arguments": {"a": 0.1}}]<|/tool_call|>',
        ),
    ],
)
def test_a_template_that_ignores_tools_keeps_its_models_format(name, offer, call):
    template = real_templates.trl()[name]
    with speaker(template, call) as both:
        model = Model(template, both)
        for choice in ("auto", TOOLS[0]):
            tools = tools_of({"plan": {"properties": {"a": {"const": 0.1}}}})
            assert model.say(call, tools=tools, tool_choice=choice) == ("", "", [("plan", {"a": 0.1})])
        prompt = prompt_of(model.server, [*QUESTION, assistant(calls=[("plan", '{"a":0.1}')])], tools=TOOLS)
    assert offer in prompt and call in prompt


def test_a_format_that_cannot_be_read_is_reported():
    template = real_templates.trl()["qwen3_6"].replace("<parameter=", "<argument=")
    with speaker(template) as it:
        status, headers, _ = it.server.send(CHAT, {"messages": QUESTION, "tools": TOOLS, "max_tokens": 1})
        assert (status, headers["x-tool-prompt"]) == (200, "fallback")
        assert "warning" in it.server.log and "format that Tombola cannot read" in it.server.log


@pytest.mark.full
def test_every_real_template():
    """Prints the counts in docs/chat.md."""
    named = {**real_templates.llama_cpp(), **real_templates.trl()}
    templates = {text: name for name, text in named.items() if not name.endswith("_training")}
    with_tools, proved, fall_back, with_reasoning, split = ([] for _ in range(5))
    for template, name in templates.items():
        thought = written_reply(template, THOUGHT)
        thinks = thought and "Hmm" in thought[0]
        if not thinks and not offers_tools(template):
            continue
        for has_specials in (True, False):
            with model_of(template, has_specials) as model:
                if thinks and has_specials:
                    with_reasoning.append(name)
                    split += [name] * (model.say(*thought) == meaning(THOUGHT))
                if not offers_tools(template):
                    break
                with_tools += [name] * has_specials
                status, headers, _ = model.server.send(CHAT, {"messages": QUESTION, "tools": TOOLS, "max_tokens": 1})
                is_own = status == 200 and "x-tool-prompt" not in headers
                call = written_reply(template, ONE_CALL)
                fall_back += [name] * (has_specials and not is_own)
                if not is_own or not call or "plan_trip" not in call[0]:
                    break
                assert_round_trips(model)
                assert_valid(model, SCHEMAS, 2)
                proved += [name] * has_specials
    print(
        f"{len(with_tools)} of {len(templates)} offer tools: {len(proved)} proved, and these are not read: {fall_back}"
    )
    print(f"neither: {sorted(set(with_tools) - {*proved, *fall_back})}")
    print(f"reasoning is split for {len(split)} of {len(with_reasoning)}, all but {set(with_reasoning) - set(split)}")
    assert len(proved) >= 0.85 * len(with_tools) and len(split) >= 0.95 * len(with_reasoning)
