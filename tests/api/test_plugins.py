import random

import pytest
from support import reference
from support.api import error_of, first_choice, token_ids
from support.checkpoints import tiny_checkpoint
from support.plugins import build_apart, built
from support.server import ROOT, Server, refusal

pytestmark = pytest.mark.threaded

EXAMPLE, SCRIPT = ROOT / "api/no_repeat_ngram.c", ROOT / "tests/api/plugins/script.c"


@pytest.fixture(scope="module")
def server():
    flags = "--logits-processor", built(EXAMPLE), "--logits-processor", built(SCRIPT)
    with Server(tiny_checkpoint("llama"), "--kv-cache-tokens", 128, *flags) as server:
        yield server


def saying(text):
    return {"prompt": [1], "max_tokens": 99, "logits_processors": [{"name": "script", "args": {"say": text}}]}


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_example_equals_transformers(server, size):
    import torch

    # So few tokens are allowed that they repeat.
    model, allowed = reference.load(tiny_checkpoint("llama")), range(60, 60 + [48, 10, 5][size - 1])
    generator = random.Random(size)
    prompt = [generator.choice(allowed) for _ in range(8)]
    expected = model.generate(
        torch.tensor([prompt]),
        do_sample=False,
        max_new_tokens=30,
        no_repeat_ngram_size=size,
        suppress_tokens=[token for token in range(model.config.vocab_size) if token not in allowed],
    )[0, len(prompt) :].tolist()
    fields = {"prompt": prompt, "temperature": 0, "max_tokens": 30, "allowed_token_ids": list(allowed)}
    assert token_ids(server, **fields) != expected
    assert (
        token_ids(server, logits_processors=[{"name": "no_repeat_ngram", "args": {"size": size}}], **fields) == expected
    )


@pytest.mark.sanitize
def test_each_choice_has_its_own_state_even_when_preempted(server):
    text = "the quick brown fox jumps over the lazy dog, and then does it again"
    before = server.metric("num_preemptions_total")
    choices = server.complete(n=4, **saying(text))["choices"]
    assert [(choice["text"], choice["finish_reason"]) for choice in choices] == [(text[i:], "stop") for i in range(4)]
    assert server.metric("num_preemptions_total") > before


@pytest.mark.sanitize
def test_plugins_follow_the_bias_and_precede_the_masks(server):
    assert first_choice(server, logit_bias={120: 100}, **saying("ab"))["text"] == "ab"
    error = error_of(server.send("/v1/completions", {"allowed_token_ids": [120], **saying("ab")}), 400)
    assert "no token to draw" in error["message"]


@pytest.mark.sanitize
@pytest.mark.parametrize(("text", "words"), [("a!", "processor failed"), ("a?", "not numbers"), ("a#", "no token")])
def test_a_failure_ends_only_its_request(server, text, words):
    assert words in error_of(server.send("/v1/completions", saying(text)), 400)["message"]
    first, failure = server.stream(**saying(text))
    assert first["choices"][0]["text"] == "a" and words in failure["error"]["message"]
    assert first_choice(server, **saying("ok"))["text"] == "ok"


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("processors", "words"),
    [
        ([{"name": str(built(EXAMPLE))}], "this server has no_repeat_ngram, script"),
        ([{"name": "script"}], "nothing to say in {}, with seed 7"),
        ([{"name": "script", "args": {"say": "a"}}, {"name": "no_repeat_ngram", "args": {"size": 0}}], "N from 1"),
        ([{"name": "script", "args": [1]}], "an object of args"),
        ([{"name": "script", "kwargs": {}}], "an object of args"),
        (["script"], "objects with a name"),
        ([{"name": "script"}] * 9, "at most 8"),
    ],
)
def test_a_bad_selection_is_refused(server, processors, words):
    body = {"prompt": [1], "seed": 7, "stream": True, "logits_processors": processors}
    error = error_of(server.send("/v1/completions", body), 400)
    assert error["param"] == "logits_processors" and words in error["message"]


def test_a_bad_file_stops_the_start(tmp_path):
    def refused(*paths):
        return refusal(tiny_checkpoint("llama"), *(part for path in paths for part in ("--logits-processor", path)))

    assert "No such file" in refused(tmp_path / "missing.so")
    assert "ELF" in refused(SCRIPT)
    assert "loaded already" in refused(built(EXAMPLE), built(EXAMPLE))
    assert "version 99" in refused(build_apart(SCRIPT, tmp_path, "-DVERSION=99"))
    (tmp_path / "source").mkdir()
    (tmp_path / "source/other.c").write_text("int other;\n")
    assert "does not define" in refused(build_apart(tmp_path / "source/other.c", tmp_path))
