"""Named tokens' logprobs, sampling masks and routed experts, against transformers."""

import random

import numpy as np
import pytest
from support.api import error_of
from support.chat import CHAT, HELLO
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.mixed_requests import GROWING, bits, feature_mix, server_for_mix, together, tokens
from support.reference import TOLERANCE
from support.server import Server, refusal
from support.trainers import (
    GENERATE,
    array_of,
    drawn_logprobs,
    generate,
    reference_experts,
    reference_logprobs,
)

pytestmark = pytest.mark.sanitize

PROMPT = tokens(random.Random(1), 70)
NAMED = [7, 250, 0, N_TOKENS - 1]


@pytest.fixture(scope="module")
def model():
    return tiny_checkpoint("qwen3_moe")


@pytest.fixture(scope="module")
def server(model):
    """Its steps are short, so a prompt takes several."""
    with server_for_mix(model, "--dtype", "float32", "--threads", 1, "--max-num-batched-tokens", 24) as running:
        yield running


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def predictions(model, choice):
    """For each output token."""
    return reference_logprobs(model, PROMPT + choice["token_ids"])[len(PROMPT) - 1 : -1]


def filtered(logprobs, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, allowed_token_ids=None):
    """The processed logprobs, by transformers' own filters."""
    import torch
    import transformers

    scores = torch.tensor(logprobs) / temperature
    if allowed_token_ids:
        scores[:, sorted(set(range(scores.shape[1])) - set(allowed_token_ids))] = -torch.inf
    scores = transformers.TopKLogitsWarper(top_k or scores.shape[1])(None, scores)
    scores = transformers.TopPLogitsWarper(top_p)(None, scores) if top_p < 1 else scores
    return transformers.MinPLogitsWarper(min_p)(None, scores).log_softmax(-1).numpy()


FILTERS = [
    {"top_k": 5, "temperature": 0.7},
    {"top_p": 0.8},
    {"min_p": 0.1, "temperature": 1.3},
    {"top_k": 20, "top_p": 0.9, "min_p": 0.02},
    {"allowed_token_ids": [7, 31, 32, 255, 256]},
    {"temperature": 3.0},
]


@pytest.mark.parametrize("settings", FILTERS, ids=str)
def test_the_mask_and_processed_logprobs_are_those_of_transformers(server, model, settings):
    fields = {"return_sampling_mask": True, "logprobs_mode": "processed", "logprob_token_ids": list(range(0, 256, 2))}
    (choice,) = generate(server, PROMPT, max_tokens=12, seed=3, **fields, **settings)["choices"]
    expected = filtered(predictions(model, choice), **settings)
    assert choice["sampling_mask"] == [np.flatnonzero(np.isfinite(row)).tolist() for row in expected]
    for row, token, entry in zip(expected, choice["token_ids"], choice["logprobs"]["content"], strict=True):
        got = {top["token_id"]: top["logprob"] for top in entry["top_logprobs"]}
        assert list(got) == list(dict.fromkeys([token, *fields["logprob_token_ids"]]))
        assert list(got.values()) == pytest.approx(np.maximum(row[list(got)], -9999), abs=TOLERANCE)


def test_the_mask_leaves_out_tokens_that_have_no_chance(server):
    for settings in ({"temperature": 0}, {"logit_bias": {"9": 100}}, {"logit_bias": {"9": 100}, "top_k": 4}):
        (choice,) = generate(server, PROMPT, max_tokens=5, return_sampling_mask=True, **settings)["choices"]
        assert choice["sampling_mask"] == [[token] for token in choice["token_ids"]]


def test_named_tokens_on_completions_and_chat(server, model):
    fields = {"max_tokens": 6, "seed": 1, "ignore_eos": True, "top_k": 2, "logprob_token_ids": NAMED + NAMED[:1]}
    fields |= {"return_tokens_as_token_ids": True, "return_token_ids": True}
    (choice,) = server.complete(prompt=PROMPT, logprobs=1, **fields)["choices"]
    listed = zip(predictions(model, choice), choice["token_ids"], choice["logprobs"]["top_logprobs"], strict=True)
    for row, token, top in listed:
        assert top == pytest.approx({f"token_id:{each}": row[each] for each in [*NAMED, token]}, abs=TOLERANCE)

    (choice,) = server.call(CHAT, {"messages": HELLO, **fields})["choices"]
    expected = reference_logprobs(model, choice["prompt_token_ids"])[-1, NAMED]
    first = choice["logprobs"]["content"][0]["top_logprobs"]
    assert [top["token"] for top in first] == [f"token_id:{token}" for token in NAMED]
    assert [top["logprob"] for top in first] == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize("start", [0, 15, 16, 37, 68])
def test_named_tokens_in_a_prompt(server, model, start):
    generator = random.Random(start)
    rows = [[*tokens(generator, generator.randrange(4)), -1, 5] for _ in PROMPT[start + 1 :]]
    width, expected = max(map(len, rows)), reference_logprobs(model, PROMPT)[start:-1]
    padded = np.array([row + [-1] * (width - len(row)) for row in rows])
    wanted = np.where(padded < 0, -np.inf, np.take_along_axis(expected, padded, 1))
    fields = {"max_tokens": 1, "n": 2, "cache_salt": f"named {start}", "prompt_logprobs": 2}
    cold = generate(server, PROMPT, prompt_logprob_token_ids=rows, prompt_logprob_start=start, **fields)
    whole = generate(server, PROMPT, **fields)
    warm = generate(server, PROMPT, prompt_logprob_token_ids=rows, prompt_logprob_start=start, **fields)
    got = array_of(cold["prompt_token_id_logprobs"])
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, wanted, atol=TOLERANCE)
    assert warm["prompt_token_id_logprobs"] == cold["prompt_token_id_logprobs"]
    assert cached(warm) > start - 16
    assert cold["prompt_logprobs"] == [None] * (start + 1) + whole["prompt_logprobs"][start + 1 :]
    own = [entry[str(token)]["logprob"] for entry, token in zip(whole["prompt_logprobs"][1:], PROMPT[1:], strict=True)]
    assert own == pytest.approx(reference_logprobs(model, PROMPT)[range(69), PROMPT[1:]], abs=TOLERANCE)


def test_an_unscored_head_comes_from_a_cache_that_has_no_scores(server):
    fields = {"prompt": PROMPT, "max_tokens": 0, "cache_salt": "head"}
    server.complete(**fields)
    tail, none, whole = (
        server.complete(**fields, echo=True, logprobs=1, prompt_logprob_start=start) for start in (50, 1000, 0)
    )
    assert (cached(tail), cached(none), cached(whole)) == (48, 64, 0)
    scores = [reply["choices"][0]["logprobs"]["token_logprobs"] for reply in (tail, none, whole)]
    assert scores[:2] == [[None] * 51 + scores[2][51:], [None] * 70]


def check_experts(server, model):
    fields = {"max_tokens": 9, "seed": 2, "n": 2, "cache_salt": "experts"}
    plain = generate(server, PROMPT, logprobs=0, **fields)
    cold, warm = (generate(server, PROMPT, logprobs=0, return_routed_experts=True, **fields) for _ in range(2))
    assert cached(cold) == 0 and cached(warm) >= 48
    assert cold["choices"] == warm["choices"]
    for choice, without in zip(cold["choices"], plain["choices"], strict=True):
        assert drawn_logprobs(choice) == drawn_logprobs(without)
        got = array_of(choice["routed_experts"])
        assert got.dtype == np.uint8
        np.testing.assert_array_equal(got, reference_experts(model, (PROMPT + choice["token_ids"])[:-1]))


def test_experts_are_those_of_transformers(server, model):
    check_experts(server, model)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_next", "nemotron_h"])
def test_the_same_with_windows_and_states(family):
    model = tiny_checkpoint(family)
    with Server(model, "--dtype", "float32", "--threads", 1) as server:
        check_experts(server, model)


@pytest.mark.slow
def test_more_than_256_experts_take_two_bytes():
    model = tiny_checkpoint(
        "qwen3_moe", num_experts=300, moe_intermediate_size=8, num_hidden_layers=1, mlp_only_layers=[]
    )
    flags = ["--dtype", "float32", "--threads", 1, "--enable-return-routed-experts", "--return-sampling-mask"]
    with Server(model, *flags) as server:
        (choice,) = generate(server, PROMPT, max_tokens=1, top_k=3)["choices"]
        assert len(choice["sampling_mask"][0]) == 3
        assert "routed_experts" not in generate(server, PROMPT, max_tokens=1, return_routed_experts=False)["choices"][0]
        config = server.call("/server_info")["vllm_config"]["model_config"]
        assert config["return_sampling_mask"] and config["enable_return_routed_experts"]
    got = array_of(choice["routed_experts"])
    assert got.dtype == np.uint16 and got.max() > 255
    np.testing.assert_array_equal(got, reference_experts(model, PROMPT))


def test_experts_from_a_later_start_in_streams_and_of_drafts(server, model):
    prompt = PROMPT[:40] + [65] * 9
    fields = {"max_tokens": 20, "logit_bias": {"65": 100}, "return_routed_experts": True}
    expected = reference_experts(model, prompt + [65] * 19)
    n_accepted = server.metric("spec_decode_num_accepted_tokens_total")
    for start in (0, 33, 48, 49, 99):
        chunks = server.stream(prompt=prompt, routed_experts_prompt_start=start, **fields)
        got = np.concatenate([array_of(chunk["choices"][0]["routed_experts"]) for chunk in chunks])
        np.testing.assert_array_equal(got, expected[min(start, len(prompt)) :])
    assert server.metric("spec_decode_num_accepted_tokens_total") > n_accepted
    (choice,) = generate(server, prompt, max_tokens=0, return_routed_experts=True)["choices"]
    np.testing.assert_array_equal(array_of(choice["routed_experts"]), expected[: len(prompt) - 1])


@pytest.mark.threaded
def test_no_report_depends_on_the_load_or_changes_a_draw(server, model):
    generator = random.Random(5)
    plain = feature_mix(generator, 20)
    bodies = [
        body
        | {"return_sampling_mask": True, "return_routed_experts": True}
        | ({} if body.get("echo") else {"logprob_token_ids": NAMED})
        | ({"prompt_logprob_start": generator.randrange(40)} if "prompt_logprobs" in body else {})
        for body in plain
    ]
    alone = [bits(server.complete(**body)) for body in bodies]
    with server_for_mix(model, "--dtype", "float32", "--threads", 2, "--kv-cache-tokens", 208) as tight:
        *crowded, _ = together(tight, [*bodies, *plain, GROWING])
        assert tight.metric("num_preemptions_total") > 0
    assert crowded[:20] == alone
    for (*_, choices), (*_, without) in zip(alone, crowded[20:], strict=True):
        for choice, other in zip(choices, without, strict=True):
            assert choice["logprobs"]["token_logprobs"] == other["logprobs"]["token_logprobs"]
            assert all(token in kept for token, kept in zip(choice["token_ids"], choice["sampling_mask"], strict=True))


def test_reports_are_charged(model):
    body = {"token_ids": [1], "n": 128, "max_tokens": 200, "min_tokens": 0, "stop_token_ids": list(range(N_TOKENS))}
    with Server(model, "--max-request-memory", 20, "--threads", 1) as server:
        server.call(GENERATE, body | {"return_sampling_mask": True, "top_k": 2})
        error = error_of(server.send(GENERATE, body | {"return_sampling_mask": True}), 400)
    assert "--max-request-memory" in error["message"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"logprob_token_ids": [N_TOKENS + 999]}, "logprob_token_ids"),
        ({"logprob_token_ids": [1] * 129}, "logprob_token_ids"),
        ({"logprob_token_ids": 5}, "logprob_token_ids"),
        ({"prompt_logprob_start": 1}, "prompt_logprob_start"),
        *(
            ({"prompt_logprob_token_ids": rows}, "prompt_logprob_token_ids")
            for rows in (
                [[1]],
                [[1]] * 3,
                [[], []],
                [[1], [-2]],
                [[1], [N_TOKENS + 999]],
                [1, 2],
                [],
                "a",
                [[1] * 129, []],
            )
        ),
    ],
    ids=lambda value: str(value)[:50],
)
def test_bad_fields(server, fields, param):
    assert error_of(server.send(GENERATE, {"token_ids": [1, 2, 3], "sampling_params": fields}), 400)["param"] == param


def test_a_dense_model_has_no_experts_to_report(tiny):
    error = error_of(tiny.send("/v1/completions", {"prompt": "a", "return_routed_experts": True}), 400)
    assert "needs a model with experts" in error["message"]
    assert "needs a model with experts" in refusal(tiny_checkpoint("llama"), "--enable-return-routed-experts")
