"""Fetching a model by its id, against a mock hub on loopback."""

import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.checkpoints import tiny_checkpoint
from support.hub_user import REPO, TOKEN, WEIGHTS, User
from support.mock_hub import Fault, MockHub, contents, etag_of, self_signed
from support.model_files import copy_of, edit_json
from support.server import command

pytestmark = pytest.mark.sanitize


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def hub():
    with MockHub() as hub:
        yield hub


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path / "home")


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("shard_size", ["1GB", "150KB"])
def test_a_model_is_fetched_once_and_then_needs_no_network(tmp_path, mirror, shard_size):
    with MockHub(mirror=mirror) as hub:
        user = User(hub, tmp_path, tiny_checkpoint("llama", max_shard_size=shard_size))
        hub.files[user.commit] |= {"pytorch_model.bin": b"unwanted", "consolidated.safetensors": b"unwanted"}
        first = user.serve()
        user.assert_has_everything()
        assert (user.cache / "refs" / "main").read_text() == user.commit
        for name, data in contents(user.source).items():
            assert os.readlink(user.snapshot / name) == f"../../blobs/{etag_of(name, data)}"

        hub.seen.clear()
        assert user.serve().fingerprint == first.fingerprint == user.serve(model=user.source).fingerprint
        # A mirror's bare 404 is not remembered.
        assert {seen.method for seen in hub.seen} == ({"HEAD"} if mirror else set())


def test_huggingface_hub_reuses_our_files(user):
    user.serve()
    user.hub.seen.clear()
    printed = user.python(
        "import huggingface_hub as hf\n"
        f"print(hf.hf_hub_download({REPO!r}, {WEIGHTS!r}))\n"
        f"print(hf.hf_hub_download({REPO!r}, 'config.json', local_files_only=True))\n"
        f"assert hf.try_to_load_from_cache({REPO!r}, 'chat_template.jinja') is hf._CACHED_NO_EXIST\n"
        "scan = hf.scan_cache_dir()\n"
        f"assert not scan.warnings and [repo.repo_id for repo in scan.repos] == [{REPO!r}]"
    )
    assert printed.split() == [str(user.snapshot / WEIGHTS), str(user.snapshot / "config.json")]
    assert user.hub.downloads(WEIGHTS) == []


def test_we_reuse_the_files_of_huggingface_hub_even_if_the_hub_is_down(user):
    names = ["config.json", "tokenizer.json", WEIGHTS]
    user.python(f"import huggingface_hub as hf\nfor name in {names}: hf.hf_hub_download({REPO!r}, name)")
    user.hub.seen.clear()
    user.serve(HF_HUB_OFFLINE="1")
    assert user.hub.seen == []

    user.hub.faults["config.json"] = Fault(headers={"Location": "/nowhere"})
    assert "using the cached files" in user.serve().log
    assert not (user.cache / ".no_exist").exists()

    user.hub.faults.clear()
    user.hub.publish(REPO, tiny_checkpoint("llama", seed=1))
    user.serve()
    user.assert_has_everything()
    assert not any(user.hub.downloads(name) for name in names)


def test_revisions(user, tmp_path):
    changed = copy_of(user.source, tmp_path / "changed", rms_norm_eps=0.001)
    commit = user.hub.publish(REPO, changed, "refs/pr/7")
    on_main, on_branch = user.serve().fingerprint, user.serve("--revision", "refs/pr/7").fingerprint
    assert on_main != on_branch == user.serve("--revision", commit, HF_HUB_OFFLINE="1").fingerprint
    assert (user.cache / "refs/refs/pr/7").read_text() == commit
    assert len(user.hub.downloads(WEIGHTS)) == 1
    assert "no revision v9" in user.refusal("--revision", "v9")
    assert "--revision must be" in user.refusal("--revision", "a/../../b")


def test_a_renamed_model_is_followed(user):
    user.hub.renamed["tiny"] = REPO
    user.serve(model="tiny")
    assert contents(user.home / "hub/models--tiny/snapshots" / user.commit) == contents(user.source)


@pytest.mark.parametrize(
    "settings, cache",
    [
        ({"HF_HUB_CACHE": "~/a", "HF_HOME": "~/b"}, "a"),
        ({"HF_HOME": "~/b", "XDG_CACHE_HOME": "~/c"}, "b/hub"),
        ({"XDG_CACHE_HOME": "~/c"}, "c/huggingface/hub"),
        ({}, ".cache/huggingface/hub"),
        ({"HF_HOME": "$HOME/${PART}s/$PART-$NOT_SET-${PART", "PART": "d"}, "ds/d-$NOT_SET-${PART/hub"),
        ({"HF_HUB_CACHE": "~/$PART", "PART": "e"}, "e"),
    ],
)
def test_where_the_cache_is(user, settings, cache):
    unset = dict.fromkeys(["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"], "")
    user.serve(HOME=str(user.home), **unset | settings)
    assert (user.home / cache / user.cache.name / "refs/main").exists()


@pytest.mark.parametrize("saved", [False, True])
def test_a_gated_model_needs_the_token_and_only_the_hub_sees_it(user, saved):
    user.hub.gated[REPO] = TOKEN
    assert "gated" in (line := user.refusal()) and "set HF_TOKEN" in line
    assert "has access" in user.refusal(HF_TOKEN="hf_wrong")
    assert "control character" in user.refusal(HF_TOKEN=f"{TOKEN}\nX-More: 1")
    user.hub.seen.clear()
    if saved:
        user.home.mkdir()
        (user.home / "token").write_text(TOKEN + "\r\n")
    assert TOKEN not in user.serve(HF_TOKEN_PATH="", HF_TOKEN="" if saved else TOKEN).log
    sent = {(seen.at_store, seen.headers.get("authorization")) for seen in user.hub.seen}
    assert sent == {(False, f"Bearer {TOKEN}"), (True, None)}


def test_the_token_does_not_follow_a_redirect_that_looks_like_the_hub(user):
    hub, path = user.hub, f"/store/{user.commit}/{WEIGHTS}"
    hub_host, store_host = (url.removeprefix("http://") for url in (hub.url, hub.store_url))
    for location in f"http://{hub_host}@{store_host}{path}", f"//{store_host}{path}?from={hub.url}":
        hub.faults[WEIGHTS] = Fault(headers={"Location": location})
        hub.seen.clear()
        user.serve(HF_TOKEN=TOKEN)
        at_store = [seen for seen in hub.seen if seen.at_store]
        assert at_store and not any("Bearer" in str(seen) or TOKEN in str(seen) for seen in at_store)
        shutil.rmtree(user.home)


def test_the_token_is_in_no_message_and_no_file(user):
    user.hub.faults[WEIGHTS] = Fault(headers={"Location": f"{user.hub.store_url}/nothing?echo={TOKEN}"})
    run = subprocess.run(command(REPO), env=os.environ | user.env | {"HF_TOKEN": TOKEN}, capture_output=True, text=True)
    assert f"{user.hub.store_url} answered HTTP 404" in run.stderr and TOKEN not in run.stdout + run.stderr
    assert not any(TOKEN.encode() in path.read_bytes() for path in user.home.rglob("*") if path.is_file())


def test_a_missing_model_is_explained(user):
    assert "some-org/other: there is no such folder, and the hub shows no such model" in user.refusal(
        model="some-org/other"
    )
    user.hub.mirror = True
    assert "no config.json" in user.refusal(model="some-org/other")
    user.hub.seen.clear()
    assert "HF_HUB_OFFLINE is set" in user.refusal(HF_HUB_OFFLINE="true")
    assert "HF_ENDPOINT must be" in user.refusal(HF_ENDPOINT="127.0.0.1")
    for model in "a/b/c", "../a-missing-folder", "a--b", "a b", "a/":
        assert "neither a folder nor a hub id" in user.refusal(model=model)
    assert user.hub.seen == [] and not user.home.exists()


def test_what_cannot_be_run_is_refused_before_its_weights_are_fetched(user, tmp_path):
    folder = copy_of(user.source, tmp_path / "model", model_type="mamba")
    user.hub.publish(REPO, folder)
    assert '"mamba"' in user.refusal()
    edit_json(folder / "config.json", model_type="llama")
    (folder / WEIGHTS).rename(folder / "pytorch_model.bin")
    user.hub.publish(REPO, folder)
    assert "pytorch_model.bin but no safetensors" in user.refusal()
    (folder / "tokenizer.json").unlink()
    user.hub.publish(REPO, folder)
    assert "has no tokenizer.json" in user.refusal()
    assert not any(seen.at_store for seen in user.hub.seen)


@pytest.mark.parametrize("ignore_range", [False, True])
def test_a_killed_download_resumes(user, ignore_range):
    user.hub.faults[WEIGHTS] = Fault(stall_after=100_000)
    with subprocess.Popen(command(REPO), env=os.environ | user.env, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: user.partial.exists() and user.partial.stat().st_size == 100_000)
        finally:
            process.kill()
    assert not (user.snapshot / WEIGHTS).exists()
    assert "HF_HUB_OFFLINE" in user.refusal(HF_HUB_OFFLINE="1")

    user.hub.faults[WEIGHTS] = Fault(ignore_range=ignore_range)
    assert f"resuming {WEIGHTS}" in user.serve().log
    user.assert_has_everything()
    assert [seen.headers.get("range") for seen in user.hub.downloads(WEIGHTS)] == [None, "bytes=100000-"]


def test_a_broken_connection_is_retried_while_it_gets_further(user):
    user.hub.faults[WEIGHTS] = Fault(cut_after=1000, ignore_range=True)
    assert f"downloading {WEIGHTS}: the connection to {user.hub.store_url} failed" in user.refusal()
    user.hub.faults[WEIGHTS] = Fault(cut_after=50_000)
    user.serve()
    user.assert_has_everything()


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
def test_a_corrupt_download_is_discarded(user, name):
    data = (user.source / name).read_bytes()
    user.hub.faults[name] = Fault(body=data[:-1] + bytes([data[-1] ^ 1]))
    assert f"downloading {name}: it arrived corrupt" in user.refusal()
    assert not (user.snapshot / name).exists()
    user.assert_next_try_succeeds()


def test_a_reply_longer_than_promised_is_cut_off(user):
    user.hub.faults[WEIGHTS] = Fault(body=(user.source / WEIGHTS).read_bytes() * 2)
    assert "not asked for" in user.refusal()
    user.assert_next_try_succeeds()


def test_weights_damaged_in_the_cache_are_fetched_again(user):
    user.serve()
    os.truncate(user.snapshot / WEIGHTS, 200_000)
    assert "cut short" in user.refusal(HF_HUB_OFFLINE="1")
    assert "cut short" in user.serve().log
    user.assert_has_everything()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer_config.json", f"{WEIGHTS}.index.json"])
def test_json_damaged_in_the_cache_is_fetched_again(hub, tmp_path, name):
    user = User(hub, tmp_path, tiny_checkpoint("llama", max_shard_size="150KB"))
    user.serve()
    with (user.snapshot / name).open("r+b") as file:
        file.seek(40)
        file.write(bytes(8))
    assert f"{name}: invalid JSON" in user.refusal(HF_HUB_OFFLINE="1")
    assert f"{name}: invalid JSON" in user.serve().log
    user.assert_has_everything()


def test_a_config_edited_in_the_cache_is_kept(user):
    before = user.serve().fingerprint
    edit_json(user.snapshot / "config.json", rms_norm_eps=0.001)
    user.hub.seen.clear()
    assert user.serve().fingerprint != before and user.hub.seen == []


def test_a_corrupt_partial_file_is_discarded(user):
    user.partial.parent.mkdir(parents=True)
    user.partial.write_bytes(bytes(100_000))
    assert f"downloading {WEIGHTS}: it arrived corrupt" in user.refusal()
    user.assert_next_try_succeeds()


def test_a_file_larger_than_the_disk_is_not_started(user):
    user.hub.faults[WEIGHTS] = Fault(headers={"X-Linked-Size": 10**17})
    assert "MB free" in user.refusal()
    assert user.hub.downloads(WEIGHTS) == []
    user.assert_next_try_succeeds()


def test_a_write_that_fails_midway_keeps_what_has_arrived(user):
    """A limit on file size stands in for a disk that fills up."""
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 200; exec "$@"', "sh", *command(REPO)]
    run = subprocess.run(limited, env=os.environ | user.env, capture_output=True, text=True, timeout=60)
    assert run.returncode == 1 and f"cannot write {user.partial}" in run.stderr.splitlines()[-1]
    assert f"resuming {WEIGHTS}" in user.assert_next_try_succeeds()


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 2 MB. Mounting it in a namespace of its own takes no privilege, and leaves nothing behind."""
    script = 'mount -t tmpfs -o size=2m tmpfs "$0" && echo mounted && exec cat'
    owner = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    with subprocess.Popen(owner, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        if (said := process.stdout.readline()) != b"mounted\n":
            pytest.skip(f"a real full disk is NOT tested, since none can be mounted: {said.decode().strip()}")
        yield Path(f"/proc/{process.pid}/root{tmp_path}")


def fill(disk):
    with pytest.raises(OSError, match="No space left"):
        (disk / "ballast").write_bytes(bytes(3 << 20))
    return disk / "ballast"


def test_a_disk_that_is_full_from_the_start(hub, small_disk):
    user, ballast = User(hub, small_disk / "home"), fill(small_disk)
    assert "disk has 0 MB free, and 1 MB are needed" in user.refusal()
    ballast.unlink()
    user.assert_next_try_succeeds()


@pytest.mark.parametrize("n_bytes_to_go", [200_000, 1], ids=["in the weights", "after them"])
def test_a_disk_that_fills_up_midway(hub, small_disk, n_bytes_to_go):
    user = User(hub, small_disk / "home")
    n_arrived = (user.source / WEIGHTS).stat().st_size - n_bytes_to_go
    hub.faults[WEIGHTS] = Fault(stall_after=n_arrived)
    with ThreadPoolExecutor() as pool:
        refused = pool.submit(user.refusal)
        wait_until(lambda: user.partial.exists() and user.partial.stat().st_size == n_arrived)
        ballast = fill(small_disk)
        hub.resume.set()
    failed = user.cache / "refs/main" if n_bytes_to_go == 1 else user.partial
    assert refused.result().endswith(f"{failed}: No space left on device")
    ballast.unlink()
    hub.faults.clear()
    user.serve()
    user.assert_has_everything()
    assert os.listdir(user.cache / "refs") == ["main"]
    assert all("range" in seen.headers for seen in hub.downloads(WEIGHTS)[1:]), "nothing is fetched twice"


def test_two_servers_share_one_download(user):
    user.hub.faults[WEIGHTS] = Fault(stall_after=1000)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(user.serve)
        wait_until(lambda: user.hub.downloads(WEIGHTS))
        second = pool.submit(user.serve)
        wait_until(lambda: sum((seen.method, seen.name) == ("HEAD", WEIGHTS) for seen in user.hub.seen) == 2)
        time.sleep(0.2)
        user.hub.resume.set()
    assert first.result().fingerprint == second.result().fingerprint
    assert len(user.hub.downloads(WEIGHTS)) == 1
    user.assert_has_everything()


@pytest.mark.parametrize(
    "headers, words",
    [
        ({"X-Linked-ETag": '"../../../../escaped"'}, "is not a hash"),
        ({"X-Linked-ETag": "../" * 4 + "e" * 52}, "is not a hash"),
        ({"X-Repo-Commit": "../" * 4 + "e" * 28}, "no valid X-Repo-Commit"),
        ({"X-Repo-Commit": "e" * 40}, "another commit"),
        ({"Location": WEIGHTS}, "redirects more than"),
    ],
)
def test_a_bad_reply_writes_nothing_outside_the_cache(user, tmp_path, headers, words):
    user.hub.faults[WEIGHTS] = Fault(headers=headers)
    assert words in user.refusal()
    assert os.listdir(tmp_path) == ["home"] and os.listdir(user.home) == ["hub"]
    user.assert_next_try_succeeds()


def test_a_redirect_to_a_local_file_is_refused(user):
    user.hub.faults[WEIGHTS] = Fault(headers={"Location": (user.source / WEIGHTS).as_uri()})
    assert "not HTTP or HTTPS" in user.refusal()


@pytest.mark.parametrize(
    "shard", ["../../../../escaped.safetensors", "{}/escaped.safetensors", "..", "..\0.safetensors"]
)
def test_an_index_from_the_hub_cannot_lead_out_of_the_cache(user, tmp_path, shard):
    del user.hub.files[user.commit][WEIGHTS]
    index = {"weight_map": {"a": shard.format(tmp_path)}}
    user.hub.files[user.commit][f"{WEIGHTS}.index.json"] = json.dumps(index).encode()
    assert "other than a .safetensors file beside it" in user.refusal()
    assert not any("escaped" in seen.target for seen in user.hub.seen)
    assert os.listdir(tmp_path) == ["home"] and os.listdir(user.home) == ["hub"]


def test_a_commit_from_the_first_reply_cannot_lead_out_of_the_cache(user, tmp_path):
    user.hub.mirror = True
    user.hub.faults["config.json"] = Fault(headers={"X-Repo-Commit": "../" * 4 + "e" * 28})
    assert "no valid X-Repo-Commit" in user.refusal()
    assert os.listdir(tmp_path) == []


def test_a_proxy_is_used(user):
    user.serve(http_proxy=user.hub.url, no_proxy="", NO_PROXY="")
    assert {(seen.at_store, seen.target[:7]) for seen in user.hub.seen} == {(False, "http://")}


def test_https_needs_a_trusted_certificate_and_stays_https(tmp_path):
    tls, certificate = self_signed(tmp_path)
    variables = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
    with MockHub(tls=tls) as hub:
        user = User(hub, tmp_path / "home")
        user.env |= dict.fromkeys(variables, "")
        assert "certificate" in user.refusal()
        for variable in variables:
            assert "not HTTPS" in user.refusal(**{variable: str(certificate)})
        hub.mirror = True
        user.serve(SSL_CERT_FILE=str(certificate))
        user.assert_has_everything()
