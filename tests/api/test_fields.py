"""Each sampling field reaches the sampler: the distribution drawn from equals one computed here from raw logprobs."""

import json
import shutil

import numpy as np
import pytest
from scipy.special import log_softmax
from support.api import first_choice, forced, token_ids
from support.checkpoints import END_TOKENS, N_TOKENS, TINY, tiny_checkpoint
from support.server import Server, refusal

pytestmark = pytest.mark.sanitize

PROMPT = [72, 105, 33]
SEEDED = {"prompt": PROMPT, "seed": 3, "max_tokens": 6, "ignore_eos": True}


def distribution(server, prompt=PROMPT, *, position=0, **fields):
    """The logprob of every token at one position of the output."""
    everything = {"logprobs": N_TOKENS, "return_tokens_as_token_ids": True, "max_tokens": position + 1}
    top = first_choice(server, prompt=prompt, **everything, **fields)["logprobs"]["top_logprobs"][position]
    return np.array([top.get(f"token_id:{token}", -np.inf) for token in range(N_TOKENS)])


def assert_draws_from(logits, server, **fields):
    processed = distribution(server, logprobs_mode="processed", **fields)
    np.testing.assert_allclose(processed, log_softmax(logits), atol=2e-4)


def keep(logits, tokens):
    return np.where(np.isin(np.arange(N_TOKENS), tokens), logits, -np.inf)


@pytest.fixture(scope="module")
def raw(tiny):
    logprobs = distribution(tiny)
    assert np.exp(logprobs).sum() == pytest.approx(1, abs=1e-4)
    return logprobs


def test_temperature(tiny, raw):
    assert_draws_from(raw, tiny)
    assert_draws_from(raw / 0.5, tiny, temperature=0.5)
    np.testing.assert_array_equal(distribution(tiny, temperature=0.5, top_k=3, logprobs_mode="raw"), raw)


def test_filters(tiny, raw):
    ranked = np.argsort(-raw)
    mass = np.cumsum(np.exp(raw[ranked]))
    assert_draws_from(keep(raw, ranked[:7]), tiny, top_k=7)
    assert_draws_from(keep(raw, ranked[:5]), tiny, top_p=(mass[3] + mass[4]) / 2)
    assert_draws_from(keep(raw, ranked[:3]), tiny, min_p=np.exp(raw[ranked[2:4]].mean() - raw.max()))
    assert_draws_from(keep(raw, [9, 4, 200]), tiny, allowed_token_ids=[9, 4, 200, 4])


@pytest.mark.parametrize("name", ["logit_bias", "logits_bias"])
def test_logit_bias(tiny, raw, name):
    bias = np.zeros(N_TOKENS)
    bias[[200, 0, 31]] = 2.5, -3, 1
    assert_draws_from(raw + bias, tiny, **{name: {"200": 2.5, "0": -3, "31": 1}})
    assert_draws_from(raw + bias, tiny, **{name: bias.tolist()})


def test_frequency_and_presence_penalties(tiny):
    logits = distribution(tiny, PROMPT + [97, 97])
    logits[97] += 100 - 2 * 0.5 + 1.25
    penalties = {"frequency_penalty": 0.5, "presence_penalty": -1.25}
    assert_draws_from(logits, tiny, position=2, **penalties, **forced(97))


@pytest.mark.parametrize("name", ["repetition_penalty", "repeat_penalty"])
def test_repetition_penalty(tiny, raw, name):
    """Logprobs do not show a logit's sign, so the bias makes both positive and the test looks at their gap."""
    a, b = PROMPT[:2]
    processed = distribution(tiny, logprobs_mode="processed", logit_bias={a: 50, b: 60}, **{name: 2})
    assert processed[a] - processed[b] == pytest.approx((raw[a] + 50 - raw[b] - 60) / 2, abs=1e-3)


@pytest.mark.parametrize("name", ["cfg_scale", "guidance_scale"])
@pytest.mark.parametrize(("negative", "ids"), [(None, [33]), ("", [33]), ("AB", [65, 66]), ([65, 66], [65, 66])])
def test_guidance(tiny, raw, name, negative, ids):
    unconditional = distribution(tiny, ids)
    assert_draws_from(unconditional + 1.5 * (raw - unconditional), tiny, negative_prompt=negative, **{name: 1.5})


def test_min_tokens_holds_the_end_back(tiny):
    ids = token_ids(tiny, prompt="x", min_tokens=3, logit_bias={END_TOKENS[0]: 100, 97: 50}, temperature=0)
    assert ids == [97, 97, 97, END_TOKENS[0]]


@pytest.mark.parametrize(
    "fields",
    [{"temperature": t} for t in (1e-12, 1e-38, 1e-45, 1e-300)]
    + [{"top_p": 1e-9}, {"top_p": 0}, {"min_p": 1}, {"top_k": 1}],
)
def test_extreme_values_give_the_greedy_text(tiny, fields):
    assert token_ids(tiny, **SEEDED, **fields) == token_ids(tiny, **SEEDED, temperature=0) != token_ids(tiny, **SEEDED)


@pytest.mark.parametrize("top_k", [0, -1, N_TOKENS, N_TOKENS + 1, 4294967297, 2**63 - 1])
def test_a_top_k_out_of_reach_is_off(tiny, top_k):
    assert token_ids(tiny, **SEEDED, top_k=top_k) == token_ids(tiny, **SEEDED)


@pytest.mark.parametrize(
    "fields",
    [{"temperature": 3e38}, {"repetition_penalty": 3e38}, {"repetition_penalty": 2e-38}, {"cfg_scale": 3e38}],
)
def test_the_ends_of_a_range_still_draw(tiny, fields):
    assert len(token_ids(tiny, **SEEDED, logprobs=1, logprobs_mode="processed", logit_bias={72: 20}, **fields)) == 6


def test_rows_beyond_the_tokenizer():
    n_logits = TINY["qwen2"]["vocab_size"]
    with Server(tiny_checkpoint("qwen2"), "--max-logprobs", n_logits) as server:
        for length in N_TOKENS, n_logits:
            bias = [100 if token == 97 or token >= N_TOKENS else 0 for token in range(length)]
            assert token_ids(server, prompt="x", max_tokens=3, logit_bias=bias) == [97] * 3
        (top,) = first_choice(server, prompt="x", max_tokens=1, logprobs=n_logits)["logprobs"]["top_logprobs"]
        assert len(top) == n_logits and f"token_id:{N_TOKENS}" in top


def with_generation_config(folder, **config):
    shutil.copytree(tiny_checkpoint("llama"), folder, dirs_exist_ok=True)
    (folder / "generation_config.json").write_text(json.dumps(config))
    return folder


def test_the_model_sets_defaults_only_when_asked(tiny, tmp_path):
    defaults = {"temperature": 0.6, "top_k": 9, "top_p": 0.9, "min_p": 0.01, "repetition_penalty": 1.3}
    model = with_generation_config(tmp_path, **defaults, max_new_tokens=3, do_sample=True)
    fields = {"prompt": PROMPT, "seed": 1, "logprobs": 10, "ignore_eos": True}
    with Server(model) as server:
        assert first_choice(server, **fields) == first_choice(tiny, **fields)
    with Server(model, "--generation-config", "model", "--logprobs-mode", "processed") as server:
        spelt_out = {**defaults, "max_tokens": 3, "logprobs_mode": "processed"}
        for own in {}, {"top_k": 2, "max_tokens": 2}, {"logprobs_mode": "raw"}:
            assert first_choice(server, **fields, **own) == first_choice(tiny, **fields, **{**spelt_out, **own})


def test_a_model_that_does_not_sample_is_greedy_by_default(tiny, tmp_path):
    with Server(with_generation_config(tmp_path, do_sample=False), "--generation-config", "model") as server:
        assert token_ids(server, **SEEDED) == token_ids(tiny, **SEEDED, temperature=0)


def test_a_bad_default_stops_the_server(tmp_path):
    line = refusal(with_generation_config(tmp_path, top_p=7), "--generation-config", "model")
    assert "generation_config.json" in line and "top_p" in line
