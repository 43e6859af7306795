"""A hub that falters, and what is worth fetching from it. huggingface_hub's conduct is the reference."""

import json
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.checkpoints import tiny_checkpoint
from support.hub_user import REPO, TOKEN, WEIGHTS, User
from support.mock_hub import Fault, MockHub
from support.model_files import copy_of

pytestmark = pytest.mark.sanitize

INDEX, TEMPLATE = f"{WEIGHTS}.index.json", "chat_template.jinja"
AT_ONCE = {"Retry-After": 0}


@pytest.fixture
def hub():
    with MockHub() as hub:
        yield hub


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path / "home")


@pytest.fixture
def user_of(hub, tmp_path):
    """A user of the tiny model with these files added."""

    def make(files, **options):
        folder = copy_of(tiny_checkpoint("llama", **options), tmp_path / "model")
        for name, data in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(data)
        return User(hub, tmp_path / "home", folder)

    return make


def waits(run):
    return [int(seconds) for seconds in re.findall(r"trying again in (\d+) s", run.stderr)]


def test_a_bare_404_is_not_remembered(user_of):
    user = user_of({TEMPLATE: b"{{ messages }}"})
    user.hub.faults[TEMPLATE] = Fault(statuses=[404])
    user.serve()
    assert not (user.snapshot / TEMPLATE).exists()
    user.serve()
    user.assert_has_everything()


def test_pull_mends_a_file_that_was_wrongly_noted_as_absent(user_of):
    user = user_of({TEMPLATE: b"{{ messages }}"})
    (user.cache / ".no_exist" / user.commit).mkdir(parents=True)
    (user.cache / ".no_exist" / user.commit / TEMPLATE).touch()
    assert user.pull().returncode == 0
    user.assert_has_everything()


def test_named_templates_and_added_tokens_are_fetched(user_of):
    names = [f"additional_chat_templates/{name}.jinja" for name in ("default", "tool_use")]
    user = user_of({name: name.encode() for name in names} | {"added_tokens.json": b"{}"})
    assert user.pull().returncode == 0
    user.assert_has_everything()
    assert not any("%2F" in seen.target for seen in user.hub.seen)


def test_an_adapter_without_its_own_weights_is_refused_before_others_are_fetched(user_of):
    user = user_of({"adapter_config.json": b"{}"})
    assert "has no adapter_model.safetensors" in user.refusal()
    assert not user.hub.downloads(WEIGHTS)


def test_the_single_file_wins_over_a_stale_index(user_of):
    user = user_of({INDEX: json.dumps({"weight_map": {"lm_head.weight": "deleted.safetensors"}}).encode()})
    assert user.serve().fingerprint == user.serve(model=tiny_checkpoint("llama")).fingerprint


def test_shards_that_the_language_model_does_not_need_stay_on_the_hub(hub, tmp_path):
    plain = tiny_checkpoint("llama", max_shard_size="150KB")
    folder = copy_of(plain, tmp_path / "model")
    modules = ["vision_tower", "multi_modal_projector", "model.audio_tower", "model.embed_vision", "model.embed_audio"]
    extra = {f"{module}.weight": np.zeros(4, np.float32) for module in [*modules, "model.visual", "mtp"]}
    save_file(extra, folder / "extra.safetensors")
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"] |= dict.fromkeys(extra, "extra.safetensors")
    (folder / INDEX).unlink()
    (folder / INDEX).write_text(json.dumps(index))

    user = User(hub, tmp_path / "home", folder)
    server = user.serve()
    assert "not fetching extra.safetensors" in server.log
    assert not any(seen.name == "extra.safetensors" for seen in hub.seen)
    assert server.fingerprint == user.serve(HF_HUB_OFFLINE="1").fingerprint == user.serve(model=plain).fingerprint

    index["weight_map"]["model.visualizer.weight"] = "extra.safetensors"
    (folder / INDEX).write_text(json.dumps(index))
    (folder / "extra.safetensors").unlink()
    assert "extra.safetensors" in user.refusal(model=folder)


def test_five_failures_in_a_row_are_retried_and_six_are_not(user):
    user.hub.faults["config.json"] = Fault(statuses=[503] * 6, status_headers=AT_ONCE)
    assert "HTTP 503" in user.refusal()
    user.hub.faults["config.json"] = Fault(statuses=[408, 429, 500, 502, 504], status_headers=AT_ONCE)
    assert waits(user.pull()) == [0] * 5
    user.assert_has_everything()


def test_a_download_is_retried_like_a_look_up(user):
    busy = "busy.safetensors"
    user.hub.files[user.commit][busy] = user.hub.files[user.commit][WEIGHTS]
    user.hub.faults[WEIGHTS] = Fault(headers={"Location": f"{user.hub.store_url}/store/{user.commit}/{busy}"})
    user.hub.faults[busy] = Fault(statuses=[408, 429, 429, 503], status_headers=AT_ONCE)
    assert waits(user.pull()) == [0] * 4
    user.assert_has_everything()


@pytest.mark.parametrize(
    ("status", "headers"), [(None, {}), (429, {"RateLimit": '"resolvers";r=0;t=0', "Retry-After": 7})]
)
def test_the_wait_after_a_dropped_connection_or_a_spent_rate_limit(user, status, headers):
    user.hub.faults["config.json"] = Fault(statuses=[status], status_headers=headers)
    assert waits(user.pull()) == [1]
    user.assert_has_everything()


def test_a_wait_of_hours_is_reported_instead(user):
    user.hub.faults["config.json"] = Fault(statuses=[429], status_headers={"Retry-After": 7200})
    assert "asks us to wait 7200 s" in user.refusal()


def test_a_cached_model_starts_and_pulls_while_the_hub_falters(user):
    fingerprint = user.serve().fingerprint
    shutil.rmtree(user.cache / ".no_exist")  # as another tool leaves it
    user.hub.faults[TEMPLATE] = Fault(statuses=[503] * 9)
    server = user.serve()
    assert server.fingerprint == fingerprint and "using the cached files" in server.log

    user.hub.faults["config.json"] = Fault(statuses=[503] * 9)
    run = user.pull()
    assert (run.returncode, run.stdout.strip(), waits(run)) == (0, str(user.snapshot), [])
    assert "using the cached files" in run.stderr

    user.hub.faults.clear()
    del user.hub.commits[REPO, "main"]
    assert "no revision main" in user.pull().stderr.splitlines()[-1]


def test_pull_of_a_cached_commit_asks_nothing(user):
    assert user.pull("--revision", user.commit).returncode == 0
    user.hub.seen.clear()
    assert user.pull("--revision", user.commit).stdout.strip() == str(user.snapshot)
    assert user.hub.seen == []


def test_an_expired_token_blocks_only_what_needs_a_token(user):
    user.home.mkdir()
    (user.home / "token").write_text(TOKEN)
    user.hub.expired_tokens.add(TOKEN)
    user.hub.gated[REPO] = "hf_another"
    assert "check that HF_TOKEN is valid" in user.refusal()
    user.hub.gated.clear()
    run = user.pull()
    assert run.stderr.count("refuses the token") == 1 and TOKEN not in run.stderr
    user.assert_has_everything()
