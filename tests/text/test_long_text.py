"""Words that are merged a window at a time, and the limit on a text's tokens, against the tokenizers library."""

import random

import pytest
from text.test_components import BYTES, pre
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers

from text import probe

pytestmark = pytest.mark.sanitize


def saved(tokenizer, folder):
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def made_of(merges, alphabet, **options):
    tokens = dict.fromkeys([*alphabet, *(left + right for left, right in merges)])
    return Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges, **options))


@pytest.mark.parametrize("seed", range(5))
def test_long_words_under_merges_in_any_order(tmp_path, seed):
    rng = random.Random(seed)
    tokens, merges = ["a", "b"], []
    while len(merges) < 25:
        pair = rng.choice(tokens), rng.choice(tokens)
        if len("".join(pair)) <= 3 + seed:
            merges.append(pair)
            tokens.append("".join(pair))
    rng.shuffle(merges)
    units = [["a", "b"], ["a" * 300, "b"], ["ab" * 200, "a"], ["a"], ["aab"]]
    samples = ["".join(rng.choices(each, k=3000))[: rng.randint(90, 3000)] for each in units for _ in range(30)]
    probe.assert_same_as(saved(made_of(merges, "ab"), tmp_path), tmp_path, samples)


def test_a_word_whose_end_decides_its_start(tmp_path):
    """Each pair outranks the one before it, so the tokens pair up from the right, across every window."""
    chain = "".join(map(chr, range(0x4E00, 0x4E00 + 2000)))
    merges = list(zip(chain, chain[1:], strict=False))[::-1]
    samples = [chain[:length] for length in [*range(60, 140), 1999, 2000]]
    probe.assert_same_as(saved(made_of(merges, chain), tmp_path), tmp_path, samples)


def doubling(unit):
    return [(unit * 2**i, unit * 2**i) for i in range(4)]


def byte_level(alphabet=None, normalizer=None, before=(), added=()):
    tokenizer = made_of(doubling("a"), alphabet or sorted(pre.ByteLevel.alphabet()))
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre.Sequence([*before, BYTES]), normalizer
    tokenizer.add_tokens(list(added))
    return tokenizer


# Each makes few tokens of a long text in another way.
SHRINKING = {
    "the longest token": (byte_level(), "a" * 1600),
    "a longer added token": (byte_level(added=["b" * 50]), "b" * 5000),
    "bytes that the vocabulary lacks": (byte_level(alphabet="ab"), "a" + "\x04" * 5000 + "b"),
    "fused unknown tokens": (made_of([], "a?", unk_token="?", fuse_unk=True), "a" + "x" * 5000),
    "a removing split": (byte_level(before=[pre.Split(" ", "removed")]), "a" + " " * 5000 + "b"),
    "a stripping token": (byte_level(added=[AddedToken("<b>", rstrip=True)]), "<b>" + " " * 5000 + "b"),
    "a shortening normalizer": (byte_level(normalizer=normalizers.Replace("xyz", "a")), "xyz" * 1600),
    "a deleting normalizer": (byte_level(normalizer=normalizers.Replace("x", "")), "b" + "x" * 5000 + "b"),
    "a normal form": (byte_level(normalizer=normalizers.NFKC()), "𝐚" * 1600),
}


@pytest.mark.parametrize(("tokenizer", "text"), SHRINKING.values(), ids=SHRINKING)
def test_the_limit_refuses_just_what_is_over_it(tmp_path, tokenizer, text):
    ids = saved(tokenizer, tmp_path).encode(text).ids
    _, [fits, over] = probe.run(tmp_path, [{"text": text, "max_tokens": len(ids) - less} for less in (0, 1)])
    assert fits["ids"] == ids
    assert over == {"error": f"the text has more than {len(ids) - 1} tokens"}
