"""Real models, fetched by their hub ids, against transformers."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import reference
from support.checkpoints import real_shape_checkpoint
from support.server import ROOT, Server

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
N_SCORED, N_GENERATED = 500, 24


class Subject:
    def __init__(self, model):
        import transformers

        self.model = model
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        text = " ".join((ROOT / "LICENSE").read_text().split())
        self.tokens = self.tokenizer.encode(text[:4000])[: N_SCORED + 1]
        assert len(self.tokens) == N_SCORED + 1
        self.exact = reference.scores(model, self.tokens)


@pytest.fixture(scope="module", params=MODELS)
def subject(request):
    return Subject(request.param)


@pytest.fixture(scope="module")
def float32_server(subject):
    with Server(subject.model, "--dtype", "float32") as server:
        yield server


def test_float32_scores_match(subject, float32_server):
    errors = np.abs(reference.served_scores(float32_server, subject.tokens) - subject.exact)
    print(f"{subject.model}: largest error {errors.max():.1e}, mean {errors.mean():.1e}")
    assert errors.max() < reference.TOLERANCE


@pytest.mark.parametrize("scale, negative", [(None, None), (1.5, None), (2.0, "A dull report on taxes")])
def test_greedy_text_matches(subject, float32_server, scale, negative):
    prompt, encode = "The old lighthouse keeper opened the door and", subject.tokenizer.encode
    expected = reference.greedy(
        subject.model, encode(prompt), N_GENERATED, guidance_scale=scale, negative_prompt=negative and encode(negative)
    )
    choice = reference.served_greedy(
        float32_server, prompt, N_GENERATED, guidance_scale=scale, negative_prompt=negative
    )
    assert choice["token_ids"] == expected
    assert choice["text"] == subject.tokenizer.decode(expected, skip_special_tokens=True)


# On a CPU without bfloat16 instructions, PyTorch takes minutes over GPT-2's layout.
@pytest.mark.parametrize("subject", [MODELS[0], pytest.param(MODELS[1], marks=pytest.mark.full)], indirect=True)
def test_bfloat16_is_no_worse_than_in_transformers(subject):
    with Server(subject.model, "--dtype", "bfloat16") as server:
        ours = np.abs(reference.served_scores(server, subject.tokens) - subject.exact).mean()
    theirs = np.abs(reference.scores(subject.model, subject.tokens, "bfloat16") - subject.exact).mean()
    print(f"{subject.model}: mean error {ours:.4f}, and {theirs:.4f} in transformers")
    assert ours <= theirs


@pytest.mark.full
def test_a_real_mixture_of_experts_matches():
    """Below float32, a near tie in a router may fall the other way, so those are judged by the mean."""
    subject = Subject("ibm-granite/granite-3.1-1b-a400m-instruct")
    reference.load.cache_clear()  # 5 GB
    errors = {}
    for flag, value in ("--dtype", "float32"), ("--dtype", "bfloat16"), ("--quantization", "int8"):
        with Server(subject.model, flag, value, "--device", "cpu", "--max-model-len", 1024) as server:
            errors[value] = np.abs(reference.served_scores(server, subject.tokens) - subject.exact)
        print(f"{value}: largest error {errors[value].max():.1e}, mean {errors[value].mean():.1e}")
    assert errors["float32"].max() < reference.TOLERANCE
    assert errors["bfloat16"].mean() < 0.05 and errors["int8"].mean() < 0.15


def test_memory_stays_near_one_copy_of_the_weights():
    """The embedding is tied, and is large enough that a second copy of it would show."""
    folder = real_shape_checkpoint("Qwen2.5-0.5B", num_hidden_layers=10)
    weights_mb = (folder / "model.safetensors").stat().st_size / 1e6
    with Server(folder, "--device", "cpu") as server:
        server.complete(prompt="Hello", max_tokens=2)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        assert "model.safetensors" not in Path(f"/proc/{server.process.pid}/maps").read_text()
    peak_mb = int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 / 1e6
    print(f"peak memory {peak_mb:.0f} MB for {weights_mb:.0f} MB of weights")
    assert peak_mb < weights_mb + 150


@pytest.mark.full
@pytest.mark.parametrize("name", ["Qwen3-0.6B", "Qwen2.5-0.5B", "Llama-3.2-1B", "TinyLlama-1.1B", "Mistral-7B-v0.3"])
def test_two_layers_of_a_real_shape_match(name):
    folder = real_shape_checkpoint(name, num_hidden_layers=2, vocab_size=8000)
    tokens = np.random.default_rng(2).integers(8000, size=N_SCORED + 1).tolist()
    with Server(folder, "--dtype", "float32") as server:
        error = np.abs(reference.served_scores(server, tokens) - reference.scores(folder, tokens)).max()
    print(f"{name}: largest error {error:.1e}")
    assert error < reference.TOLERANCE
