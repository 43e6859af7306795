"""What a user sees of --kv-cache-dtype int8. test_reproducible.py holds it to its bits."""

import re

import numpy as np
import pytest
from support import reference
from support.checkpoints import N_TOKENS, tiny_checkpoint
from support.server import Server, refusal

INT8 = ("--kv-cache-dtype", "int8")


@pytest.mark.parametrize("family", ["llama", "gemma4_text", "deepseek_v3"])
def test_scores_stay_close(family):
    prompt, scores = np.random.default_rng(1).integers(N_TOKENS, size=300).tolist(), []
    for flags in (), INT8:
        with Server(tiny_checkpoint(family), "--device", "cpu", *flags) as server:
            assert ("int8 cache" in server.log) == bool(flags)
            scores.append(reference.served_scores(server, prompt))
    assert 0 < np.median(np.abs(scores[0] - scores[1])) < 0.1


def test_the_same_memory_holds_nearly_twice_the_tokens():
    n_tokens = []
    for flags in (), INT8:
        with Server(
            tiny_checkpoint("mistral"), "--device", "cpu", "--dtype", "bfloat16", "--max-cache-memory", 16, *flags
        ) as server:
            n_tokens.append(int(re.search(r"KV cache of (\d+);", server.log)[1]))
    assert n_tokens[1] / n_tokens[0] == pytest.approx(2 * 64 / (64 + 4), rel=0.01)


def test_other_types_are_refused():
    assert '--kv-cache-dtype must be one of auto|int8, not "fp8"' in refusal("any", "--kv-cache-dtype", "fp8")
