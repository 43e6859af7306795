"""Fails the server's allocations in turn. Leaving a server asserts a clean exit, which under ASan means no leak.
`pytest -s` prints how many were failed."""

import http.client
import itertools
import json
import re
from collections import Counter
from contextlib import closing, contextmanager, suppress

import pytest
from support.adapters import write_adapter
from support.chat import saying
from support.failing_allocator import Mode, failing_program, source_line
from support.gguf_files import tiny_gguf
from support.model_files import copy_of, edit_json
from support.request_kinds import (
    CHAT_KINDS,
    COMPLETION_KINDS,
    INVALID_KINDS,
    OTHER_KINDS,
    TOOLS,
    Kind,
    chat,
    completion,
    essence,
    least_checkpoint,
    server_for_kinds,
)
from support.server import TIMEOUT

pytestmark = pytest.mark.leaks

# Each fails allocations 1, 1 + stride and so on, until a request has no more.
SWEEPS = [
    pytest.param([(Mode.NEW_SITE, 1), (Mode.NTH, 211), (Mode.FROM_NTH, 499)], id="sampled"),
    pytest.param([(Mode.NEW_SITE, 1), (Mode.NTH, 1), (Mode.FROM_NTH, 13)], id="all", marks=pytest.mark.full),
]
PROBE = completion(logprobs=1, max_tokens=2)


def exchange(connection, kind, tag):
    connection.request("POST" if kind.body else "GET", kind.path, kind.data(tag))
    reply = connection.getresponse()
    return reply.status, reply.headers["x-ignored-fields"], essence(kind, reply.read(), tag)


def says_no_memory(text):
    error = json.loads(text.rpartition(b"data: ")[2]).get("error") or {}
    return error.get("type") in ("server_error", "api_error") and "memory" in error["message"]


def outcome_of(reply, expected):
    """None for a reply that misleads."""
    if reply is None:
        return "closed"
    if reply == expected:
        return "unaffected"
    status, _, events = reply
    if status == expected[0] >= 400:
        return "refused as before"
    if status == 500:
        return "500" if says_no_memory(events[0]) else None
    if status == 200 and events[-2:] == [b"data: [DONE]", b""] and says_no_memory(events[-3]):
        sent = (re.sub(rb',"usage":.*', b"", event) for event in events[:-3])
        return "error event" if all(any(each.startswith(part) for each in expected[2]) for part in sent) else None
    return None


class Victim:
    """A server, and the tally of what its failed allocations did."""

    def __init__(self, server, plan):
        self.server, self.plan = server, plan
        self.tags = (f"{number:06}" for number in itertools.count())
        self.connection = self.connect()
        self.outcomes, self.sites, self.wrongs = Counter(), set(), {}

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=TIMEOUT)

    def ask(self, kind, tag=None):
        return exchange(self.connection, kind, tag or next(self.tags))

    def wait_until_nothing_is_held(self):
        gauges = rb"^tombola:(?:kv_cache_held_blocks|request_memory_bytes|num_requests_(?:running|waiting))\S* (\S+)$"
        for _ in range(20_000):
            self.connection.request("GET", "/metrics")
            if re.findall(gauges, self.connection.getresponse().read(), re.MULTILINE) == [b"0"] * 4:
                return
        pytest.fail(f"the engine never came to rest after a failure at {source_line(self.plan.site)}")

    def failures(self, kind, sweeps):
        """Yields (tag, reply) for each time that an allocation was failed. A reply that broke off is None."""
        for mode, stride in sweeps:
            for nth in itertools.count(1, stride):
                tag, reply = next(self.tags), None
                broken = suppress(ConnectionError, http.client.IncompleteRead)
                with self.plan.failing(mode, nth), closing(self.connect()) as connection, broken:
                    reply = exchange(connection, kind, tag)
                self.wait_until_nothing_is_held()
                if self.plan.n_failed == 0:
                    assert reply and reply[0] == kind.status and (nth > 1 or mode == Mode.NEW_SITE), reply
                    break
                self.sites.add(self.plan.site)
                yield tag, reply

    def note_wrong(self, what, reply):
        self.wrongs.setdefault(self.plan.site, f"{what}: {str(reply)[:400]}")

    def judge(self, name, reply, expected):
        outcome = outcome_of(reply, expected)
        self.outcomes[outcome] += 1
        if not outcome:
            self.note_wrong(name, reply)

    def sweep(self, name, kind, expected, sweeps):
        for tag, reply in self.failures(kind, sweeps):
            self.judge(name, reply, expected)
            # With the same tag, so that it meets whatever the failure left in a cache.
            if (again := self.ask(kind, tag)) != expected:
                self.note_wrong(f"the request after {name}", again)


@contextmanager
def victim_of(template, model=None, *flags):
    with failing_program() as plan, server_for_kinds(template, model, *flags) as server:
        victim = Victim(server, plan)
        try:
            with closing(victim.connection):
                yield victim
        except (OSError, http.client.HTTPException):
            pytest.fail(f"the server died of a failure at {source_line(plan.site)}:\n{server.log[-6000:]}")
        print(f"\nfailed {victim.outcomes.total()} allocations at {len(victim.sites)} sites: {dict(victim.outcomes)}")
        if victim.wrongs:
            pytest.fail("\n".join(f"{source_line(site)}\n    {what}" for site, what in victim.wrongs.items()), False)
    assert victim.outcomes["500"] > 0


def references(kinds, template, model=None, *flags):
    """From the program as it ships."""
    with (
        server_for_kinds(template, model, *flags) as server,
        closing(http.client.HTTPConnection("127.0.0.1", server.port)) as client,
    ):
        replies = {name: exchange(client, kind, "999999") for name, kind in kinds.items()}
    for name, kind in kinds.items():
        assert replies[name][0] == kind.status, (name, replies[name])
    return replies


def sweep_all(kinds, sweeps, template, model=None, *flags):
    expected = references(kinds, template, model, *flags)
    with victim_of(template, model, *flags) as victim:
        for name, kind in kinds.items():
            victim.sweep(name, kind, expected[name], sweeps)


@pytest.mark.parametrize("sweeps", SWEEPS)
def test_every_route_and_feature(sweeps):
    sweep_all(COMPLETION_KINDS | CHAT_KINDS | OTHER_KINDS | INVALID_KINDS, sweeps, "qwen3")


@pytest.mark.parametrize("sweeps", SWEEPS)
@pytest.mark.parametrize("template", ["llama3_1", "gemma", None])
def test_templates_that_need_the_conversation_rewritten(template, sweeps):
    sweep_all({"conversation": CHAT_KINDS["conversation"]}, sweeps, template)


@pytest.mark.parametrize("sweeps", SWEEPS)
@pytest.mark.parametrize(
    ("template", "call"),
    [
        ("glm4_7", "</think><tool_call>weather<arg_key>a</arg_key><arg_value>1</arg_value>"),
        ("lfm2", "<|tool_call_start|>[weather(city='Oslo')]"),
        ("phi4_mini", '[{"name": "now", "arguments": {}}]'),
    ],
)
def test_other_dialects(template, call, sweeps):
    kinds = {
        "conversation": CHAT_KINDS["conversation"],
        "call": chat(tools=TOOLS[:1] if "weather" in call else TOOLS[1:], max_tokens=70, **saying(call)),
        "required call": chat(tools=TOOLS[:1], tool_choice="required", max_tokens=2),
    }
    sweep_all(kinds, sweeps, template)


@pytest.mark.parametrize("sweeps", SWEEPS)
def test_a_tokenizer_with_every_step(tmp_path, sweeps):
    model = copy_of(least_checkpoint(add_bos=True), tmp_path / "model")
    normalizers = [
        {"type": "NFKC"},
        {"type": "Prepend", "prepend": " "},
        {"type": "Replace", "pattern": {"String": "the"}, "content": "a"},
    ]
    splitters = [
        {"type": "Split", "pattern": {"Regex": r"\p{L}+"}, "behavior": "Isolated", "invert": False},
        {"type": "Digits", "individual_digits": True},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True},
        {"type": "ByteLevel", "add_prefix_space": True, "use_regex": False},
    ]
    edit_json(
        model / "tokenizer.json",
        normalizer={"type": "Sequence", "normalizers": normalizers},
        pre_tokenizer={"type": "Sequence", "pretokenizers": splitters},
    )
    text = "the ﬁ 12 <|im_end|> e" + "\u0301\u0323" * 20
    kinds = {
        "text": Kind("/tokenize", {"prompt": text}),
        "message": Kind("/tokenize", {"messages": [{"role": "user", "content": text}]}),
    }
    sweep_all(kinds, sweeps, None, model)


@pytest.mark.parametrize("sweeps", SWEEPS)
def test_an_adapter_is_loaded_and_used(tmp_path, sweeps):
    folder = write_adapter(tmp_path / "found", least_checkpoint(), alpha_pattern={"up_proj": 2})
    kinds = {
        "load": Kind("/v1/load_lora_adapter", {"lora_name": "named", "lora_path": str(folder), "load_inplace": True}),
        "named": completion(model="named"),
        "found": completion(model="found"),
    }
    sweep_all(kinds, sweeps, None, None, "--lora-dir", tmp_path)


def test_the_first_constraint_which_indexes_the_vocabulary():
    """Nothing may come between the failures, or it would build the index."""
    kind = COMPLETION_KINDS["choice"]
    expected = references({"choice": kind}, None)["choice"]
    with victim_of(None) as victim:
        for _, reply in victim.failures(kind, [(Mode.NTH, 1)]):
            victim.judge("choice", reply, expected)
        assert victim.ask(kind) == expected


@pytest.mark.parametrize("sweeps", SWEEPS)
@pytest.mark.parametrize("kind", ["safetensors", pytest.param("gguf", marks=pytest.mark.full)])
def test_a_reload_leaves_the_old_weights_or_the_new(kind, sweeps):
    if kind == "gguf":
        models = [tiny_gguf("Q8_0")[0], tiny_gguf("Q4_0", seed=1)[0]]
    else:
        models = [least_checkpoint(), least_checkpoint(seed=1, max_shard_size="30KB")]
    old, new = (references({"probe": PROBE}, None, model)["probe"] for model in models)
    assert old != new
    restore, update = (Kind("/update_weights", {"weight_dir": str(model)}) for model in models)
    with victim_of(None, models[0]) as victim:
        updated = victim.ask(update)
        assert victim.ask(PROBE) == new and victim.ask(restore)[0] == 200
        for _, reply in victim.failures(update, sweeps):
            victim.judge("update", reply, updated)
            if (probed := victim.ask(PROBE)) not in ([new] if reply == updated else [old, new]):
                victim.note_wrong("the request after an update", probed)
            if probed != old:
                assert victim.ask(restore)[0] == 200
