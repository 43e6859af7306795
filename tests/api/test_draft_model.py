"""A draft model changes nothing but the number of steps. When guessing pays is the business of tests/sim/test_costs.c:
here it is mostly told to guess whatever that costs, so that no test depends on a time."""

import json
import random
import re

import pytest
from support.adapters import write_adapter
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.gguf_files import tiny_gguf
from support.hub_user import REPO, User
from support.mixed_requests import FEATURES, bits, feature_mix, server_for_mix, together, tokens
from support.mock_hub import MockHub
from support.model_files import copy_of, edit_json, edit_tensors
from support.server import Server, refusal

FLAG = "--speculative-config"
COUNTS = "drafts", "draft_tokens", "accepted_tokens", "computed_tokens"


def drafting(model, **keys):
    return FLAG, json.dumps({"model": str(model), "enable_adaptive_verification": False, **keys})


def counts(server):
    server.wait_until_idle()
    return dict(zip(COUNTS, server.metrics(*(f"spec_decode_num_{name}_total" for name in COUNTS)), strict=True))


def counted(server, send):
    """What `send` returns, and how far it moved each count."""
    before = counts(server)
    result = send()
    return result, {name: count - before[name] for name, count in counts(server).items()}


def body(**fields):
    """So hot that nothing repeats, and any guess is the draft model's."""
    fixed = {"prompt": [*b"Hello"], "max_tokens": 41, "ignore_eos": True, "seed": 1, "logprobs": 1}
    return {**fixed, "temperature": 3, **fields}


def check_it_guesses(plain, guessing, **fields):
    reply, moved = counted(guessing, lambda: guessing.complete(**body(**fields)))
    assert bits(reply) == bits(plain.complete(**body(**fields)))
    assert moved["accepted_tokens"] > 0 and moved["computed_tokens"] > 0
    return moved


@pytest.fixture(scope="module")
def plain():
    with server_for_mix(tiny_checkpoint("llama"), "--no-speculation") as server:
        yield server


@pytest.fixture(scope="module")
def twin():
    """Drafts for itself."""
    model = tiny_checkpoint("llama")
    with server_for_mix(model, *drafting(model, num_speculative_tokens=3, method="draft_model")) as server:
        yield server


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"top_k": 30, "top_p": 0.9, "min_p": 0.01, "logprobs_mode": "processed"},
        {"temperature": 0, "frequency_penalty": 2, "repetition_penalty": 3},
        {"logit_bias": {7: 4}, "allowed_token_ids": [*range(90)], "presence_penalty": 1},
    ],
    ids=["plain", "filters", "penalties", "biases"],
)
def test_a_guess_has_the_noise_and_the_parameters_of_the_draw(plain, twin, fields):
    """So a model's own guesses all hit: after the first token, ten steps give four each."""
    moved = check_it_guesses(plain, twin, **fields)
    assert (moved["drafts"], moved["draft_tokens"], moved["accepted_tokens"]) == (10, 30, 30)


def test_hits_are_counted_by_their_place(plain, twin):
    check_it_guesses(plain, twin)
    pattern = r'^tombola:spec_decode_num_accepted_tokens_per_pos_total{position="(\d)".*} (\d+)$'
    total = counts(twin)["accepted_tokens"]
    by_place = {int(place): int(n) for place, n in re.findall(pattern, twin.send("/metrics")[2].decode(), re.MULTILINE)}
    assert sum(by_place.values()) == total and by_place[0] >= by_place[1] >= by_place[2] >= 10


@pytest.mark.sanitize
@pytest.mark.threaded
def test_guesses_under_a_constraint_are_cut_at_the_first_that_it_forbids(plain, twin):
    check_it_guesses(plain, twin, structured_outputs={"regex": "[ -~]{40}"}, allowed_token_ids=[*range(16, 127)])


@pytest.mark.parametrize("feature", ["guidance", "plugin"])
def test_it_does_not_follow_a_choice_that_cannot_speculate(plain, twin, feature):
    fields = body(**FEATURES[feature](random.Random(0)))
    reply, moved = counted(twin, lambda: twin.complete(**fields))
    assert bits(reply) == bits(plain.complete(**fields)) and not any(moved.values())


def test_it_does_not_follow_a_full_batch(twin):
    _, moved = counted(twin, lambda: together(twin, [body(seed=seed, max_tokens=9) for seed in range(64)]))
    assert not any(moved.values())


@pytest.mark.parametrize(
    ("target", "draft"),
    [
        pytest.param("qwen3_5_moe_text", "qwen3_5_moe_text", marks=[pytest.mark.sanitize, pytest.mark.threaded]),
        ("gemma3_text", "gemma3_text"),
        ("llama", "nemotron_h"),
    ],
)
def test_no_feature_and_no_kind_of_cache_changes_a_bit(target, draft):
    """The draft is rounded, so it both hits and misses. Pools are small, and steps short."""
    model = tiny_checkpoint(target)
    n_vocab = json.loads((model / "config.json").read_text())["vocab_size"]
    other = model if draft == target else tiny_checkpoint(draft, vocab_size=n_vocab)
    flags = ["--kv-cache-tokens", 224, "--max-num-seqs", 3, "--max-num-batched-tokens", 24]
    bodies = feature_mix(random.Random(1), len(FEATURES))
    with server_for_mix(model, "--no-speculation") as plain:
        expected = together(plain, bodies)
    with server_for_mix(model, *flags, *drafting(other, quantization="int4")) as guessing:
        assert together(guessing, bodies) == expected
        assert [bits(guessing.complete(**fields)) for fields in bodies] == expected
        total = counts(guessing)
    assert 0 < total["accepted_tokens"] < total["draft_tokens"] and total["computed_tokens"] > 0


def test_it_guesses_through_preemption(plain):
    model, generator = tiny_checkpoint("llama"), random.Random(2)
    bodies = [body(prompt=tokens(generator, 9), max_tokens=90) for _ in range(3)]
    with server_for_mix(model, "--kv-cache-tokens", 160, *drafting(model)) as guessing:
        assert together(guessing, bodies) == together(plain, bodies)
        assert counts(guessing)["accepted_tokens"] > 0 and guessing.metric("num_preemptions_total") > 0


def test_adapters_and_reloads_are_the_targets_alone(tmp_path):
    model, later = tiny_checkpoint("llama"), tiny_checkpoint("llama", seed=1)
    flags = ["--lora-modules", f"tuned={write_adapter(tmp_path / 'tuned', model)}"]
    with (
        server_for_mix(model, *flags, "--no-speculation") as plain,
        server_for_mix(model, *flags, *drafting(model)) as guessing,
    ):
        for change in (None, later, model):
            for server in (plain, guessing) * bool(change):
                server.call("/update_weights", {"weight_dir": str(change)})
            for fields in (body(), body(model="tuned")):
                reply, moved = counted(guessing, lambda fields=fields: guessing.complete(**fields))
                assert bits(reply) == bits(plain.complete(**fields)) and moved["draft_tokens"] > 0
                is_twin = change != later and "model" not in fields
                assert (moved["accepted_tokens"] == moved["draft_tokens"]) == is_twin


def test_by_default_it_weighs_the_cost(plain):
    model = tiny_checkpoint("llama")
    with server_for_mix(model, FLAG, json.dumps({"model": str(model), "num_speculative_tokens": 99})) as guessing:
        assert "guesses up to 7 tokens ahead, while that pays" in guessing.log
        check_it_guesses(plain, guessing)  # what has not been timed yet is taken to be cheap


def test_a_draft_with_a_short_context_stops_there(plain, tmp_path):
    model = tiny_checkpoint("llama")
    short = copy_of(model, tmp_path / "short", max_position_embeddings=20)
    with server_for_mix(model, *drafting(short)) as guessing:
        assert check_it_guesses(plain, guessing)["computed_tokens"] <= 20


def test_a_draft_whose_logits_overflow_fails_no_request(plain, tmp_path):
    def inflate(tensors):
        tensors["model.norm.weight"][:] = 3e38
        return tensors

    model = tiny_checkpoint("llama")
    with server_for_mix(model, *drafting(edit_tensors(copy_of(model, tmp_path / "draft"), inflate))) as guessing:
        reply, moved = counted(guessing, lambda: guessing.complete(**body()))
    assert bits(reply) == bits(plain.complete(**body())) and moved["computed_tokens"] > moved["draft_tokens"] == 0


def test_a_draft_may_be_a_gguf_file_or_on_the_hub(tmp_path):
    gguf = tiny_gguf("Q8_0")[0]
    with Server(gguf, "--no-speculation") as plain, Server(gguf, *drafting(gguf)) as guessing:
        check_it_guesses(plain, guessing)
    with MockHub() as hub:
        user = User(hub, tmp_path / "home")
        with Server(user.source, *drafting(REPO, revision="main"), env=user.env) as guessing:
            _, moved = counted(guessing, lambda: guessing.complete(**body()))
        assert moved["accepted_tokens"] > 0 and hub.downloads("model.safetensors")


def test_its_cache_comes_out_of_the_same_memory():
    def sizes(*flags):
        with Server(model, "--max-cache-memory", 8, *flags) as server:
            return [int(size) for size in re.findall(r"(?:KV cache of|its cache holds) (\d+)", server.log)]

    model = tiny_checkpoint("llama")
    (alone,), (drafts, targets) = sizes(), sizes(*drafting(model))
    assert drafts + targets == alone and drafts == pytest.approx(alone / 8, abs=16)


def test_another_vocabulary_is_refused(tmp_path):
    model = tiny_checkpoint("llama")
    message = refusal(model, *drafting(tiny_checkpoint("qwen3")))
    assert f"has another vocabulary: {N_TOKENS + 6} tokens, where the model has {N_TOKENS}" in message

    swapped = copy_of(model, tmp_path / "swapped")
    bpe = json.loads((swapped / "tokenizer.json").read_text())["model"]
    edit_json(swapped / "tokenizer.json", model=bpe | {"vocab": bpe["vocab"] | {"x": ord("y"), "y": ord("x")}})
    assert f"has another vocabulary: token {ord('x')} is not the model's" in refusal(model, *drafting(swapped))


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{model: x}", "line 1"),
        ("[]", "must be a JSON object"),
        ('{"num_speculative_tokens": 3}', 'write {"model": MODEL}'),
        ('{"model": 3}', "model must be a name"),
        ('{"model": "./missing"}', "missing"),
        ('{"model": "x", "num_speculative_tokens": 0}', "must be a whole number above 0"),
        ('{"model": "x", "quantization": "fp8"}', "quantization must be none, int8 or int4"),
        ('{"model": "x", "enable_adaptive_verification": 1}', "must be true or false"),
        ('{"model": "x", "method": "eagle"}', "method must be draft_model or ngram"),
        ('{"model": "x", "draft_tensor_parallel_size": 2}', 'unknown key "draft_tensor_parallel_size"'),
    ],
)
def test_a_bad_config_is_refused(text, words):
    message = refusal(tiny_checkpoint("llama"), FLAG, text, env={"HF_HUB_OFFLINE": "1"})
    assert FLAG in message and words in message


def test_the_settings_of_vllms_lookup_are_passed_over():
    with Server(tiny_checkpoint("llama"), "-sc", '{"method": "ngram", "prompt_lookup_max": 4}') as server:
        assert f"{FLAG} has no effect" in server.log and "draft model" not in server.log


def test_it_does_not_go_with_no_speculation():
    model = tiny_checkpoint("llama")
    assert "does not go with --no-speculation" in refusal(model, *drafting(model), "--no-speculation")
