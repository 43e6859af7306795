"""The program as a client of the mock hub."""

import os
import subprocess
import sys

from support.checkpoints import tiny_checkpoint
from support.mock_hub import contents, etag_of
from support.server import PROGRAM, TIMEOUT, Server, refusal

REPO, WEIGHTS = "some-org/tiny.model", "model.safetensors"
TOKEN = "hf_made_up_for_this_test"


class User:
    """Someone with an empty cache, and a hub that has REPO."""

    def __init__(self, hub, home, folder=None):
        self.hub, self.home = hub, home
        self.source = folder or tiny_checkpoint("llama")
        self.commit = hub.publish(REPO, self.source)
        self.env = hub.environment(home)
        self.cache = home / "hub" / "models--some-org--tiny.model"
        self.snapshot = self.cache / "snapshots" / self.commit

    @property
    def partial(self):
        return self.cache / "blobs" / f"{etag_of(WEIGHTS, (self.source / WEIGHTS).read_bytes())}.incomplete"

    def serve(self, *flags, model=REPO, **env):
        """Returns the server, stopped, with its `fingerprint`."""
        with Server(model, *flags, env=self.env | env) as server:
            server.fingerprint = server.complete(prompt="Hello", max_tokens=1)["system_fingerprint"]
        return server

    def refusal(self, *flags, model=REPO, **env):
        return refusal(model, *flags, env=self.env | env)

    def pull(self, *flags, **env):
        arguments, env = [PROGRAM, "pull", REPO, *flags], os.environ | self.env | env
        return subprocess.run(arguments, env=env, capture_output=True, text=True, timeout=TIMEOUT)

    def python(self, code, **env):
        run = subprocess.run([sys.executable, "-c", code], env=os.environ | self.env | env, capture_output=True)
        assert run.returncode == 0, run.stderr.decode()
        return run.stdout.decode()

    def assert_has_everything(self):
        assert contents(self.snapshot) == contents(self.source)
        assert not list(self.cache.glob("blobs/*.incomplete"))

    def assert_next_try_succeeds(self):
        assert not (self.snapshot / WEIGHTS).exists()
        self.hub.faults.clear()
        log = self.serve().log
        self.assert_has_everything()
        return log
