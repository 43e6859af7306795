import pytest
from support import reference
from support.api import error_of, first_choice, token_ids
from support.checkpoints import tiny_checkpoint


@pytest.mark.slow
def test_bad_words_equal_those_of_transformers(tiny):
    import torch
    from tokenizers import Tokenizer

    folder = tiny_checkpoint("llama")
    model, tokenizer = reference.load(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    allowed, words = [ord(letter) for letter in "xyzq "], ["q", "xx", "yy", "zz", "xyz", " zy"]
    spellings = [tokenizer.encode(space + word.lstrip()).ids for word in words for space in ("", " ")]
    for prompt in ([1], [2, 3], [4, 5, 6]):
        expected = model.generate(
            torch.tensor([prompt]),
            do_sample=False,
            max_new_tokens=30,
            bad_words_ids=spellings,
            suppress_tokens=[token for token in range(model.config.vocab_size) if token not in allowed],
        )[0, len(prompt) :].tolist()
        fields = {"prompt": prompt, "temperature": 0, "max_tokens": 30, "allowed_token_ids": allowed}
        assert token_ids(tiny, bad_words=words, **fields) == expected != token_ids(tiny, **fields)


@pytest.mark.sanitize
def test_only_the_output_counts_towards_a_bad_word(tiny):
    fields = {"logit_bias": {ord("x"): 100, ord("y"): 60}, "temperature": 0, "max_tokens": 4, "bad_words": ["xx"]}
    assert first_choice(tiny, prompt="x", **fields)["text"] == "xyxy"


@pytest.mark.sanitize
@pytest.mark.parametrize("words", ["a", [1], [""], ["a" * 1025], ["a"] * 1025, ["x"]])
def test_faulty_bad_words_are_refused(tiny, words):
    body = {"prompt": [1], "bad_words": words, "allowed_token_ids": [ord("x")]}
    assert error_of(tiny.send("/v1/completions", body), 400)["param"] == "bad_words"
