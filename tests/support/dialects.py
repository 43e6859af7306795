"""Replies as real chat templates write them, and a tiny model that says them in its own special tokens."""

import json
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.chat import chat_server
from support.checkpoints import N_TOKENS, tiny_checkpoint

QUESTION = [{"role": "user", "content": "Plan it"}]
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Where", "maxLength": 24},
        "code": {"type": "string", "description": "Its postcode", "pattern": "^[0-9]{4}$"},
        "days": {"type": "integer", "description": "How many", "minimum": 1, "maximum": 9},
        "exact": {"type": "boolean", "description": "Or nearby"},
        "stops": {
            "type": "array",
            "description": "On the way",
            "maxItems": 2,
            "items": {
                "type": "object",
                "properties": {"at": {"type": "string", "maxLength": 6}, "km": {"enum": [0.5, 12, None]}},
                "required": ["at"],
                "additionalProperties": False,
            },
        },
    },
    "required": ["city", "code"],
    "additionalProperties": False,
}
NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}
# One name starts the other.
SCHEMAS = {"plan": NO_PARAMETERS, "plan_trip": PARAMETERS}
ARGUMENTS = {
    "city": "Orléans <b>, {1} 😀",
    "code": "4500",
    "days": 2,
    "exact": True,
    "stops": [{"at": "a, b", "km": 0.5}, {"at": "", "km": None}],
}

# What tokenizers tend to make special.
SPECIAL = re.compile(r'<\|[\w:/"]+\|?>|<\w+\|>|<｜[^｜<>]+｜>|｜DSML｜|\[/?[A-Z_]{4,}\]')
# What ends a turn, and so a reply.
END = re.compile(
    r"\s*(?:<\|(?:im_end|eot|eot_id|eom_id|call|calls|return|end_of_text|role_end|message_sep|tools_suffix|ifm\|im_end"
    r"|END_OF_TURN_TOKEN|end_of_msg|content_model_end_sampling)\|>|<\|end\|>\s*(?:</s>)?$|</s>|<turn\|>|<\|tool_response>|<seed:eos>"
    r"|<｜end▁of▁sentence｜>|<end_of_sentence>|\[e~\[|</assistant>|<SPECIAL_12>|<sep>|<｜hy_eos)"
)


def tools_of(schemas, **more):
    functions = ({"name": name, "description": "A tool", "parameters": it, **more} for name, it in schemas.items())
    return [{"type": "function", "function": function} for function in functions]


TOOLS = tools_of(SCHEMAS)


def assistant(content="", calls=(), reasoning=None):
    message = {"role": "assistant", "content": content}
    if calls:
        message["tool_calls"] = [
            {"id": f"abcdefgh{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for i, (name, arguments) in enumerate(calls)
        ]
    return message | ({"reasoning_content": reasoning, "thinking": reasoning} if reasoning else {})


def render(template, messages, **variables):
    """transformers' text, or None if the template refuses."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    variables = {"bos_token": "<s>", "eos_token": "</s>", "tools": TOOLS, "add_generation_prompt": False, **variables}
    try:
        return _compile_jinja_template(template).render(messages=messages, **variables)
    except Exception:
        return None


def offers_tools(template):
    return "plan_trip" in (render(template, QUESTION, add_generation_prompt=True) or "")


def written_reply(template, message):
    """What the template writes for `message` after its prompt, and the variables under which it does; or None."""
    turns = []
    for variables in ({}, {"enable_thinking": True, "thinking": True}, {"enable_thinking": False, "thinking": False}):
        prompt = render(template, QUESTION, add_generation_prompt=True, **variables)
        whole = render(template, [*QUESTION, message], **variables)
        if prompt and whole:
            turns.append((prompt, whole, variables))
    for prompt, whole, variables in turns:
        leaves_block_open = prompt.rstrip().endswith("<think>") and "</think>" not in whole[len(prompt) :]
        if whole.startswith(prompt) and not leaves_block_open:
            return END.split(whole[len(prompt) :])[0], variables
    # Some write a past turn's reasoning block otherwise than the prompt's. The reply is then what follows it.
    for prompt, whole, variables in turns:
        asked, answered = (text[text.rindex("Plan it") :] for text in (prompt, whole))
        block = re.search(r"(<think>|</think>|<\|START_THINKING\|>|<\|channel>)", asked)
        start = asked[: block.start()] if block else asked
        if answered.startswith(start) and not (block and message.get("thinking")):
            reply = re.sub(r"^(\s*</?think>\s*)*", "", answered[len(start) :])
            closer = {"<think>": "</think>\n\n", "<|START_THINKING|>": "<|END_THINKING|>"}.get(
                asked[len(start) :].strip()
            )
            return (closer or "") + END.split(reply)[0], variables
    return None


class Speaker:
    """A server on `template`, whose tokenizer has `specials` as special tokens and all else byte by byte."""

    def __init__(self, server, specials):
        self.server, self.specials = server, specials

    def encode(self, text):
        pattern = "|".join(map(re.escape, sorted(self.specials, key=len, reverse=True))) or "(?!)"
        pieces = re.split(f"({pattern})", text)
        return [id_ for it in pieces for id_ in ([self.specials[it]] if it in self.specials else it.encode())]


@contextmanager
def speaker(template, sample=""):
    """The special tokens are those that `sample` seems to hold."""
    model = tiny_checkpoint("llama", max_position_embeddings=16384, vocab_size=N_TOKENS + 32)
    specials = {text: N_TOKENS + i for i, text in enumerate(sorted(set(SPECIAL.findall(sample))))}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for file in model.iterdir():
            if file.name != "tokenizer.json":
                (folder / file.name).symlink_to(file)
        tokenizer = json.loads((model / "tokenizer.json").read_text())
        kind = tokenizer["added_tokens"][0]
        tokenizer["added_tokens"] += [{**kind, "id": id_, "content": text} for text, id_ in specials.items()]
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        with chat_server(template, model=folder) as server:
            yield Speaker(server, specials)
