"""Parity and reproducibility on the first layers of real shapes. Only scripts/gpu-check runs this file."""

import os
from unittest import mock

import numpy as np
import pytest
import torch
from api.test_reproducible import check_echo, check_every_condition
from gpu.plan import LONG_MODEL, PLANS, SERVED_MODEL, SPARSE_MODEL, TESTED_LAYERS, TESTED_MODELS
from support import reference
from support import server as harness
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.family_cases import SAMPLE
from support.mixed_requests import bits, together
from support.server import Server
from support.trainers import every_report

PLAN = PLANS[os.environ["TOMBOLA_GPU_PLAN"]]


def scores(folder, tokens, dtype):
    """Like reference.scores, but on the GPU, where models of this size take seconds. In chunks, as all the scores of
    a long prompt's attention would not fit."""
    model, ids = reference.load(folder, dtype).to(PLAN.torch_device), torch.tensor(tokens, device=PLAN.torch_device)
    cache, losses = None, []
    with torch.no_grad():
        for inputs, targets in zip(ids[:-1].split(1024), ids[1:].split(1024), strict=True):
            output = model(inputs[None], past_key_values=cache, use_cache=True)  # older releases lack `cache`
            cache = output.past_key_values
            losses.append(torch.nn.functional.cross_entropy(output.logits[0].float(), targets, reduction="none"))
    return -torch.cat(losses).double().cpu().numpy()


def random_prompt(length):
    return np.random.default_rng(1).integers(N_TOKENS, size=length).tolist()


@pytest.mark.parametrize("name", TESTED_MODELS)
def test_startup(name):
    """The log has what the self-check found, and how cuBLAS was pinned."""
    for dtype in ("bfloat16", "float32"):
        with Server(PLAN.checkpoint(name, TESTED_LAYERS), "--dtype", dtype) as server:
            try:
                reply = server.complete(prompt=random_prompt(20), max_tokens=8, ignore_eos=True, seed=1)
            finally:
                print(server.log)
        assert reply["usage"]["completion_tokens"] == 8


@pytest.mark.parametrize("name", [SERVED_MODEL, SPARSE_MODEL])
def test_cpu_bits(name):
    def reply(device, *flags):
        with Server(PLAN.checkpoint(name, TESTED_LAYERS), "--dtype", "float32", "--device", device, *flags) as server:
            whole = server.complete(prompt=random_prompt(300), max_tokens=4, seed=1, echo=True, logprobs=1)
        return whole["system_fingerprint"], whole["choices"]

    for flags in [], ["--quantization", "int4"]:
        assert reply("cuda", *flags) == reply("cpu", *flags), flags


@pytest.mark.parametrize("family", SAMPLE)
def test_families(family):
    """Tiny models, which between them have every op."""
    model, rounded = tiny_checkpoint(family), ["--kv-cache-dtype", "int8", "--quantization", "int4"]

    def reply(device, *flags):
        with Server(model, "--dtype", "float32", "--device", device, *flags) as server:
            return every_report(server, has_experts=family in ("gpt_oss", "deepseek_v3", "qwen3_5_moe_text"))

    for flags in [], rounded:
        assert reply("cuda", *flags) == reply("cpu", *flags), flags
    with mock.patch.object(harness, "COMMON_FLAGS", harness.COMMON_FLAGS + rounded):
        check_echo(model, "bfloat16")


@pytest.mark.parametrize("name", TESTED_MODELS)
def test_parity(name):
    folder = PLAN.checkpoint(name, TESTED_LAYERS)
    prompt = random_prompt(PLAN.n_scored_tokens)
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


def check_long_bits(folder, prompt, flags):
    """Decoding splits a long context's keys among blocks and a prefill does not, so this is where they could differ."""
    settings = {"logprobs": 3, "return_token_ids": True, "return_tokens_as_token_ids": True}
    body = {"prompt": prompt, "max_tokens": 16, "seed": 1, "ignore_eos": True, **settings}
    others = [body | {"prompt": prompt[-length:]} for length in (1, 70, len(prompt) // 3)]
    with Server(folder, *flags) as server:
        alone = server.complete(**body)
        cached = server.complete(**body)
        assert cached["usage"]["prompt_tokens_details"]["cached_tokens"] > len(prompt) // 2
        assert bits(cached) == bits(alone), "cached"
        (drawn,) = alone["choices"]
        scored = server.complete(prompt=prompt + drawn["token_ids"], max_tokens=0, echo=True, **settings)
        assert scored["choices"][0]["logprobs"]["token_logprobs"][len(prompt) :] == drawn["logprobs"]["token_logprobs"]
    with Server(folder, *flags, "--enable-weight-reload", "--max-num-batched-tokens", len(prompt) // 23) as server:
        assert together(server, [body, *others])[0] == bits(alone), "in other chunks, among others"


@pytest.mark.parametrize("name", [LONG_MODEL])
def test_long_context(name):
    folder, prompt = PLAN.checkpoint(name, TESTED_LAYERS), random_prompt(PLAN.n_long_tokens)
    flags = ["--max-model-len", len(prompt) + 64, "--kv-cache-tokens", PLAN.n_long_cache_tokens]
    check_long_bits(folder, prompt, [*flags, "--dtype", "bfloat16"])

    exact, theirs = (scores(folder, prompt, dtype) for dtype in ("float32", "bfloat16"))
    torch.cuda.empty_cache()
    errors = {"transformers": np.abs(theirs - exact)}
    for dtype in ("bfloat16", "float32"):
        with Server(folder, *flags, "--dtype", dtype) as server:
            errors[dtype] = np.abs(reference.served_scores(server, prompt) - exact)
        print(f"{dtype}: mean error {errors[dtype].mean():.2g}, largest {errors[dtype].max():.2g}")
    # By quarters, so that the early tokens cannot hide the late ones.
    means = {kind: np.array([part.mean() for part in np.array_split(error, 4)]) for kind, error in errors.items()}
    assert (means["bfloat16"] <= means["transformers"]).all(), means
    assert errors["float32"].max() < reference.TOLERANCE
