"""Which prompts share their random numbers, and which seeds replay what."""

import json

import pytest
from sampler.arithmetic import philox
from scipy.stats import chisquare
from support.api import error_of, joined_choices
from support.chat import CHAT, HELLO, joined_messages

pytestmark = pytest.mark.sanitize

FIRST_BATCH_SEED, LAST_BATCH_SEED = 8_314_000_000_000_000, 8_314_999_999_999_999
LONG = {"max_tokens": 12, "ignore_eos": True, "temperature": 1e30, "return_token_ids": True}
# At this temperature the two tokens weigh the same, so the top random bit picks one.
COIN = {**LONG, "allowed_token_ids": [0, 1]}


def random_bits(seed, choice, position):
    words = philox((position, choice, 0, 0), (seed % 2**32, seed % 2**64 >> 32))
    return words[1] << 32 | words[0]


def tosses(seed, choice=0):
    return [random_bits(seed, choice, position) >> 63 for position in range(COIN["max_tokens"])]


def draws(choices):
    return [(choice["seed"], choice["token_ids"]) for choice in choices]


def reply_of(server, stream, **fields):
    """The reply's seed and its choices."""
    if not stream:
        reply = server.complete(**fields)
        return reply["seed"], reply["choices"]
    chunks = server.stream(**fields)
    seed = chunks[0]["seed"]
    assert {chunk["seed"] for chunk in chunks[1:]} == {None if isinstance(seed, list) else seed}
    return seed, joined_choices(chunks)


@pytest.mark.parametrize("fields", [{}, {"seed": -1}, {"seed": [-1, None] * 256}], ids=["absent", "-1", "list"])
def test_unseeded_prompts_are_independent(tiny, fields):
    """Neighbours' tosses, in pairs, fall evenly on the four outcomes. It fails by chance once in 10^12 runs."""
    choices = tiny.complete(prompt=["Heads or tails:"] * 512, **{**COIN, "max_tokens": 1}, **fields)["choices"]
    pairs = [a["token_ids"] + b["token_ids"] for a, b in zip(choices[::2], choices[1::2], strict=True)]
    assert chisquare([pairs.count([a, b]) for a in (0, 1) for b in (0, 1)]).pvalue > 1e-12


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("seed", [None, 7, [5, -1, -(2**63)]], ids=str)
def test_the_reply_replays_the_request_and_a_choice_its_prompt(tiny, seed, stream):
    prompts = ["a", "b", "a"]
    used, choices = reply_of(tiny, stream, prompt=prompts, n=2, seed=seed, **LONG)
    assert reply_of(tiny, stream, prompt=prompts, n=2, seed=used, **LONG) == (used, choices)
    for i, prompt in enumerate(prompts):
        own = choices[2 * i : 2 * i + 2]
        assert draws(tiny.complete(prompt=prompt, n=2, seed=own[1]["seed"], **LONG)["choices"]) == draws(own)


def test_drawn_seeds_survive_a_double(tiny):
    reply = tiny.complete(prompt=["a"] * 50, max_tokens=0)
    assert FIRST_BATCH_SEED <= reply["seed"] <= LAST_BATCH_SEED < 2**53
    seeds = {choice["seed"] for choice in reply["choices"]}
    assert len(seeds) == 50 and all(0 <= seed < 2**53 for seed in seeds)


@pytest.mark.parametrize("seed", [0, 1, -2, FIRST_BATCH_SEED - 1, LAST_BATCH_SEED + 1, 2**53 - 1, 2**63 - 1])
def test_an_ordinary_seed_is_shared(tiny, seed):
    choices = tiny.complete(prompt=["a", "b"], n=2, seed=seed, **COIN)["choices"]
    assert [choice["token_ids"] for choice in choices] == [tosses(seed, 0), tosses(seed, 1)] * 2


@pytest.mark.parametrize("seed", [FIRST_BATCH_SEED, LAST_BATCH_SEED])
def test_a_batch_seed_gives_the_documented_seeds(tiny, seed):
    seeds = [seed, *(random_bits(seed, 2**32 - 1, i) >> 11 for i in (1, 2))]
    choices = tiny.complete(prompt=["a"] * 3, seed=seed, **COIN)["choices"]
    assert draws(choices) == [(own, tosses(own)) for own in seeds]


def test_the_seeds_of_a_list_are_taken_as_they_are(tiny):
    seeds = [3, FIRST_BATCH_SEED, FIRST_BATCH_SEED, -5]
    reply = tiny.complete(prompt=["a"] * 4, seed=seeds, **COIN)
    assert reply["seed"] == seeds and draws(reply["choices"]) == [(seed, tosses(seed)) for seed in seeds]


@pytest.mark.parametrize("seed", [None, 9, [9], FIRST_BATCH_SEED], ids=str)
def test_chat(tiny, seed):
    body = {"messages": HELLO, "n": 2, "seed": seed, **COIN}
    plain, chunks = tiny.call(CHAT, body), tiny.stream(CHAT, **body)
    for used, choices in (plain["seed"], plain["choices"]), (chunks[-1]["seed"], joined_messages(chunks)):
        assert seed in (None, used, [used])
        assert draws(choices) == [(used, tosses(used, number)) for number in (0, 1)]


@pytest.mark.parametrize("seed", [None, [9]], ids=str)
def test_responses(tiny, seed):
    body = {"input": "Hi", "seed": seed, **COIN}
    last_event = tiny.send("/v1/responses", {**body, "stream": True})[2].split(b"data: ")[-2]
    for response in tiny.call("/v1/responses", body), json.loads(last_event)["response"]:
        assert seed in (None, [response["seed"]])
        assert list(response["output"][0]["content"][0]["text"].encode()) == tosses(response["seed"])


@pytest.mark.parametrize("seed", [[], [1], [1, 2, 3], [1, "2"], [1, 2.5], [1, [2]], [1, 2**63]], ids=str)
def test_a_bad_list(tiny, seed):
    assert error_of(tiny.send("/v1/completions", {"prompt": ["a", "b"], "seed": seed}), 400)["param"] == "seed"
