"""Guessing ahead changes nothing but the number of steps."""

import random

import pytest
from support.api import forced
from support.checkpoints import tiny_checkpoint
from support.mixed_requests import FEATURES, GROWING, bits, server_for_mix, together

# So few tokens that n-grams recur, and guesses both hit and miss.
FEW = {"allowed_token_ids": [*b"xyz"], "logit_bias": {ord("x"): 4}}
CASES = {
    "greedy": {**FEW, "temperature": 0},
    "sampled": {**FEW, "temperature": 1.3, "top_p": 0.97, "logprobs_mode": "processed"},
    "penalties": {**FEW, "frequency_penalty": 0.07, "repetition_penalty": 1.2, "logprobs_mode": "processed"},
    "min_tokens": {**FEW, "min_tokens": 41, "stop_token_ids": [ord("z")], "logprobs_mode": "processed"},
    "stop": {**forced(ord("x")), "stop": "x" * 29},
    "bad_words": {**forced(ord("x")), "bad_words": ["x" * 14], "logprobs_mode": "processed"},
    "constraint": {**forced(ord("x")), "structured_outputs": {"regex": "(x{13}[yz]){3}"}, "logprobs_mode": "processed"},
    "siblings": {**FEW, "n": 3, "echo": True},
}


@pytest.fixture(scope="module", params=["float32", "bfloat16"])
def servers(request):
    model, flags = tiny_checkpoint("qwen3"), ["--dtype", request.param]
    with (
        server_for_mix(model, *flags, "--no-speculation") as plain,
        server_for_mix(model, *flags, "--kv-cache-tokens", 176) as guessing,
    ):
        yield plain, guessing
        assert plain.metric("spec_decode_num_draft_tokens_total") == 0


def body(fields, seed=0):
    return {"prompt": [*b"xyxxzx", seed], "max_tokens": 70, "seed": seed, "logprobs": 3, **fields}


def guesses(server):
    server.wait_until_idle()
    return [server.metric(f"spec_decode_num_{kind}_tokens_total") for kind in ("draft", "accepted")]


@pytest.mark.sanitize
@pytest.mark.parametrize("case", CASES)
def test_the_bits_are_those_of_plain_decoding(servers, case):
    plain, guessing = servers
    _, right_before = guesses(guessing)
    for seed in range(3):
        assert bits(guessing.complete(**body(CASES[case], seed))) == bits(plain.complete(**body(CASES[case], seed)))
    assert guesses(guessing)[1] > right_before


def test_they_are_the_same_among_others_and_under_preemption(servers):
    plain, guessing = servers
    bodies = [body(fields, seed) for seed, fields in enumerate(CASES.values())] + [GROWING]
    assert together(guessing, bodies) == [bits(plain.complete(**fields)) for fields in bodies]
    n_guessed, n_right = guesses(guessing)
    assert 0 < n_right < n_guessed and guessing.metric("num_preemptions_total") > 0


def test_text_that_repeats_takes_few_steps(servers):
    _, guessing = servers
    guessing.wait_until_idle()
    before = guessing.metric("num_steps_total")
    assert guessing.complete(**body(forced(ord("x"))))["choices"][0]["text"] == "x" * 70
    assert guessing.metric("num_steps_total") - before < 20


@pytest.mark.parametrize("feature", ["guidance", "plugin", None])
def test_guidance_plugins_and_text_that_does_not_repeat_are_not_guessed_at(servers, feature):
    _, guessing = servers
    fields = {**forced(ord("x")), **FEATURES[feature](random.Random(0))} if feature else {"temperature": 100}
    before = guesses(guessing)
    guessing.complete(**body(fields), ignore_eos=True)
    assert guesses(guessing) == before
