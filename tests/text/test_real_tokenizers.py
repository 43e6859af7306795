"""The tokenizers of real models, against the tokenizers library."""

import json
import random
import unicodedata
from types import SimpleNamespace

import pytest
from support import tokenizer_files
from tokenizers import Tokenizer

from text import probe


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[pytest.mark.full] * (name not in tokenizer_files.NAMES))
        for name in tokenizer_files.SOURCES
    ],
)
def real(request, tmp_path_factory):
    """tokenizer.json alone. test_real_families.py has the files beside it too."""
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "tokenizer.json").symlink_to(tokenizer_files.folder(request.param) / "tokenizer.json")
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    added = [token for _, token in sorted(reference.get_added_tokens_decoder().items())][:30]
    return SimpleNamespace(
        folder=folder,
        reference=reference,
        added=[token.content for token in added],
        specials=[token.content for token in added if token.special],
        is_byte_level=request.param not in ("llama2", "mistral", "gemma3"),
    )


def test_ids_and_text_equal_the_library(real):
    probe.assert_same_as(real.reference, real.folder, probe.texts(10_000, 1, real.added))


def test_without_special_tokens(real):
    probe.assert_same_as(real.reference, real.folder, probe.texts(200, 2, real.added), add_special_tokens=False)


@pytest.mark.full
@pytest.mark.skipif(unicodedata.unidata_version != "14.0.0", reason="needs Python 3.11's list of Unicode 14 characters")
def test_every_character_of_unicode_14(real):
    known = [char for char in map(chr, range(0x110000)) if unicodedata.category(char) not in ("Cn", "Co", "Cs")]
    samples = ["".join(f"a{char}'s1{char}!? {char}" for char in known[start::2000]) for start in range(2000)]
    probe.assert_same_as(real.reference, real.folder, samples)


RUNS = ["a", " ", "7", "\n", " \n", "\u0301", "\u0301\u0323", "<", "字"]


@pytest.mark.parametrize("length", [3_000, pytest.param(200_000, marks=pytest.mark.full)])
def test_long_runs_equal_the_library(real, length):
    probe.assert_same_as(real.reference, real.folder, ["e" + unit * (length // len(unit)) + "x" for unit in RUNS])


def test_200000_copies_of_one_character_come_back_whole(real):
    samples = [unit * 200_000 + "x" for unit in ["a", " ", "7", "\u0301"]]
    _, replies = probe.run(real.folder, [{"text": text} for text in samples])
    for text, reply in zip(samples, replies, strict=True):
        # Metaspace takes a leading space for its own, and the decoder then strips it.
        assert reply["text"] in (text, text.removeprefix(" "))


def test_every_token_decodes_as_in_the_library(real):
    size = real.reference.get_vocab_size()
    word = real.reference.token_to_id("a")
    ids = list(range(size + 3))
    random.Random(3).shuffle(ids)
    if not real.is_byte_level:
        # The library replaces a whole run of byte tokens if any is invalid, so keep them apart.
        ids = [each for token in ids for each in (token, word)]
    info, [reply] = probe.run(real.folder, [{"ids": [word, *ids]}])
    assert info["size"] == size
    assert reply["text"] == reply["streamed"] == real.reference.decode([word, *ids], skip_special_tokens=False)
    assert reply["plain_text"] == real.reference.decode([word, *ids], skip_special_tokens=True)


def test_a_continuation_keeps_its_leading_space(real):
    ids = real.reference.encode("Hello world", add_special_tokens=False).ids
    _, [reply] = probe.run(real.folder, [{"ids": ids[-1:]}])
    assert reply["streamed"] == " world"
    assert reply["text"] == real.reference.decode(ids[-1:])


def test_shielded_text_spells_no_special_token(real):
    """The reference gets the template's own special token under a new name, and loses the others."""
    marker, stand_in = real.specials[-1], "\ue000\ue001"
    marker_id = real.reference.token_to_id(marker)
    spec = json.loads((real.folder / "tokenizer.json").read_bytes())
    kept = [token for token in spec["added_tokens"] if not token["special"] or token["content"] == marker]
    spec["added_tokens"] = [{**token, "content": stand_in} if token["special"] else token for token in kept]
    reference = Tokenizer.from_str(json.dumps(spec))
    real_ids = {
        reference.token_to_id(new["content"]): old["id"] for new, old in zip(spec["added_tokens"], kept, strict=True)
    }

    messages = probe.texts(500, 4, real.added)
    start = len(f"{marker}user\n".encode())
    requests = [
        {"text": f"{marker}user\n{message}{marker}\n", "shielded": [[start, start + len(message.encode())]]}
        for message in messages
    ]
    _, replies = probe.run(real.folder, requests)
    assert sum(marker in message for message in messages) > 5
    for message, reply in zip(messages, replies, strict=True):
        ids = reference.encode(f"{stand_in}user\n{message}{stand_in}\n", add_special_tokens=False).ids
        assert reply["ids"] == [real_ids.get(token, token) for token in ids], ascii(message)
        assert reply["ids"].count(marker_id) == 2
