"""Which families a test takes. Every family has its float32 parity and its equal bits checked in CI. Other tests take a
sample there, and the rest under --full."""

import pytest
from support.checkpoints import FAMILIES

# Between them they have every op.
SAMPLE = ["gpt2", "llama", "qwen3", "gemma4_text", "gpt_oss", "deepseek_v3", "qwen3_5_moe_text", "nemotron_h"]
QUICK = ["qwen3", "gemma4_text", "qwen3_5_moe_text"]


def families(*more, in_ci=SAMPLE, sanitized=()):
    """Each family as a case, with `more` as its further arguments."""

    def marks(family):
        cost = [] if family in QUICK else [pytest.mark.slow]
        return (cost if family in in_ci else [pytest.mark.full]) + [pytest.mark.sanitize] * (family in sanitized)

    return [pytest.param(family, *more, marks=marks(family)) for family in FAMILIES]
