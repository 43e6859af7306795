"""Where a choice ends, and the text that it leaves. Every case runs both plain and streamed."""

import shutil

import pytest
from support.api import both_ways, forced, scripted
from support.checkpoints import BOS_TOKEN, CONTEXT, END_TOKENS, tiny_checkpoint
from support.server import Server
from tokenizers import Tokenizer, decoders, models, normalizers

pytestmark = pytest.mark.sanitize


def run(server, **fields):
    """The choice, and the text of each chunk."""
    (choice,), chunks = both_ways(server, **{"prompt": "?", "return_token_ids": True, **fields})
    return choice, [chunk["choices"][0]["text"] for chunk in chunks]


def outcome(choice):
    return choice["text"], choice["finish_reason"], choice["stop_reason"]


@pytest.fixture(scope="module")
def words(tiny):
    tokens = tiny.call("/tokenize", {"prompt": "Hello cat world!"})["tokens"]
    assert len(tokens) == 4
    return scripted(tokens)


@pytest.mark.threaded
def test_no_part_of_a_stop_string_is_streamed(tiny, words):
    choice, pieces = run(tiny, stop="lo cat wo", **words)
    assert outcome(choice) == ("Hel", "stop", "lo cat wo")
    assert pieces == ["Hel", "", ""]


def test_the_stop_string_can_be_kept(tiny, words):
    choice, _ = run(tiny, stop=["lo cat wo"], include_stop_str_in_output=True, **words)
    assert outcome(choice) == ("Hello cat wo", "stop", "lo cat wo")


def test_the_match_that_ends_first_wins(tiny, words):
    stops = [f"never {i}" for i in range(62)] + ["Hello cat", "ca"]
    assert outcome(run(tiny, stop=stops, **words)[0]) == ("Hello ", "stop", "ca")


def test_held_text_is_released_at_the_end(tiny, words):
    choice, pieces = run(tiny, stop="world!!", **words)
    assert outcome(choice) == ("Hello cat world!", "length", None)
    assert pieces == ["Hello", " cat", " ", "world!"]
    assert outcome(run(tiny, stop="ab", **scripted([97, END_TOKENS[0]]))[0]) == ("a", "stop", None)


def test_stop_strings_wait_for_min_tokens(tiny):
    choice, _ = run(tiny, stop="a", min_tokens=3, **forced(97))
    assert choice["finish_reason"] == "stop" and choice["token_ids"] == [97] * 4


def test_stop_token_ids(tiny):
    choice, _ = run(tiny, stop_token_ids=[5, 98], **scripted(b"abc"))
    assert (choice["token_ids"], choice["finish_reason"], choice["stop_reason"]) == ([97, 98], "stop", 98)


@pytest.mark.parametrize(
    ("data", "pieces"),
    [
        ("a€b".encode(), ["a", "", "", "€", "b"]),
        ("😀".encode(), ["", "", "", "😀"]),
        (b"a\x80b", ["a", "\ufffd", "b"]),
        (b"ab\0cd", ["a", "b", "\0", "c", "d"]),
        (b"a\xe2\x82", ["a", "", "\ufffd"]),
        (b'"\\\n\r\x1f', ['"', "\\", "\n", "\r", "\x1f"]),
    ],
)
def test_every_chunk_is_valid_text(tiny, data, pieces):
    choice, streamed = run(tiny, logprobs=0, **scripted(data))
    assert streamed == pieces
    assert choice["text"] == data.decode(errors="replace")


@pytest.mark.parametrize("end", END_TOKENS)
def test_each_end_token_stops_unless_ignored(tiny, end):
    choice, _ = run(tiny, max_tokens=5, **forced(end))
    assert (choice["token_ids"], *outcome(choice)) == ([end], "", "stop", None)
    choice, _ = run(tiny, max_tokens=5, ignore_eos=True, **forced(end))
    assert (choice["token_ids"], choice["finish_reason"]) == ([end] * 5, "length")


def test_special_tokens_are_left_out_unless_asked_for(tiny):
    fields = scripted([97, BOS_TOKEN, 98])
    assert run(tiny, **fields)[0]["text"] == "ab"
    assert run(tiny, skip_special_tokens=False, **fields)[0]["text"] == "a<|im_start|>b"


def test_a_sentencepiece_style_model(tmp_path):
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "▁b"]
    ids = {piece: token for token, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(ids, [("▁", "a"), ("▁", "b")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    for name in "config.json", "model.safetensors":
        shutil.copy(tiny_checkpoint("llama") / name, tmp_path)
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    with Server(tmp_path) as server:
        assert run(server, prompt="a", **scripted([ids["▁b"]]))[0]["text"] == " b"
        choice, _ = run(server, prompt="a a", echo=True, logprobs=0, **scripted([ids["▁b"]]))
        assert (choice["text"], choice["logprobs"]["text_offset"]) == ("a a b", [0, 1, 3])

        twins = {**scripted([ids["b"], ids["<0x62>"]]), "max_tokens": 1, "logprobs_mode": "processed"}
        (top,) = run(server, logprobs=2, **twins)[0]["logprobs"]["top_logprobs"]
        assert list(top) == ["b", "token_id:98"]


def test_a_full_context_ends_the_choice(tiny):
    choice, _ = run(tiny, prompt=[1] * (CONTEXT - 2), max_tokens=2**40, **forced(97))
    assert outcome(choice) == ("aa", "length", None)
