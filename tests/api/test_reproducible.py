"""A seeded request gives the same tokens and logprob bits whatever else the server is doing.

Logprobs are printed with enough digits to read back the same float, so equal JSON means equal bits."""

import itertools
import random
from pathlib import Path

import pytest
from support.api import joined_choices
from support.checkpoints import FAMILIES, tiny_checkpoint
from support.family_cases import QUICK, families
from support.mixed_requests import FEATURES, GROWING, bits, feature_mix, request_with, server_for_mix, together, tokens
from support.server import Server

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def check_every_condition(model, dtype, n_alone):
    bodies = [*feature_mix(random.Random(1), 31), GROWING]
    with server_for_mix(
        model, "--dtype", dtype, "--no-enable-prefix-caching", "--no-speculation", "--threads", 1
    ) as server:
        alone = [bits(server.complete(**body)) for body in bodies[:n_alone]]
        assert server.metric("num_preemptions_total") == 0

    with server_for_mix(model, "--dtype", dtype, "--threads", 2) as server:
        crowded = together(server, bodies)
        assert crowded[:n_alone] == alone, "among others, on two threads and after a restart"
        replies = [server.complete(**body) for body in bodies[:n_alone]]
        assert [bits(reply) for reply in replies] == alone, "cached"
        assert any(reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 0 for reply in replies)

    with server_for_mix(model, "--dtype", dtype, "--max-num-batched-tokens", 13, "--kv-cache-tokens", 208) as server:
        assert together(server, bodies) == crowded, "chunked and preempted"
        assert server.metric("num_preemptions_total") > 0


@pytest.mark.threaded
@pytest.mark.parametrize(
    "family, dtype",
    [
        *families("bfloat16", in_ci=FAMILIES, sanitized=["qwen3"]),
        *families("float32", in_ci=QUICK),
    ],
)
def test_nothing_else_changes_a_bit(family, dtype):
    check_every_condition(tiny_checkpoint(family), dtype, 32)


@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float32", marks=pytest.mark.full)])
def test_nothing_else_changes_a_bit_of_a_real_model(dtype):
    check_every_condition(SMOLLM2, dtype, 4)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in (1, 2, 3))])
def test_every_pair_of_features_keeps_its_solo_bits(seed):
    """Each pair meets within one request, and all of them meet in a batch whose pool is too small."""
    generator = random.Random(seed)
    stem = tokens(generator, 56)
    bodies = [request_with(generator, stem, pair) for pair in itertools.combinations(FEATURES, 2)]
    bodies.append(GROWING | {"n": 6})
    generator.shuffle(bodies)
    with server_for_mix(tiny_checkpoint("qwen2"), "--no-enable-prefix-caching") as server:
        alone = [server.complete(**body)["choices"] for body in bodies]
    with server_for_mix(tiny_checkpoint("qwen2"), "--kv-cache-tokens", 320) as server:
        assert together(server, bodies, lambda body: server.complete(**body)["choices"]) == alone
        assert together(server, bodies, lambda body: joined_choices(server.stream(**body))) == alone
        assert server.metric("num_preemptions_total") > 0


def check_echo(model, dtype):
    prompt = tokens(random.Random(2), 21)
    with Server(model, "--dtype", dtype) as server:
        settings = {"logprobs": 3, "return_token_ids": True, "return_tokens_as_token_ids": True}
        reply = server.complete(prompt=prompt, max_tokens=40, seed=3, top_p=0.9, ignore_eos=True, **settings)
        drawn = reply["choices"][0]
        for _ in ("cold", "cached"):
            scored = server.complete(prompt=prompt + drawn["token_ids"], max_tokens=0, echo=True, **settings)
            for field in ("tokens", "token_logprobs", "top_logprobs"):
                assert scored["choices"][0]["logprobs"][field][len(prompt) :] == drawn["logprobs"][field]


@pytest.mark.parametrize("family, dtype", [*families("bfloat16"), *families("float32", in_ci=QUICK)])
def test_scoring_a_reply_gives_the_logprobs_that_drew_it(family, dtype):
    check_echo(tiny_checkpoint(family), dtype)


def test_scoring_the_reply_of_a_real_model_gives_the_logprobs_that_drew_it():
    check_echo(SMOLLM2, "bfloat16")


def check_instruction_sets(model, instruction_set, cpu_flag, bodies):
    if cpu_flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this CPU cannot run {instruction_set}")
    replies = []
    for name in ("c", instruction_set):
        with server_for_mix(model, "--dtype", "float32", "--device", "cpu", "--instruction-set", name) as server:
            assert f"({name}," in server.log
            replies.append(together(server, bodies))
    assert replies[0] == replies[1]


INSTRUCTION_SETS = [("avx2", "avx2"), ("avx512", "avx512vl")]


@pytest.mark.parametrize(("instruction_set", "cpu_flag"), INSTRUCTION_SETS)
@pytest.mark.parametrize("family", families())
def test_float32_has_the_bits_of_plain_c(family, instruction_set, cpu_flag):
    check_instruction_sets(tiny_checkpoint(family), instruction_set, cpu_flag, feature_mix(random.Random(4), 16))


@pytest.mark.full
@pytest.mark.parametrize(("instruction_set", "cpu_flag"), INSTRUCTION_SETS)
def test_a_real_model_in_float32_has_the_bits_of_plain_c(instruction_set, cpu_flag):
    check_instruction_sets(SMOLLM2, instruction_set, cpu_flag, feature_mix(random.Random(4), 2))


@pytest.fixture
def int8(monkeypatch):
    """Every server that the test starts is quantized."""
    monkeypatch.setattr("support.server.COMMON_FLAGS", ["--device", "cpu", "--quantization", "int8"])
    with Server(tiny_checkpoint("llama")) as server:
        assert "int8 weights" in server.log


@pytest.mark.parametrize("family", families(in_ci=[*QUICK, "deepseek_v3"], sanitized=["qwen3"]))
def test_nothing_else_changes_a_bit_in_int8(family, int8):
    check_every_condition(tiny_checkpoint(family), "bfloat16", 8)
    check_echo(tiny_checkpoint(family), "float32")


@pytest.mark.parametrize("family", [pytest.param("gemma4_text", marks=pytest.mark.sanitize), "deepseek_v3"])
def test_nothing_else_changes_a_bit_with_an_int8_cache(family, monkeypatch):
    monkeypatch.setattr("support.server.COMMON_FLAGS", ["--device", "cpu", "--kv-cache-dtype", "int8"])
    check_every_condition(tiny_checkpoint(family), "bfloat16", 8)
    check_echo(tiny_checkpoint(family), "float32")


@pytest.mark.full
def test_nothing_else_changes_a_bit_of_a_real_model_in_int8(int8):
    check_every_condition(SMOLLM2, "bfloat16", 4)


@pytest.mark.parametrize(("instruction_set", "cpu_flag"), [*INSTRUCTION_SETS, ("avx512vnni", "avx512_vnni")])
def test_int8_has_the_bits_of_plain_c(instruction_set, cpu_flag, int8):
    check_instruction_sets(tiny_checkpoint("llama"), instruction_set, cpu_flag, feature_mix(random.Random(4), 16))
