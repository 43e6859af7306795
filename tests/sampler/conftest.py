import json
import subprocess

import pytest
from support.server import BUILD, TIMEOUT


@pytest.fixture
def probe():
    """Runs trials through the CPU sampler. tests/kernels/sampler/trial_json.h gives their form."""

    def run(trials):
        program = BUILD / "tests/kernels/sampler/sampler_probe"
        done = subprocess.run([program], input=json.dumps(trials), capture_output=True, text=True, timeout=TIMEOUT)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
