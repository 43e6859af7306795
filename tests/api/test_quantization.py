"""What a user sees of --quantization. test_reproducible.py holds it to its bits."""

import numpy as np
import pytest
from support.server import Server, refusal

TEXT = "The river rose through the night, and by morning the lower fields were under water. Nobody was hurt."


@pytest.mark.slow
def test_int8_and_int4_are_close_to_float32_and_say_that_they_differ():
    fingerprints, logprobs = set(), []
    for kind in ("none", "int8", "int4"):
        flags = ("--device", "cpu", "--dtype", "float32", "--quantization", kind, "--kv-cache-tokens", 256)
        with Server("HuggingFaceTB/SmolLM2-135M-Instruct", *flags) as server:
            reply = server.complete(prompt=TEXT, max_tokens=0, echo=True, logprobs=0)
            assert (f"{kind} weights" in server.log) == (kind != "none")
        fingerprints.add(reply["system_fingerprint"])
        logprobs.append(np.array(reply["choices"][0]["logprobs"]["token_logprobs"][1:]))
    assert len(fingerprints) == 3
    assert 0 < np.abs(logprobs[0] - logprobs[1]).mean() < 0.15
    assert 0.15 < np.abs(logprobs[0] - logprobs[2]).mean() < 0.8


def test_other_methods_are_refused():
    message = refusal("any", "--quantization", "bitsandbytes")
    methods = "none|int8|int4|awq|awq_marlin|gptq|gptq_marlin|compressed-tensors|fp8|mxfp4|gguf"
    assert f'--quantization must be one of {methods}, not "bitsandbytes"' in message
