"""Conversations that take a template down its main paths."""

# In every free text of a request, so that a test can find each copy in the output.
MARK = "<|é|>"

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": f'The weather in a "city" & its {MARK} surroundings.\nOne line more.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": f"Such as {MARK} Orléans"},
                    "unit": {"type": "string", "enum": ["°C", MARK], "description": "The unit", "default": "°C"},
                    "days": {"type": "integer", "description": "How many", "minimum": 1, "maximum": 1e16},
                    "hours": {"type": "array", "items": {"type": "number"}, "description": "When"},
                    "place": {
                        "type": "object",
                        "description": "Where",
                        "properties": {"exact": {"type": ["boolean", "null"], "description": "Or nearby"}},
                        "required": ["exact"],
                        "additionalProperties": False,
                    },
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {"name": "now", "description": "The time", "parameters": {"type": "object", "properties": {}}},
    },
]
ARGUMENTS = {
    "city": f"Orléans {MARK} <b>'s",
    "days": 2,
    "hours": [0.1, 1e-7, 12.0],
    "place": {"exact": None, MARK: True},
}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number, name, content):
    return turn("tool", content, tool_call_id=f"call0000{number}", name=name)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = turn("system", f"Be brief. {MARK}\n")
QUESTION = turn("user", f"  What is the weather {MARK} in 東京? 😀\u3000\n")
ANSWER = turn("assistant", f"\nMild {MARK}, and dry. ")
THOUGHT = turn("assistant", f"<think>\nHmm {MARK}.\n</think>\n\nMild {MARK}.")
CALL, SECOND_CALL = call(1, "get_weather", ARGUMENTS), call(2, "now", {})
RESULT, SECOND_RESULT = result(1, "get_weather", f'{{"degrees": 21.5, "sky": "{MARK}"}}'), result(2, "now", "noon")

CONVERSATIONS = [
    {"messages": [QUESTION]},
    {"messages": [SYSTEM, QUESTION]},
    {"messages": [SYSTEM, QUESTION, ANSWER, QUESTION], "enable_thinking": False},
    {"messages": [QUESTION, THOUGHT, QUESTION, THOUGHT], "add_generation_prompt": False},
    {"messages": [QUESTION, {**ANSWER, "reasoning_content": MARK, "thinking": MARK}], "enable_thinking": True},
    {"messages": [turn("developer", MARK), QUESTION, QUESTION, SYSTEM, turn("user", "")]},
    {"messages": [turn("system", parts(MARK)), turn("user", parts("a ", MARK)), turn("assistant", parts(MARK))]},
    {"messages": [turn("user", [{"type": "image"}, *parts(MARK)])]},
    {"messages": [QUESTION], "documents": [{"title": MARK, "text": f"A text {MARK}"}]},
    {"messages": []},
    {"messages": [QUESTION], "tools": TOOLS},
    {"messages": [SYSTEM, QUESTION, turn("assistant", None, tool_calls=[CALL]), RESULT], "tools": TOOLS},
    {"messages": [QUESTION, {"role": "assistant", "tool_calls": [CALL]}, RESULT, ANSWER, QUESTION], "tools": TOOLS},
    {"messages": [SYSTEM, QUESTION, turn("assistant", "", tool_calls=[CALL]), RESULT, ANSWER], "tools": TOOLS},
    {
        "messages": [QUESTION, turn("assistant", MARK, tool_calls=[CALL, SECOND_CALL]), SECOND_RESULT, RESULT],
        "tools": TOOLS,
    },
    {
        "messages": [QUESTION, turn("assistant", "", tool_calls=[call(1, "now", f'{{"é": "{MARK}"}}')]), RESULT],
        "tools": TOOLS,
    },
]


def as_input(conversation):
    """The variables that transformers passes for a conversation."""
    return {
        "trusted": {"bos_token": "<s>", "eos_token": "</s>"},
        "untrusted": {"tools": None, "documents": None, "add_generation_prompt": True, **conversation},
    }
