"""Each supported setting of tokenizer.json, on a small trained vocabulary, against the tokenizers library."""

import json
import random
import unicodedata

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from text import probe

pytestmark = pytest.mark.sanitize

CORPUS = probe.texts(300, 10)
BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
LLAMA_NORMALIZER = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
LLAMA_DECODER = decoders.Sequence(
    [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 2, 0)]
)


def trained(pre_tokenizer=BYTES, normalizer=None, decoder=None, specials=("<unk>",), **model):
    """Rare characters are left out of the vocabulary."""
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    tokenizer.decoder = decoder or decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=700, limit_alphabet=200, special_tokens=[*specials], show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def check(tokenizer, folder, extra_words=(), samples=None):
    tokenizer.save(str(folder / "tokenizer.json"))
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    probe.assert_same_as(reference, folder, samples or CORPUS[:100] + probe.texts(400, 11, extra_words))


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("pattern", [" ", Regex(r"\s|[^\S\n]\d+|^\p{Lu}|e$")], ids=["string", "regex"])
@pytest.mark.parametrize("behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split(tmp_path, behavior, pattern, invert):
    tokenizer = trained()  # on uncut text, so that a wrong cut changes the ids
    tokenizer.pre_tokenizer = pre.Sequence([pre.Split(pattern, behavior, invert), BYTES])
    check(tokenizer, tmp_path)


@pytest.mark.parametrize(
    "steps",
    [
        [pre.ByteLevel(add_prefix_space=True)],
        [pre.Digits(individual_digits=False), pre.ByteLevel(add_prefix_space=True, use_regex=False)],
        [pre.ByteLevel(add_prefix_space=False), pre.Digits(individual_digits=True)],
    ],
)
def test_byte_level_and_digits(tmp_path, steps):
    tokenizer = trained()
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    check(tokenizer, tmp_path, ["<unk>"])


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace(tmp_path, scheme, split):
    tokenizer = trained(pre.Metaspace(split=False), decoder=decoders.Metaspace(prepend_scheme=scheme))
    tokenizer.pre_tokenizer = pre.Sequence([pre.Split("\n", "removed"), pre.Metaspace("▁", scheme, split)])
    check(tokenizer, tmp_path, ["<unk>"])


@pytest.mark.parametrize("fuse_unk", [False, True])
@pytest.mark.parametrize("n_byte_tokens", [0, 0xE0, 0x100])
def test_unknown_characters(tmp_path, n_byte_tokens, fuse_unk):
    specials = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(n_byte_tokens))]
    options = {"unk_token": "<unk>", "fuse_unk": fuse_unk, "byte_fallback": n_byte_tokens > 0}
    spec = json.loads(trained(None, LLAMA_NORMALIZER, LLAMA_DECODER, specials, **options).to_str())
    del spec["added_tokens"][1:]
    check(Tokenizer.from_str(json.dumps(spec)), tmp_path)


@pytest.mark.parametrize("normalizer", [None, normalizers.NFKC(), LLAMA_NORMALIZER], ids=["none", "NFKC", "llama"])
@pytest.mark.parametrize("seed", range(4))
def test_added_tokens(tmp_path, seed, normalizer):
    rng = random.Random(seed)
    words = ["<a>", "<a>b", "b<", "the", "ﬁx", "é<", "a b", "字", "<|", "<|x|>", "Ġx"]
    tokenizer = trained(normalizer=normalizer)
    flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    tokens = [AddedToken(word, **{flag: rng.random() < 0.5 for flag in flags}) for word in words]
    for token in tokens:
        # The library loses track of a special token that the normalizer respells; the next test covers those.
        if token.special and token.normalized and normalizer:
            token.special = False
    tokenizer.add_tokens(tokens)
    check(tokenizer, tmp_path, [*words, "fix", "e\u0301<"])


def test_a_normalized_special_token_keeps_its_spelling(tmp_path):
    tokenizer = trained(None, LLAMA_NORMALIZER, LLAMA_DECODER)
    tokenizer.add_special_tokens([AddedToken("</s>", normalized=True)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    _, [reply] = probe.run(tmp_path, [{"text": "a </s>"}])
    assert reply["ids"] == tokenizer.encode("a </s>").ids
    assert (reply["text"], reply["plain_text"]) == ("a</s>", "a")


def test_template_around_the_text(tmp_path):
    tokenizer = trained(specials=["<s>", "</s>"])
    pair = {"id": "both", "ids": [1, 0], "tokens": ["</s>", "<s>"]}
    template = processors.TemplateProcessing(single="<s> $A both </s>", special_tokens=[("<s>", 0), ("</s>", 1), pair])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    check(tokenizer, tmp_path)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_merges_in_any_order(tmp_path, ignore_merges):
    """Shuffled and repeated merges make a later one outrank the one that it builds on."""
    rng = random.Random(5)
    tokens = ["a", "b", "c"]
    merges = []
    while len(merges) < 60:
        pair = rng.choice(tokens), rng.choice(tokens)
        if len(joined := "".join(pair)) <= 5:
            merges.append(pair)
            tokens += [joined] * (joined not in tokens)
    rng.shuffle(merges)
    spec = json.loads(trained(pre.Split(" ", "removed"), specials=()).to_str())
    spec["model"].update(vocab={token: i for i, token in enumerate(tokens)}, merges=merges, ignore_merges=ignore_merges)
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    samples = ["".join(rng.choices("aaabbbccc d", k=rng.randint(1, 40))) for _ in range(1000)]
    probe.assert_same_as(Tokenizer.from_str(json.dumps(spec)), tmp_path, samples)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_forms(tmp_path, form):
    """Every character of Unicode 14 that normalizing can touch, between marks, and in seeded runs of marks."""
    tokenizer = Tokenizer(models.BPE({char: i for i, char in enumerate(sorted(pre.ByteLevel.alphabet()))}, []))
    tokenizer.normalizer = getattr(normalizers, form)()
    tokenizer.pre_tokenizer, tokenizer.decoder = BYTES, decoders.ByteLevel()
    characters = [*map(chr, range(0x30000))]
    marks = [char for char in characters if unicodedata.combining(char)]
    touched = [*marks, *filter(unicodedata.decomposition, characters), *map(chr, range(0xAC00, 0xAD00))]
    samples = [f"{char} a\u0345{char}\u0334 {unicodedata.normalize('NFD', char)}" for char in touched]
    samples = ["".join(samples[start : start + 100]) for start in range(0, len(samples), 100)]
    rng = random.Random(6)
    pools = [marks, marks[:40], "aeoAωα\u0301\u0302\u0323\u0345\u0313", "\uac00\u1100\u1161\u11a7\u11a8\u0301"]
    samples += ["e" + "".join(rng.choices(pool, k=rng.randint(1, 40))) for pool in pools for _ in range(100)]
    check(tokenizer, tmp_path, samples=samples)


def shielded_ids(folder, before, words, after):
    span = [len(before.encode()), len((before + words).encode())]
    _, [reply] = probe.run(folder, [{"text": before + words + after, "shielded": [span]}])
    return reply["ids"]


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("words", ["<x>", "\u2126 ﬁ e\u0301 <x> ", "＜x＞", "a<x><x>b", ""])
def test_shielding_follows_the_text_through_the_normalizer(tmp_path, words, normalized):
    tokenizer = trained(normalizer=normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(" ", "___")]))
    plain = tokenizer.encode(words).ids
    tokenizer.add_special_tokens([AddedToken("<x>", normalized=normalized)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    before, after = "½ ½ <x>", "<x> ½"
    expected = tokenizer.encode(before).ids + plain + tokenizer.encode(after).ids
    assert shielded_ids(tmp_path, before, words, after) == expected


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_shielded_text_is_not_merged_into_a_special_token(tmp_path, ignore_merges):
    vocabulary = {"<": 0, "x": 1, ">": 2, "<x": 3, "<x>": 4}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("<", "x"), ("<x", ">")], ignore_merges=ignore_merges))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(["<x>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert shielded_ids(tmp_path, "<x>", "<x>", "<x>") == [4, 3, 2, 4]
    assert shielded_ids(tmp_path, "<", "x", ">") == [3, 2]
    assert shielded_ids(tmp_path, "<x", "", ">") == [4]


def test_a_shielded_character_that_is_a_special_token_is_not_dropped(tmp_path):
    tokenizer = Tokenizer(models.BPE({"a": 0, "!": 1}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(["!"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert shielded_ids(tmp_path, "a", "a!", "a") == [0, 0, 1, 0]


@pytest.mark.parametrize("pattern", [r"\p{S}", r"[^\p{S}x]"])
def test_symbols_newer_than_pcre2(tmp_path, pattern):
    tokenizer = Tokenizer(models.BPE({char: i for i, char in enumerate(sorted(pre.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer = pre.Sequence([pre.Split(Regex(pattern), "removed", invert=pattern[0] != "["), BYTES])
    tokenizer.decoder = decoders.ByteLevel()
    check(tokenizer, tmp_path, samples=["".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)]))])
