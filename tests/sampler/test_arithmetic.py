"""The documented arithmetic gives the stored vectors, and the kernel's bits on other trials too.

The vectors are part of the compatibility promise: more may be added, and none may change. Those with 257 tokens
are built so that the random point falls exactly on a running sum, or one short of it.
"""

import json
import random

from sampler import arithmetic
from support.server import ROOT

CHOICES = {
    "temperature": [0, 0.2, 0.7, 0.8, 1.3, 4, 1e-12, 1.1754944e-38, 3.4028234e38],
    "top_p": [0, 1e-9, 0.3, 0.6, 0.9, 0.95, 0.99999994],
    "min_p": [1e-30, 1e-4, 0.05, 0.3, 1],
    "repetition_penalty": [0.8, 1.1, 1.7, 1e38, 1e-38],
    "frequency_penalty": [-2, -0.3, 0.7, 2],
    "presence_penalty": [-2, 0.1, 1.9],
}


def random_logits(rng, n_vocab):
    if n_vocab > 12:
        return {"seed": rng.randrange(10**6), "spread": rng.choice([0, 0.001, 2, 9, 30, 200])}
    values = [-0.0, 0.0, 1.5, 1.5, -2.25, 0.1, 3.7, -31, "-inf"] + rng.choice([[], [], [3e38, -3e38, 1e-45]])
    return [0.3] + [rng.choice(values) for _ in range(n_vocab - 1)]


def random_trial(rng, n_vocab):
    trial = {"n_vocab": n_vocab, "logits": random_logits(rng, n_vocab)}
    trial |= {name: rng.choice(values) for name, values in CHOICES.items() if rng.random() < 0.4}
    if rng.random() < 0.35:
        trial["top_k"] = int((n_vocab - 1) ** rng.random())
    if rng.random() < 0.25:
        trial |= {"cfg_scale": rng.choice([1.1, 1.5, 3, 1e38]), "negative_logits": random_logits(rng, n_vocab)}
    if dense := rng.random() < 0.2:
        trial["dense_bias"] = {"seed": rng.randrange(10**6), "spread": rng.choice([1, 100])}
    if rng.random() < 0.6:  # on the best tokens, where edits and masks matter
        best = arithmetic.ranking(arithmetic.floats(trial["logits"], n_vocab))[:4]
        trial["banned"] = [token for token in best if token > 0 and rng.random() < 0.2]
        trial["edits"] = [
            [token, 0 if dense else rng.choice([0, 0.3, -1.7, 6]), *rng.choice([(0, 0), (0, 1), (1, 1), (3, 1)])]
            for token in sorted(best)
        ]
    seed = rng.choice([0, 5, 2**53, 2**53 + 1, 2**63, rng.getrandbits(64), rng.getrandbits(64)])
    trial |= {"seed": str(seed), "choice": rng.randrange(128), "position": rng.randrange(40000)}
    return trial | {"processed": rng.random() < 0.7, "n_top": 2}


def test_stored_vectors_follow_from_the_documented_arithmetic():
    vectors = json.loads((ROOT / "tests/kernels/sampler/vectors.json").read_text())
    assert len(vectors) >= 164
    for vector in vectors:
        assert arithmetic.outcome(vector) == vector["expected"], vector


def test_the_kernel_follows_the_documented_arithmetic(probe):
    rng = random.Random(2)
    trials = [random_trial(rng, n_vocab) for n_vocab in [3, 12, 40, 700, 3001] * 200]
    for trial, got in zip(trials, probe(trials), strict=True):
        assert got == arithmetic.outcome(trial), trial
