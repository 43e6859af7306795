"""Freezing and aborting choices halfway, and what then becomes of the weights and the cache."""

import json
import random
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
import pytest
from support.adapters import write_adapter
from support.api import error_of, wait_until
from support.chat import CHAT, HELLO
from support.checkpoints import tiny_checkpoint
from support.mixed_requests import tokens
from support.plugins import built
from support.reference import served_scores
from support.server import Server
from support.trainers import GENERATE, array_of, drawn_logprobs, generate

pytestmark = [pytest.mark.sanitize, pytest.mark.threaded]

MAX_COMMANDS = 64
PROMPT, LONG_PROMPT = tokens(random.Random(1), 21), tokens(random.Random(2), 300)
DRAWING = {"max_tokens": 30, "seed": 1, "logprobs": 0, "ignore_eos": True}
EXPERTS = {"return_routed_experts": True}


class Trainer:
    """Keeps a server paused, but for two steps at a time."""

    def __init__(self, server, gate, clients):
        self.server, self.gate, self.clients = server, gate, clients
        server.call("/pause?mode=keep", b"")

    def submit(self, path, body, send=None):
        n_choices = self.count_choices() + body.get("n", 1)
        reply = self.clients.submit(send or self.server.call, path, body)
        wait_until(lambda: self.count_choices() == n_choices or reply.done())
        return reply

    def count_choices(self):
        return sum(self.server.metrics("num_requests_running", "num_requests_waiting"))

    def advance(self, command="/pause?mode=keep"):
        """A request of two tokens holds the second step at its gate. One command too many shows that they wait."""
        plugin = {"name": "gate", "args": {"file": str(self.gate)}}
        body = {"prompt": [1], "max_tokens": 2, "ignore_eos": True, "priority": -1, "logits_processors": [plugin]}
        holder = self.submit("/v1/completions", body)
        n_drawn = self.server.metric("generation_tokens_total")
        self.gate.touch()
        try:
            self.server.call("/resume", b"")
            wait_until(lambda: self.server.metric("generation_tokens_total") > n_drawn)
            commands = [self.clients.submit(self.server.send, command, b"") for _ in range(MAX_COMMANDS + 1)]
            assert error_of(next(as_completed(commands)).result(), 429)["code"] == "too_many_commands"
        finally:
            self.gate.unlink()
        assert sum(each.result()[0] == 200 for each in commands) == MAX_COMMANDS
        holder.result()
        assert self.server.call("/is_paused")["is_paused"]

    def load(self, model):
        return self.server.call("/update_weights", {"weight_dir": str(model)})["system_fingerprint"]

    def resume(self):
        self.server.call("/resume", b"")
        assert not self.server.call("/is_paused")["is_paused"]


def start(model):
    flags = [
        "--enable-lora",
        "--enable-weight-reload",
        "--threads",
        1,
        "--max-num-batched-tokens",
        64,
        "--max-num-seqs",
        8,
    ]
    return Server(model, *flags, "--logits-processor", built("tests/api/plugins/gate.c"))


@pytest.fixture
def family():
    return "qwen3_moe"


@pytest.fixture
def trainer(family, tmp_path):
    with ThreadPoolExecutor(2 * MAX_COMMANDS) as clients, start(tiny_checkpoint(family)) as server:
        yield Trainer(server, tmp_path / "gate", clients)


def spans_of(choice):
    return [(span["version"], span["start"], span["end"]) for span in choice["weight_versions"]]


def test_freezing_and_emptying_the_cache_change_no_bit(trainer):
    server = trainer.server
    bodies = [{"prompt": PROMPT, "n": 2, **DRAWING}, {"prompt": PROMPT, "guided_regex": "[a-z]{40}", **DRAWING}]
    replies = [trainer.submit("/v1/completions", body) for body in bodies]
    trainer.advance()
    assert not any(reply.done() for reply in replies)
    assert server.call("/reset_prefix_cache", b"") == {"success": False}
    assert server.call("/reset_prefix_cache?reset_running_requests=True", b"") == {"success": True}
    trainer.advance()
    error_of(server.send("/update_weights", {"weight_dir": "/nowhere"}), 400)
    trainer.load(tiny_checkpoint("qwen3_moe"))
    server.call("/pause", b"")  # which still waits for them
    choices = [reply.result()["choices"] for reply in replies]
    trainer.resume()
    again = [server.complete(**body) for body in bodies]
    assert choices == [reply["choices"] for reply in again]
    assert again[0]["usage"]["prompt_tokens_details"]["cached_tokens"] == 16
    assert server.call("/reset_prefix_cache", b"") == {"success": True}
    assert server.complete(**bodies[0])["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


@pytest.mark.parametrize(
    "family", ["qwen3_moe", *(pytest.param(each, marks=pytest.mark.slow) for each in ("gpt_oss", "qwen3_next"))]
)
def test_each_span_is_scored_exactly_by_its_own_weights(trainer, family):
    server, models = trainer.server, [tiny_checkpoint(family, seed=seed) for seed in (0, 1)]
    scored = {"prompt_logprobs": 1, **DRAWING, **EXPERTS}
    early = trainer.submit(GENERATE, {"token_ids": PROMPT, "n": 2, **scored})
    streamed = trainer.submit("/v1/completions", {"prompt": PROMPT, **DRAWING}, lambda _, body: server.stream(**body))
    response = trainer.submit("/v1/responses", {"input": "a", "max_output_tokens": 30, "ignore_eos": True})
    late = trainer.submit(GENERATE, {"token_ids": LONG_PROMPT, "priority": 1, **scored})
    trainer.advance()
    first, second = server.call("/pause?mode=keep", b"")["system_fingerprint"], trainer.load(models[1])
    trainer.advance()
    trainer.advance()
    trainer.load(models[0])
    trainer.advance()
    trainer.load(models[1])
    trainer.resume()
    early, late, chunks = early.result(), late.result(), streamed.result()

    assert early["system_fingerprint"] == first != second
    assert [version for version, *_ in spans_of(early["choices"][0])] == [first, second, first, second]
    # Those that did not ask are told too.
    for told in (chunks[-1]["choices"][0], response.result(), *early["choices"]):
        versions, starts, ends = zip(*spans_of(told), strict=True)
        assert len(versions) > 1 and starts == (0, *ends[:-1]) and ends[-1] == 30
    # Its prompt was half computed at each change, so nothing of it comes from earlier weights.
    assert late["system_fingerprint"] == second and spans_of(late["choices"][0]) == [(second, 0, 30)]
    cached = generate(server, PROMPT, **scored)

    for model, version in zip(models, (first, second), strict=True):
        with start(model) as fresh:
            assert fresh.call("/resume", b"")["system_fingerprint"] == version
            for choice in early["choices"]:
                whole = PROMPT + choice["token_ids"]
                scores = served_scores(fresh, whole)[len(PROMPT) - 1 :].tolist()
                (rescored,) = generate(fresh, whole, max_tokens=0, **EXPERTS)["choices"]
                for _, begin, end in (span for span in spans_of(choice) if span[0] == version):
                    assert drawn_logprobs(choice)[begin:end] == scores[begin:end]
                    rows = slice(len(PROMPT) - 1 + begin, len(PROMPT) - 1 + end)
                    got, expected = (array_of(each["routed_experts"])[rows] for each in (choice, rescored))
                    np.testing.assert_array_equal(got, expected)
            if version == first:
                assert early["prompt_logprobs"] == generate(fresh, PROMPT, **scored)["prompt_logprobs"]
                continue
            for reply, prompt in ((late, LONG_PROMPT), (cached, PROMPT)):
                expected = generate(fresh, prompt, **scored)
                assert (reply["choices"], reply["prompt_logprobs"]) == (
                    expected["choices"],
                    expected["prompt_logprobs"],
                )


@pytest.mark.parametrize("family", ["llama"])
@pytest.mark.parametrize("mode", ["keep", "abort"])
def test_a_choice_keeps_its_adapter_when_the_name_passes_to_another(trainer, family, tmp_path, mode):
    server, body = trainer.server, {"model": "policy", "prompt": PROMPT, "return_token_ids": True, **DRAWING}

    def load(seed):
        folder = write_adapter(tmp_path / f"adapter {seed}", tiny_checkpoint(family), seed=seed)
        server.call("/v1/load_lora_adapter", {"lora_name": "policy", "lora_path": str(folder), "load_inplace": True})

    def drawn(reply):
        return reply["choices"][0]["logprobs"]["token_logprobs"]

    load(0)
    begun = trainer.submit("/v1/completions", body)
    trainer.advance(f"/pause?mode={mode}")
    load(1)
    trainer.resume()
    interrupted, replaced = drawn(begun.result()), drawn(server.complete(**body))
    load(0)
    whole = drawn(server.complete(**body))
    assert interrupted == (whole if mode == "keep" else whole[:2]) and replaced[:2] != whole[:2]


def test_aborting_ends_every_choice_with_what_it_has(trainer):
    server = trainer.server
    many = {"prompt": PROMPT, "n": 12, "return_token_ids": True, "stop": "never", **DRAWING}
    replies = [
        trainer.submit("/v1/completions", many),
        trainer.submit(CHAT, {"messages": HELLO, "guided_regex": "[a-z]{40}", "logprobs": True, "seed": 1}),
        trainer.submit("/v1/responses", {"input": "a", "ignore_eos": True, "stream": True}, server.send),
        trainer.submit("/v1/completions", {"prompt": LONG_PROMPT, "echo": True, **DRAWING, **EXPERTS}),
        trainer.submit(GENERATE, {"token_ids": LONG_PROMPT, "priority": 1, "prompt_logprobs": 0}),
    ]
    trainer.advance("/pause?mode=abort")
    cut, chat, (*_, events), echoed, unseated = (reply.result() for reply in replies)
    assert {choice["finish_reason"] for each in (cut, chat, echoed, unseated) for choice in each["choices"]} == {
        "abort"
    }
    assert json.loads(events.split(b"data: ")[-2].splitlines()[0])["type"] == "response.incomplete"
    assert echoed["choices"][0]["logprobs"]["token_logprobs"] == [None] * 300
    assert unseated["prompt_logprobs"] == [None] * 300 and unseated["choices"][0]["token_ids"] == []

    held = trainer.submit("/v1/completions", many)
    assert not held.done()
    trainer.resume()
    counts = [len(choice["token_ids"]) for choice in cut["choices"]]
    assert counts[0] > 0 and counts[-1] == 0 and cut["usage"]["completion_tokens"] == sum(counts)
    for choice, whole, count in zip(cut["choices"], held.result()["choices"], counts, strict=True):
        assert choice["token_ids"] == whole["token_ids"][:count]
        assert choice["logprobs"]["token_logprobs"] == whole["logprobs"]["token_logprobs"][:count]
    server.wait_until_idle()
    assert server.metric("kv_cache_usage_perc") == 0
