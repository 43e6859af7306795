"""Adapters by their hub ids."""

import pytest
from support.adapters import WEIGHTS, llama_factors, write_adapter
from support.hub_user import REPO, User
from support.mock_hub import MockHub
from support.server import Server

pytestmark = pytest.mark.sanitize

ADAPTER = "some-org/tiny-lora"


def test_an_adapter_brings_its_base_and_is_then_served_offline(tmp_path):
    with MockHub() as hub:
        user = User(hub, tmp_path / "home")
        folder = write_adapter(tmp_path / "adapter", REPO, tensors=llama_factors(user.source, 4, 0))
        hub.publish(ADAPTER, folder)
        with Server(user.source, "--lora-modules", f"local={folder}") as server:
            expected = server.complete(model="local", prompt="Hello", max_tokens=1)["system_fingerprint"]
        assert user.serve(model=ADAPTER).fingerprint == expected != user.serve().fingerprint
        assert len(hub.downloads(WEIGHTS)) == 1

        with Server(REPO, "--lora-modules", f"named={ADAPTER}", env=user.env | {"HF_HUB_OFFLINE": "1"}) as server:
            assert server.complete(model="named", prompt="Hello", max_tokens=1)["system_fingerprint"] == expected
