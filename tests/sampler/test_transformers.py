"""The sampler keeps what transformers' logits processors keep in float64, with the same logprobs."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
    UnbatchedClassifierFreeGuidanceLogitsProcessor,
)

BOUNDARY_SLACK = 1e-6
SETTINGS = {
    "cfg_scale": [1, 1.5, 3],
    "repetition_penalty": [1, 1.3, 0.8],
    "temperature": [1, 0.6, 1.7],
    "top_k": [0, 1, 40, 300],
    "top_p": [1, 0.95, 0.5],
    "min_p": [0, 0.05],
}


class Reply(SimpleNamespace):
    def get(self, _name, default=None):
        return default


def as_scores(logits):
    return torch.tensor([logits], dtype=torch.float64)


def reference(trial, slack):
    """Processed logprobs, with the top-p and min-p boundaries moved outward by `slack`."""
    knob = {name: float(np.float32(trial[name])) for name in SETTINGS}
    steps = []
    if knob["cfg_scale"] > 1:
        reply = Reply(logits=as_scores(trial["negative_logits"])[None])
        steps.append(UnbatchedClassifierFreeGuidanceLogitsProcessor(knob["cfg_scale"], lambda *_, **__: reply))
    steps += [
        RepetitionPenaltyLogitsProcessor(knob["repetition_penalty"]),
        TemperatureLogitsWarper(knob["temperature"]),
    ]
    if trial["top_k"]:
        steps.append(TopKLogitsWarper(trial["top_k"]))
    if knob["top_p"] < 1:
        steps.append(TopPLogitsWarper(knob["top_p"] + slack))
    if knob["min_p"]:
        steps.append(MinPLogitsWarper(knob["min_p"] - slack))
    history, scores = torch.tensor([[token for token, *_ in trial["edits"]]]), as_scores(trial["logits"])
    for step in steps:
        scores = step(history, scores)
    return scores.log_softmax(-1)[0].numpy()


def make_trial(rng, n_vocab, values):
    logits = rng.normal(0, rng.choice([0.5, 2, 4]), n_vocab).astype(np.float32)
    negative_logits = (logits + rng.normal(1, 0.5, n_vocab)).astype(np.float32)
    seen = sorted({*np.argsort(logits)[-6::2].tolist(), *rng.integers(n_vocab, size=30).tolist()})
    return dict(
        zip(SETTINGS, values, strict=True),
        n_vocab=n_vocab,
        logits=logits.tolist(),
        negative_logits=negative_logits.tolist(),
        edits=[[token, 0, 0, 1] for token in seen],
        processed=True,
        n_top=n_vocab,
    )


@pytest.mark.parametrize(("n_vocab", "stride"), [(600, 1), (50257, 59)])
def test_every_combination_of_processors(probe, n_vocab, stride):
    torch.set_num_threads(1)
    rng = np.random.default_rng(n_vocab)
    trials = [make_trial(rng, n_vocab, values) for values in list(itertools.product(*SETTINGS.values()))[::stride]]
    n_near_a_boundary = 0
    for trial, got in zip(trials, probe(trials), strict=True):
        settings = {name: trial[name] for name in SETTINGS}
        tokens, logprobs = map(list, zip(*got["top"], strict=True))
        fewest, most = reference(trial, -BOUNDARY_SLACK), reference(trial, BOUNDARY_SLACK)
        must_stay, may_stay = (set(np.flatnonzero(np.isfinite(bound))) for bound in (fewest, most))
        assert must_stay <= set(tokens) <= may_stay, settings
        n_near_a_boundary += must_stay != may_stay
        expected = most[tokens] - np.logaddexp.reduce(most[tokens])
        np.testing.assert_allclose(logprobs, expected, rtol=1e-6, atol=1e-5, err_msg=str(settings))
    assert n_near_a_boundary <= len(trials) // 4
