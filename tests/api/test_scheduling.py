"""What users see of the scheduler: a small pool, shared prefixes, neighbours that leave, and memory."""

import random
import re
from pathlib import Path

import pytest
from support.api import open_request
from support.checkpoints import tiny_checkpoint
from support.mixed_requests import bits, feature_mix, server_for_mix, together, tokens
from support.server import Server

pytestmark = pytest.mark.threaded

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def small_pool():
    with server_for_mix(tiny_checkpoint("llama"), "--kv-cache-tokens", 320) as server:
        yield server


@pytest.fixture(scope="module")
def roomy():
    with server_for_mix(tiny_checkpoint("llama")) as server:
        yield server


def cached_tokens(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.sanitize
def test_a_prompt_that_fits_the_context_but_not_the_pool_is_refused(small_pool):
    error = small_pool.call("/v1/completions", {"prompt": [5] * 321}, 400)["error"]
    assert error["param"] == "prompt" and "KV cache" in error["message"]
    guided = {"prompt": [5] * 200, "negative_prompt": [6] * 200, "cfg_scale": 2}
    assert "KV cache" in small_pool.call("/v1/completions", guided, 400)["error"]["message"]


@pytest.mark.sanitize
def test_a_choice_that_fills_the_pool_ends_with_length(small_pool):
    reply = small_pool.complete(prompt=[5] * 300, max_tokens=500, ignore_eos=True)
    # The last token drawn takes no room.
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 21)


@pytest.mark.sanitize
def test_four_jobs_that_each_grow_to_most_of_the_pool_all_finish(small_pool, roomy):
    body = {"prompt": [[1], [2], [3], [4]], "max_tokens": 192, "ignore_eos": True, "seed": 1, "logprobs": 0}
    before = small_pool.metric("num_preemptions_total")
    reply = small_pool.complete(**body)
    assert reply["usage"]["completion_tokens"] == 4 * 192
    assert small_pool.metric("num_preemptions_total") > before
    assert bits(reply) == bits(roomy.complete(**body))


def test_a_salt_keeps_prefixes_apart(roomy):
    prompt = tokens(random.Random(1), 40)
    salts = ["a", "b", None, "a", None]
    hits = [cached_tokens(roomy.complete(prompt=prompt, max_tokens=1, cache_salt=salt)) for salt in salts]
    assert hits == [0, 0, 0, 32, 32]


def computed_by(server, send):
    server.wait_until_idle()
    before = server.metric("num_computed_tokens_total")
    result = send()
    server.wait_until_idle()
    return result, server.metric("num_computed_tokens_total") - before


def test_siblings_pay_for_their_prompt_once(roomy):
    prompt = tokens(random.Random(2), 160)
    _, computed = computed_by(roomy, lambda: roomy.complete(prompt=prompt, n=8, max_tokens=1))
    assert computed == 160 + 7


@pytest.mark.parametrize("in_one_request", [True, False])
def test_scored_answers_pay_for_their_context_once(roomy, in_one_request):
    generator = random.Random(3 + in_one_request)
    context = tokens(generator, 900)
    prompts = [context + tokens(generator, 8) for _ in range(4)]

    def score(prompt, **fields):
        choices = roomy.complete(prompt=prompt, echo=True, logprobs=2, max_tokens=1, seed=0, **fields)["choices"]
        return [choice["logprobs"] for choice in choices]

    def send():
        return score(prompts) if in_one_request else [score(prompt)[0] for prompt in prompts]

    scores, computed = computed_by(roomy, send)
    print(f"four answers computed {computed / 908:.3f} times the tokens of one")
    assert computed < 1.3 * 908
    assert scores == [score(prompt, cache_salt=f"cold {i}")[0] for i, prompt in enumerate(prompts)]


def leave_after_first_token(server, body):
    with open_request(server, {**body, "stream": True, "max_tokens": 200, "ignore_eos": True}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"


@pytest.mark.sanitize
def test_overlapping_requests_equal_their_solo_runs_while_others_leave(small_pool, roomy):
    bodies = feature_mix(random.Random(5), 48)
    leaving = bodies[2::5]

    def send(body):
        return leave_after_first_token(small_pool, body) if body in leaving else bits(small_pool.complete(**body))

    alone = [None if body in leaving else bits(roomy.complete(**body)) for body in bodies]
    assert together(small_pool, bodies, send) == alone
    small_pool.wait_until_idle()
    assert small_pool.metric("kv_cache_held_blocks") == 0


def peak_bytes(server):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())[1]) * 1024


def test_memory_for_scoring_does_not_grow_with_length_times_vocabulary():
    """The logits of these prompts would take 1.6 GB."""
    generator = random.Random(6)
    with Server(tiny_checkpoint("llama", vocab_size=50000), "--device", "cpu") as server:
        before = peak_bytes(server)
        reply = server.complete(prompt=[tokens(generator, 1023) for _ in range(8)], echo=True, logprobs=1, max_tokens=1)
        assert [len(choice["logprobs"]["token_logprobs"]) for choice in reply["choices"]] == [1024] * 8
        assert peak_bytes(server) - before < 60e6


def test_a_real_model_takes_its_weights_its_blocks_and_little_more():
    generator = random.Random(7)
    with Server(SMOLLM2, "--device", "cpu") as server:
        prompts = [tokens(generator, 32) for _ in range(32)]
        server.complete(prompt=prompts, max_tokens=16, ignore_eos=True, echo=True, logprobs=1, top_p=0.9)
        weights = 2 * 134_515_008
        blocks = 32 * 48 * (30 * 2 * 3 * 64 * 2)  # layers, keys and values, heads, their size, bfloat16
        extra = peak_bytes(server) - weights - blocks
        print(f"{extra / 1e6:.0f} MB beyond the weights and the KV blocks")
        assert extra < 150e6
