import os
import re
import subprocess
import sys

import pytest
from support.checkpoints import tiny_checkpoint
from support.server import ROOT, TIMEOUT, Server


def check_training(model, *arguments):
    with Server(model, "--dtype", "float32", "--enable-weight-reload") as server:
        command = [sys.executable, ROOT / "api/policy_gradient.py", model, "--url", server.url, *arguments]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "no_proxy": "127.0.0.1"}
        run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, env=environment)
    assert run.returncode == 0, run.stderr
    print(run.stdout)
    steps = [tuple(map(float, pair)) for pair in re.findall(r"reward (\S+), largest logprob gap (\S+)", run.stdout)]
    assert steps[-1][0] > steps[0][0] + 0.3
    # The gap stays small only if every step's weights really reached the server.
    assert max(gap for _, gap in steps) < 2e-3


@pytest.mark.slow
def test_the_reward_rises_and_the_logprobs_match():
    check_training(tiny_checkpoint("llama"), "--steps", "25", "--learning-rate", "0.005")


@pytest.mark.full
def test_the_same_with_a_real_model():
    check_training("HuggingFaceTB/SmolLM2-135M-Instruct")
