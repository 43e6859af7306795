"""Parity and reproducibility on the first layers of real shapes. Only scripts/gpu-check runs this file."""

import os

import numpy as np
import pytest
import torch
from api.test_reproducible import check_echo, check_every_condition
from gpu.plan import PLANS, TESTED_LAYERS, TESTED_MODELS
from support import reference
from support.checkpoints import N_TOKENS
from support.server import Server

PLAN = PLANS[os.environ["TOMBOLA_GPU_PLAN"]]


def scores(folder, tokens, dtype):
    """Like reference.scores, but on the GPU, where models of this size take seconds."""
    model, ids = reference.load(folder, dtype).to(PLAN.torch_device), torch.tensor(tokens, device=PLAN.torch_device)
    with torch.no_grad():
        losses = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1].float(), ids[1:], reduction="none")
    return -losses.double().cpu().numpy()


@pytest.mark.parametrize("name", TESTED_MODELS)
def test_parity(name):
    folder = PLAN.checkpoint(name, TESTED_LAYERS)
    prompt = np.random.default_rng(1).integers(N_TOKENS, size=PLAN.n_scored_tokens).tolist()
    exact, theirs = (scores(folder, prompt, dtype) for dtype in ("float32", "bfloat16"))
    with Server(folder, "--dtype", "float32") as server:
        assert np.abs(reference.served_scores(server, prompt) - exact).max() < reference.TOLERANCE
    with Server(folder, "--dtype", "bfloat16") as server:
        assert np.abs(reference.served_scores(server, prompt) - exact).mean() <= np.abs(theirs - exact).mean()


@pytest.mark.parametrize("name", TESTED_MODELS)
def test_reproducibility(name):
    folder = PLAN.checkpoint(name, TESTED_LAYERS)
    for dtype in ("bfloat16", "float32"):
        check_every_condition(folder, dtype, 8)
        check_echo(folder, dtype)
