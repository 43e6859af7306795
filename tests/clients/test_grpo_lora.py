import os
import re
import subprocess
import sys

import pytest
from support.checkpoints import tiny_checkpoint
from support.server import ROOT, TIMEOUT, Server


def check_training(model, folder, n_runs, *arguments):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "no_proxy": "127.0.0.1"}
    with Server(model, "--dtype", "float32", "--lora-dir", folder) as server:
        command = [sys.executable, ROOT / "api/grpo_lora.py", model, folder, "--url", server.url, *arguments]
        outputs = [subprocess.check_output(command, text=True, timeout=TIMEOUT, env=environment) for _ in range(n_runs)]
        server.complete(model="digits", prompt="The answer is", max_tokens=1)
    print(outputs[0])
    assert outputs == outputs[:1] * n_runs
    steps = re.findall(r"reward (\S+), largest logprob gap (\S+), rollouts \w{12}", outputs[0])
    assert float(steps[-1][0]) > float(steps[0][0]) + 0.3
    # The gap stays small only if every step's adapter really reached the server.
    assert max(float(gap) for _, gap in steps) < 2e-3


@pytest.mark.slow
def test_the_reward_rises_and_the_logprobs_match(tmp_path):
    check_training(tiny_checkpoint("llama"), tmp_path, 1, "--steps", "13", "--learning-rate", "0.01")


@pytest.mark.full
def test_two_runs_on_a_real_model_draw_the_same_rollouts(tmp_path):
    check_training("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path, 2)
