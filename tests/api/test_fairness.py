"""No client holds up another. Gates stop the engine at known steps, so these tests count and never time."""

import json
import random
import select
import shutil
import socket
from contextlib import ExitStack, contextmanager

import pytest
from support import tokenizer_files
from support.api import error_of, open_request, read_reply, wait_until
from support.checkpoints import tiny_checkpoint
from support.mixed_requests import bits, tokens
from support.model_files import copy_of, edit_tensors
from support.plugins import built
from support.server import Server

pytestmark = pytest.mark.threaded

N_SEATS = 8
LONG = {"max_tokens": 500, "ignore_eos": True, "seed": 1}
SMALL = {"prompt": [1, 2, 3], "max_tokens": 2, "ignore_eos": True, "seed": 2}


def start(model, *flags):
    return Server(model, "--logits-processor", built("tests/api/plugins/gate.c"), "--threads", 1, *flags)


@pytest.fixture(scope="module")
def shared_server():
    model = tiny_checkpoint("llama", max_position_embeddings=32768)
    with start(model, "--max-num-seqs", N_SEATS, "--kv-cache-tokens", 32768) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.wait_until_idle()
    return shared_server


@pytest.fixture
def gated(tmp_path):
    """Gives a context in which a request, once it has drawn one token, holds the engine."""

    @contextmanager
    def gated(server, body):
        gate = tmp_path / f"gate-{random.getrandbits(64)}"
        gate.touch()
        processors = [{"name": "gate", "args": {"file": str(gate)}}]
        try:
            yield open_request(server, {**body, "stream": True, "logits_processors": processors}), gate
        finally:
            gate.unlink(missing_ok=True)

    return gated


def has_begun(client, seconds=120):
    return bool(select.select([client], [], [], seconds)[0])


@contextmanager
def held(server, gated, body=SMALL):
    """Holds the engine in the second step of a request, so that those sent meanwhile begin together."""
    before = server.metric("generation_tokens_total")
    with gated(server, body) as (client, gate), client:
        wait_until(lambda: server.metric("generation_tokens_total") > before)
        yield gate


def queue(server, send):
    before = server.metric("num_requests_waiting")
    result = send()
    wait_until(lambda: server.metric("num_requests_waiting") > before)
    return result


def spent_until_first_token(server, gated, ahead, body, metric="num_steps_total", first=SMALL):
    """Sends `ahead` and then `body` while the engine is held in `first`. Counts until `body` has a token."""
    with ExitStack() as stack:
        gate = stack.enter_context(held(server, gated, first))
        for other in ahead:
            stack.enter_context(queue(server, lambda other=other: open_request(server, other)))
        client, _ = queue(server, lambda: stack.enter_context(gated(server, body)))
        stack.enter_context(client)
        before = server.metric(metric)
        gate.unlink()
        assert has_begun(client)
        return server.metric(metric) - before


@pytest.mark.sanitize
@pytest.mark.parametrize("many", [{"prompt": [5], "n": 64}, {"prompt": [[i] for i in range(100)]}], ids=["n", "list"])
def test_a_small_request_takes_a_seat_from_one_that_has_them_all(server, gated, many):
    assert spent_until_first_token(server, gated, [], SMALL, first={**LONG, **many}) <= 2


def test_giving_up_a_seat_changes_no_bit(server, gated):
    many = {**LONG, "prompt": [5], "n": N_SEATS, "max_tokens": 40, "logprobs": 1}
    alone = server.stream(**many)
    server.wait_until_idle()
    before = server.metric("generation_tokens_total")
    with gated(server, many) as (client, gate):
        wait_until(lambda: server.metric("generation_tokens_total") > before)
        small = queue(server, lambda: open_request(server, SMALL))
        gate.unlink()
        assert read_reply(small)[0] == 200
        events = read_reply(client)[2].split(b"\n\n")[:-2]
    beside = [json.loads(event.removeprefix(b"data: "))["choices"][0] for event in events]
    assert beside != [chunk["choices"][0] for chunk in alone], "one choice fell behind"
    assert sorted(beside, key=lambda part: part["index"]) == sorted(
        (chunk["choices"][0] for chunk in alone), key=lambda part: part["index"]
    )


def test_a_prompt_of_300_tokens_does_not_wait_for_one_of_30000(server, gated):
    generator = random.Random(1)
    ahead, body = {"prompt": tokens(generator, 30000), "max_tokens": 1}, {**SMALL, "prompt": tokens(generator, 300)}
    assert spent_until_first_token(server, gated, [ahead], body, "num_computed_tokens_total") < 400


def test_a_request_that_waits_for_blocks_bars_none_that_fits(gated):
    generator = random.Random(2)
    with start(tiny_checkpoint("llama"), "--kv-cache-tokens", 800) as server:
        first = {**LONG, "prompt": tokens(generator, 200)}
        large = {"prompt": tokens(generator, 700), "max_tokens": 1}
        assert spent_until_first_token(server, gated, [large], SMALL, first=first) <= 2


@pytest.mark.parametrize(("priority", "goes_first"), [(-(1 << 63), True), (0, False)])
def test_a_lower_priority_number_goes_before_a_full_batch(server, gated, priority, goes_first):
    ahead = [{**LONG, "prompt": [i], "max_tokens": 30} for i in range(N_SEATS)]
    n_steps = spent_until_first_token(server, gated, ahead, {**SMALL, "priority": priority})
    assert n_steps <= 2 if goes_first else n_steps > 5


def test_the_operator_can_have_priority_ignored(gated):
    with start(tiny_checkpoint("llama"), "--max-num-seqs", 1, "--scheduling-policy", "fcfs") as server:
        assert (
            spent_until_first_token(server, gated, [], {**SMALL, "priority": -1}, first={**SMALL, "max_tokens": 9}) > 5
        )


@pytest.mark.parametrize("priority", [0.5, "1", 1 << 63])
def test_a_priority_is_a_64_bit_integer(server, priority):
    assert error_of(server.send("/v1/completions", {**SMALL, "priority": priority}), 400)["param"] == "priority"


@pytest.mark.sanitize
def test_health_answers_while_choices_are_being_made(server, tmp_path):
    gate = tmp_path / "gate"
    processors = [{"name": "gate", "args": {"file": str(gate), "early": True}}]
    client = open_request(server, {**SMALL, "logits_processors": processors})
    try:
        wait_until(gate.exists)
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as probe:
            probe.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert probe.recv(12) == b"HTTP/1.1 200"
    finally:
        gate.unlink()
    assert read_reply(client)[0] == 200


@pytest.mark.slow
def test_a_slow_mask_holds_up_only_its_own_row(tmp_path, gated):
    model = copy_of(tiny_checkpoint("llama", vocab_size=50304), tmp_path / "model")
    shutil.copy(tokenizer_files.folder("gpt2") / "tokenizer.json", model)
    patterns = [f"^([^{chr(97 + i % 26)}]{{{2 + i}}}.)*$" for i in range(40)]  # a mask takes some 50 ms
    schema = {"anyOf": [{"type": "string", "pattern": each, "maxLength": 99 + i} for i, each in enumerate(patterns)]}
    slow = {"prompt": [5], "max_tokens": 4, "seed": 1, "logprobs": 2, "structured_outputs": {"json": schema}}
    with start(model, "--no-speculation") as server:
        with held(server, gated) as gate:
            clients = [queue(server, lambda: open_request(server, slow))]
            clients.append(queue(server, lambda: open_request(server, {**SMALL, "max_tokens": 4})))
            before = server.metric("num_steps_total")
            gate.unlink()
            beside, _ = [json.loads(read_reply(client)[2]) for client in clients]
        server.wait_until_idle()
        assert server.metric("num_steps_total") - before > 1 + 4, "the two did not go in step"
        assert bits(beside) == bits(server.complete(**slow))


@pytest.mark.parametrize("has_plugin", [False, True])
def test_logits_that_overflow_are_the_servers_fault(tmp_path, has_plugin):
    def inflate(tensors):
        tensors["model.norm.weight"][:] = 3e38
        return tensors

    processors = [{"name": "gate", "args": {"file": str(tmp_path / "open")}}] * has_plugin
    with start(edit_tensors(copy_of(tiny_checkpoint("llama"), tmp_path / "model"), inflate)) as server:
        error = error_of(server.send("/v1/completions", {**SMALL, "logits_processors": processors}), 500)
        assert "not numbers" in error["message"]
