"""Models with sliding windows or recurrent states: the same bits however they are scheduled, in bounded memory."""

import random
import re
from pathlib import Path

import pytest
from support.api import error_of, forced, open_request, read_reply, wait_until
from support.checkpoints import tiny_checkpoint
from support.mixed_requests import bits, feature_mix, server_for_mix, together, tokens
from support.plugins import built
from support.server import Server, refusal

TWO_BLOCKS = 32
# One for each mix of caches, and for each recurrent op. The others differ from these only in their arithmetic.
USUAL = ["phi3", "gemma3_text", "qwen3_5_text", "nemotron_h"]
OTHERS = ["olmo3", "gemma2", "gemma4_text", "mixtral", "gpt_oss", "qwen3_5_moe_text", "qwen3_next", "lfm2"]
OTHERS += ["granitemoehybrid"]


class Servers:
    """`plain` computes every request whole and alone. `tight` has every shortcut, odd chunks and a small pool."""

    def __init__(self, plain, tight):
        self.plain, self.tight = plain, tight

    def complete(self, **body):
        """The reply of `tight`, having checked its bits."""
        body = {"seed": 1, "logprobs": 2, "ignore_eos": True, "return_token_ids": True, **body}
        reply = self.tight.complete(**body)
        assert bits(reply) == bits(self.plain.complete(**body))
        return reply

    def growth(self, metric, action):
        self.tight.wait_until_idle()
        before = self.tight.metric(metric)
        action()
        self.tight.wait_until_idle()
        return self.tight.metric(metric) - before


@pytest.fixture(scope="module", params=[*USUAL, *(pytest.param(family, marks=pytest.mark.slow) for family in OTHERS)])
def servers(request):
    model, flags = tiny_checkpoint(request.param), ["--threads", 1, "--dtype", "bfloat16"]
    with (
        server_for_mix(model, *flags, "--no-speculation", "--no-enable-prefix-caching") as plain,
        server_for_mix(model, *flags, "--kv-cache-tokens", 480, "--max-num-batched-tokens", 37) as tight,
    ):
        yield Servers(plain, tight)
        tight.wait_until_idle()
        assert tight.metrics("window_cache_held_blocks", "state_cache_held_slots") == [0, 0]
        assert tight.metric("window_cache_blocks") + tight.metric("state_cache_snapshots") > 0


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.sanitize
def test_requests_under_load_equal_their_solo_runs(servers):
    bodies = feature_mix(random.Random(1), 24)
    assert together(servers.tight, bodies) == [bits(servers.plain.complete(**body)) for body in bodies]


def test_preemption_changes_no_bit(servers):
    prompts = [tokens(random.Random(i), 30) for i in range(4)]
    assert servers.growth("num_preemptions_total", lambda: servers.complete(prompt=prompts, max_tokens=150)) > 0


@pytest.mark.parametrize("length", [200, 208, 209])
def test_a_repeated_prompt_and_the_next_turn_are_cached_to_within_two_blocks(servers, length):
    prompt = tokens(random.Random(length), length)
    first = servers.complete(prompt=prompt, max_tokens=70)
    said = prompt + first["choices"][0]["token_ids"]
    assert cached(first) == 0
    assert cached(servers.complete(prompt=[*said, 5, 6, 7], max_tokens=5)) >= len(said) - TWO_BLOCKS
    assert cached(servers.complete(prompt=prompt, max_tokens=5)) >= length - TWO_BLOCKS


@pytest.mark.parametrize("guided", [False, True])
def test_siblings_fork_near_the_end_of_their_prompt(servers, guided):
    generator = random.Random(2 + guided)
    body = {"prompt": tokens(generator, 150), "n": 3, "max_tokens": 1}
    body |= {"cfg_scale": 2, "negative_prompt": tokens(generator, 100)} if guided else {}
    computed = servers.growth("num_computed_tokens_total", lambda: servers.complete(**body))
    assert computed <= (250 + 4 * TWO_BLOCKS if guided else 150 + 2 * TWO_BLOCKS)
    servers.complete(**body | {"max_tokens": 20})


def test_scored_answers_reuse_their_question(servers):
    generator = random.Random(4)
    question = tokens(generator, 300)
    body = {"prompt": [question + tokens(generator, 20) for _ in range(4)], "echo": True, "max_tokens": 0}
    assert servers.growth("num_computed_tokens_total", lambda: servers.complete(**body)) <= 380 + 3 * TWO_BLOCKS


def test_guesses_right_or_wrong_leave_no_trace(servers):
    def complete():
        servers.complete(prompt=[*b"xyxxzx"], max_tokens=90, **forced(ord("x")), bad_words=["x" * 14])
        servers.complete(prompt=[*b"xyxxzx"], max_tokens=90, allowed_token_ids=[*b"xy"], temperature=100)

    before = servers.tight.metric("spec_decode_num_draft_tokens_total")
    n_right = servers.growth("spec_decode_num_accepted_tokens_total", complete)
    assert 0 < n_right < servers.tight.metric("spec_decode_num_draft_tokens_total") - before


def test_a_reload_leaves_nothing_of_the_old_weights_in_any_cache(servers, request):
    prompt = tokens(random.Random(7), 100)
    servers.complete(prompt=prompt, max_tokens=1)
    folder = tiny_checkpoint(request.node.callspec.params["servers"])
    servers.tight.call("/update_weights", {"weight_dir": str(folder)})
    wait_until(lambda: servers.tight.metric("state_cache_snapshots") == 0)
    assert cached(servers.complete(prompt=prompt, max_tokens=1)) == 0


def resident_bytes(server):
    return int(re.search(r"VmRSS:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())[1]) * 1024


@pytest.mark.slow
def test_a_windowed_sequence_takes_no_more_memory_as_it_grows_tenfold(tmp_path):
    """With no window, the KV of the longer prompt would take 49 MB."""
    shape = {"num_key_value_heads": 2, "head_dim": 128, "num_hidden_layers": 3, "sliding_window": 100}
    model = tiny_checkpoint("mistral", max_position_embeddings=32768, **shape)
    flags = ["--device", "cpu", "--dtype", "float32", "--max-num-batched-tokens", 128, "--threads", 1]
    generator = random.Random(5)
    short, long = tokens(generator, 800), tokens(generator, 8000)
    gate = tmp_path / "gate"
    gated = {"logits_processors": [{"name": "gate", "args": {"file": str(gate)}}], "max_tokens": 2, "ignore_eos": True}
    with Server(model, *flags, "--logits-processor", built("tests/api/plugins/gate.c")) as server:
        server.complete(prompt=short, max_tokens=1)
        before = resident_bytes(server)
        gate.touch()
        client = open_request(server, {"prompt": long, **gated})
        try:
            wait_until(lambda: server.metric("kv_cache_held_blocks") == 8000 / 16)
            assert server.metric("window_cache_held_blocks") == 7
        finally:
            gate.unlink()
        assert read_reply(client)[0] == 200
        assert resident_bytes(server) - before < 10e6
        assert cached(server.complete(prompt=long, max_tokens=1)) >= 8000 - TWO_BLOCKS


@pytest.fixture(scope="module")
def large_states():
    """Two layers of 9 heads, each with 128 by 128 floats: 1.125 MiB, and a little for the convolutions."""
    heads = {"linear_num_key_heads": 1, "linear_num_value_heads": 9}
    return tiny_checkpoint("qwen3_5_text", linear_key_head_dim=128, linear_value_head_dim=128, **heads)


def test_too_little_memory_for_one_state_is_refused_with_the_size(large_states):
    assert "state needs 2 MiB, and there are 1" in refusal(large_states, "--max-cache-memory", 1)


@pytest.mark.sanitize
@pytest.mark.parametrize(("mebibytes", "n_slots"), [(2, 1), (5, 2), (12, 5)])
def test_a_few_states_make_requests_wait_and_lose_none(large_states, mebibytes, n_slots):
    bodies = [body for body in feature_mix(random.Random(6), 12) if n_slots > 1 or "cfg_scale" not in body]
    with (
        server_for_mix(large_states, "--threads", 1, "--max-cache-memory", mebibytes) as few,
        server_for_mix(large_states, "--threads", 1) as many,
    ):
        assert few.metric("state_cache_slots") == n_slots and f"have {n_slots} slots" in few.log
        assert together(few, bodies) == [bits(many.complete(**body)) for body in bodies]
        if n_slots == 1:
            guided = {"prompt": [1, 2], "cfg_scale": 2}
            assert error_of(few.send("/v1/completions", guided), 400)["param"] == "cfg_scale"
