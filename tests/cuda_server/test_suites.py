"""Runs the API, parity and reproducibility suites against the CUDA back end, on the CPU."""

import os
import subprocess
import sys

import pytest
from support.family_cases import SAMPLE
from support.server import ROOT

REPRODUCIBLE = "tests/api/test_reproducible.py"
PARITY = "tests/model/test_tiny_parity.py"
# The emulated card is too slow and too small for real models and vocabularies. The rest do not concern it.
NOT_FOR_CUDA = (
    "not (real_model or test_chat_templates or test_chat_dialects or plain_c)"
    " and not (test_memory or test_limits or test_access or test_tls)"
)


def run_suite(build, *selection):
    flags = "--device cuda --max-num-batched-tokens 512"
    env = {**os.environ, "TOMBOLA_TEST_BUILD": str(build), "TOMBOLA_TEST_FLAGS": flags}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *selection]
    run = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_selection(emulated):
    """test_stored_bits.py has every family's float32 logits."""
    run_suite(
        emulated,
        "--full",  # or a case that is named here might be skipped
        *(f"{PARITY}::test_bfloat16_is_no_worse_than_in_transformers[{family}]" for family in SAMPLE),
        f"{PARITY}::test_greedy_tokens_match_with_and_without_guidance[qwen3]",
        *(
            f"{REPRODUCIBLE}::test_scoring_a_reply_gives_the_logprobs_that_drew_it[{family}-bfloat16]"
            for family in SAMPLE
        ),
        f"{REPRODUCIBLE}::test_nothing_else_changes_a_bit[llama-bfloat16]",
        "tests/model/test_families.py::test_a_reload_may_change_settings_that_no_back_end_compiles",
        "tests/api/test_fields.py",
        "tests/model/test_quantized_formats.py::test_the_experts_of_gpt_oss_in_mxfp4",
    )


@pytest.mark.full
@pytest.mark.parametrize("suite", ["tests/api", PARITY, "tests/model/test_quantized_formats.py"])
def test_a_whole_suite(emulated, suite):
    run_suite(emulated, suite, "--full", "-k", NOT_FOR_CUDA)
