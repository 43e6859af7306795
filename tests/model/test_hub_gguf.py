"""org/repo:Q4_K_M, against a mock hub on loopback."""

import shutil

import pytest
from support.gguf_files import edited_gguf, tiny_gguf
from support.hub_user import REPO, User
from support.mock_hub import Fault, MockHub, contents

pytestmark = pytest.mark.sanitize
PARTS = [f"Q8_0/tiny-Q8_0-0000{i}-of-00002.gguf" for i in (1, 2)]
OTHERS = ["tiny-UD-Q4_0.gguf", "tiny-IQ4_0.gguf", "mmproj-Q4_0.gguf", "a-F16.gguf", "b.f16.gguf", "README.md"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    shutil.copy(tiny_gguf("Q4_0")[0], folder / "tiny-Q4_0.gguf")
    (folder / "Q8_0").mkdir()
    edited_gguf(tiny_gguf("Q8_0")[0], folder / "Q8_0" / "tiny-Q8_0.gguf", split_max_tensors=11)
    for name in OTHERS:
        (folder / name).write_text(name)
    return folder


@pytest.fixture
def user(repository, tmp_path):
    with MockHub() as hub:
        yield User(hub, tmp_path, repository)


@pytest.mark.parametrize(
    ("tag", "kind", "names"),
    [("q4_0", "Q4_0", ["tiny-Q4_0.gguf"]), ("tiny-Q4_0.gguf", "Q4_0", ["tiny-Q4_0.gguf"]), ("Q8_0", "Q8_0", PARTS)],
)
def test_only_the_tagged_file_is_fetched_and_only_once(user, tag, kind, names):
    fetched = user.serve(model=f"{REPO}:{tag}")
    assert list(contents(user.snapshot)) == names
    user.hub.seen.clear()
    assert fetched.fingerprint == user.serve(model=f"{REPO}:{tag}").fingerprint
    assert fetched.fingerprint == user.serve(model=tiny_gguf(kind)[0]).fingerprint
    assert user.hub.seen == []


def test_a_file_that_huggingface_hub_fetched_serves_offline(user):
    user.python(f"import huggingface_hub; huggingface_hub.hf_hub_download({REPO!r}, 'tiny-Q4_0.gguf')")
    user.serve(model=f"{REPO}:Q4_0", HF_HUB_OFFLINE="1")
    assert "no GGUF file is named for Q8_0" in user.refusal(model=f"{REPO}:Q8_0", HF_HUB_OFFLINE="1")


def test_a_cut_or_missing_part_is_fetched_again(user):
    user.serve(model=f"{REPO}:Q8_0")
    blob = (user.snapshot / PARTS[0]).resolve()
    blob.write_bytes(blob.read_bytes()[:-1000])
    (user.snapshot / PARTS[1]).unlink()
    user.hub.faults["main"] = Fault(statuses=[503], status_headers={"Retry-After": "0"})
    user.serve(model=f"{REPO}:Q8_0")
    assert contents(user.snapshot) == {name: (user.source / name).read_bytes() for name in PARTS}


def test_a_tag_that_names_no_one_file_is_refused(user):
    user.hub.files[user.commit] |= {"../outside-Q2_K.gguf": b"", "a/b/deep-Q2_K.gguf": b"", "/root-Q2_K.gguf": b""}
    said = user.refusal(model=f"{REPO}:Q2_K")
    assert "no GGUF file is named for Q2_K; there are" in said and "tiny-Q4_0.gguf" in said
    assert "both a-F16.gguf and b.f16.gguf match" in user.refusal(model=f"{REPO}:F16")
    assert ":Q4_K_M" in user.refusal()
    assert "neither a folder nor a hub id" in user.refusal(model=f"{REPO}:")
    assert "no revision v2" in user.refusal("--revision", "v2", model=f"{REPO}:Q4_0")
    assert not list(user.home.rglob("*.gguf"))
