"""Runs our tokenizer through tests/unit/text/probe.c, and makes the texts to compare it on."""

import json
import random
import subprocess

from support.server import BUILD, TIMEOUT

WORDS = [
    *["the", "The", "quick", "tokenization", "HTTPServer", "camelCase", "snake_case", "I", "a", "naïve", "Straße"],
    *["'s", "'S", "'t", "'re", "'VE", "'ll", "'d", "'m", "'ſ", "’s", "don't", "İstanbul", "ﬁne", "ǅ", "Å", "Ω"],
    *["привет", "Ελληνικά", "مرحبا", "שָׁלוֹם", "नमस्ते", "क़", "தமிழ்", "สวัสดี", "你好世界", "こんにちは", "ｶﾞ", "。"],
    *["한국어", "\u1112\u1161\u11ab", "\uac00\u11a7", "\uac00\u11a8", "e\u0301", "a\u0323\u0302\u0301", "Tiếng Việt"],
    *["0", "7", "42", "1234567", "3.14", "1,000", "0x1F", "١٢٣", "²", "½", "Ⅷ", "１２"],
    *["def f(x):", "return", "{", "}", "();", "=>", "</div>", '"', "\\", "#include <a.h>", "...", "--", "://", "$"],
    *["😀", "👩‍👩‍👧‍👦", "👍🏽", "🇫🇷", "❤️", "1️⃣", "𝔘𝔫𝔦", "𠮷", "▁", "▁▁", "Ġ", "<0x41>", "<|", "|>", "<s", "[INST"],
    *["\0", "\x04", "\x1b", "\x1c", "\x7f", "\xad", "\u180e", "\u200b", "\ufeff", "\ufffd", "\U0010ffff"],
]
SPACES = [
    *[" "] * 8,
    "  ",
    "    ",
    "\n",
    "\n\n",
    "\r\n",
    "\r",
    "\t",
    " \n",
    "\v",
    "\f",
    "\x85",
    "\xa0",
    "\u2028",
    "\u3000",
]
# Blocks without the letters and digits that came after Unicode 14: see docs/tokenizers.md.
BLOCKS = [
    *[(0x20, 0x7E), (0x0, 0x24F), (0x300, 0x36F), (0x370, 0x6FF), (0x900, 0x9FF), (0xE00, 0xEC6), (0xF00, 0xFFF)],
    *[(0x1100, 0x11FF), (0x1DC0, 0x1FFF), (0x2000, 0x2BFF), (0x3000, 0x33FF), (0x4E00, 0x9FFF), (0xAC00, 0xD7A3)],
    *[(0xF900, 0xFFFF), (0x1D400, 0x1D7FF), (0x1F100, 0x1FAFF)],
]


def texts(count, seed, extra_words=()):
    """Mixed scripts, code, emoji and whitespace, with `extra_words` among them."""
    rng = random.Random(seed)

    def fragment():
        kind = rng.random()
        if kind < 0.3:
            return rng.choice(SPACES)
        if kind < 0.45:
            low, high = rng.choice(BLOCKS)
            return "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 5)))
        if kind < 0.55 and extra_words:
            return rng.choice(extra_words)
        return rng.choice(WORDS) * (rng.randint(2, 9) if kind > 0.97 else 1)

    return ["".join(fragment() for _ in range(rng.randint(0, 14))) for _ in range(count)]


def run(folder, requests=()):
    """Returns what the probe says of the tokenizer, and its reply to each request."""
    done = subprocess.run(
        [BUILD / "tests/unit/text/tokenizer_probe", folder],
        input="".join(json.dumps(request) + "\n" for request in requests).encode(),
        capture_output=True,
        timeout=TIMEOUT,
    )
    assert done.returncode == 0 and not done.stderr, done.stderr
    info, *replies = map(json.loads, done.stdout.splitlines())
    return info, replies


def assert_same_as(reference, folder, samples, add_special_tokens=True):
    """Compares ids and decoded text with a `tokenizers.Tokenizer`."""
    _, replies = run(folder, [{"text": text, "add_special_tokens": add_special_tokens} for text in samples])
    ids = [encoding.ids for encoding in reference.encode_batch_fast(samples, add_special_tokens=add_special_tokens)]
    expected = zip(ids, reference.decode_batch(ids, False), reference.decode_batch(ids, True), strict=True)
    for text, reply, wanted in zip(samples, replies, expected, strict=True):
        assert (reply["ids"], reply["text"], reply["plain_text"]) == wanted, ascii(text[:200])


def write_files(folder, files):
    """`files` maps each name to text, or to what is to be written as JSON."""
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes((contents if isinstance(contents, str) else json.dumps(contents)).encode())
    return folder
