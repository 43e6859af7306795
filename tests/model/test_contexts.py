"""The context and the RoPE that follow from a config, however it spells them."""

import numpy as np
import pytest
from support import reference
from support.checkpoints import CONTEXT, N_TOKENS, TINY, tiny_checkpoint
from support.model_files import ABSENT, copy_of
from support.server import Server, refusal
from support.tiny_families import YARN_ROPE

PROMPT = np.random.default_rng(1).integers(N_TOKENS, size=150).tolist()


def context_of(server):
    return server.call("/v1/models")["data"][0]["max_model_len"]


def worst_error(server, folder, prompt=PROMPT):
    return np.abs(reference.served_scores(server, prompt) - reference.scores(folder, prompt)).max()


def test_linear_rope_multiplies_the_context(tmp_path):
    older = {"rope_parameters": ABSENT, "rope_scaling": {"type": "linear", "factor": 4.0}}
    folder = copy_of(tiny_checkpoint("llama"), tmp_path / "model", max_position_embeddings=50, **older)
    with Server(folder) as server:
        assert context_of(server) == 200
        assert worst_error(server, folder) < reference.TOLERANCE


def test_yarn_reaches_past_the_stated_context_only_when_asked(tmp_path):
    folder = copy_of(
        tiny_checkpoint("llama"), tmp_path / "model", max_position_embeddings=64, rope_parameters=YARN_ROPE
    )
    with Server(folder) as server:
        assert context_of(server) == 64 and "reaches 1024 tokens" in server.log
    with Server(folder, "--max-model-len", 1024) as server:
        assert worst_error(server, folder) < reference.TOLERANCE
    assert "1024 tokens" in refusal(folder, "--max-model-len", 1025)


def test_max_model_len_chooses_the_factors_of_longrope(tmp_path):
    """transformers goes by each prompt's length: the long factors for PROMPT, and the short ones for its start."""
    scaling = {key: TINY["phi3"]["rope_parameters"][key] for key in ("short_factor", "long_factor")}
    older = {"rope_parameters": ABSENT, "rope_scaling": {"type": "longrope", **scaling}, "partial_rotary_factor": 0.75}
    folder = copy_of(tiny_checkpoint("phi3"), tmp_path / "model", original_max_position_embeddings=100, **older)
    with Server(folder) as short, Server(folder, "--max-model-len", 200) as long:
        assert context_of(short) == 100 and f"reaches {CONTEXT} tokens" in short.log
        assert worst_error(short, folder, PROMPT[:90]) < reference.TOLERANCE
        assert worst_error(long, folder) < reference.TOLERANCE
        assert worst_error(long, folder, PROMPT[:90]) > 10 * reference.TOLERANCE
        assert len({server.complete(prompt="a", max_tokens=1)["system_fingerprint"] for server in (short, long)}) == 2


def test_gpt2_may_spell_its_sizes_as_other_families_do(tmp_path):
    spellings = {
        "n_embd": "hidden_size",
        "n_head": "num_attention_heads",
        "n_layer": "num_hidden_layers",
        "n_positions": "max_position_embeddings",
    }
    changes = dict.fromkeys(spellings, ABSENT) | {other: TINY["gpt2"][key] for key, other in spellings.items()}
    folder = copy_of(tiny_checkpoint("gpt2"), tmp_path / "model", **changes)
    with Server(folder) as server:
        assert context_of(server) == CONTEXT and "config.json has keys" not in server.log
        assert worst_error(server, folder) < reference.TOLERANCE


@pytest.mark.parametrize("key", ["rope_parameters", "rope_scaling"])
def test_one_rope_for_all_of_olmo_gives_its_base_to_the_layers_with_a_window(tmp_path, key):
    original = tiny_checkpoint("olmo3")
    with Server(copy_of(original, tmp_path / "model", **{"rope_parameters": ABSENT, key: YARN_ROPE})) as server:
        assert worst_error(server, original) < reference.TOLERANCE
