"""Adapters that PEFT has saved, against the logprobs that it gives with them."""

import json
import random
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import reference
from support.adapters import CONFIG, WEIGHTS, peft_adapter, write_adapter
from support.checkpoints import N_TOKENS, TINY, tiny_checkpoint
from support.gguf_files import tiny_gguf
from support.quantized_files import Awq, quantized
from support.server import Server, refusal

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::peft")]

TOKENS = random.Random(5).choices(range(N_TOKENS), k=60)
# Dense, with its matrices stored either way round; experts, stacked either way round; latent attention; hybrids.
USUAL = ["llama", "gpt2", "qwen3_moe", "gpt_oss", "deepseek_v3", "qwen3_next", "granitemoehybrid"]


def scores(server, model):
    (choice,) = server.complete(model=model, prompt=TOKENS, max_tokens=0, echo=True, logprobs=0)["choices"]
    return np.array(choice["logprobs"]["token_logprobs"][1:])


def check(base, adapter, expected=None, *flags, tolerance=reference.TOLERANCE):
    expected = np.load((expected or adapter) / "scores.npy")
    with Server(base, "--threads", 1, "--lora-modules", f"tuned={adapter}", *flags) as server:
        gap, effect = (np.abs(scores(server, model) - expected) for model in ("tuned", ""))
    print(f"largest gap {gap.max():.1e}; the adapter moves a logprob by {effect.mean():.2f} on average")
    assert gap.max() < tolerance and effect.mean() > 5 * gap.mean() + 0.05


@pytest.mark.parametrize("family", [f if f in USUAL else pytest.param(f, marks=pytest.mark.full) for f in TINY])
def test_every_matrix_of_a_family_can_be_adapted(family):
    base = tiny_checkpoint(family)
    check(base, peft_adapter(base, TOKENS, r=5, lora_alpha=7))


def all_linear(_):
    return {"target_modules": "all-linear"}


def test_ranks_and_alphas_follow_their_patterns():
    base = tiny_checkpoint("llama")
    ranks, alphas = (
        {"k_proj": 1, r"^model\.layers\.1\.mlp\..*": 33, "proj": 9},
        {"up_proj|v_proj": 3, "0.mlp.down_proj": 1},
    )
    adapter = peft_adapter(
        base, TOKENS, choose=all_linear, r=6, use_rslora=True, rank_pattern=ranks, alpha_pattern=alphas
    )
    assert {tensor.shape[0] for name, tensor in load_file(adapter / WEIGHTS).items() if "_A" in name} == {1, 6, 33}
    check(base, adapter)


def tied_tables(_):
    return {"target_modules": ["embed_tokens", "q_proj"], "ensure_weight_tying": True}


def test_a_tied_head_may_share_the_embeddings_factors():
    base = tiny_checkpoint("qwen2")
    check(base, peft_adapter(base, TOKENS, choose=tied_tables))


def only_up(_):
    return {"target_modules": [], "target_parameters": ["experts.gate_up_proj"]}


def only_down(_):
    return {"target_modules": [], "target_parameters": ["experts.down_proj"]}


@pytest.mark.parametrize("choose", [only_up, only_down, all_linear])
def test_the_config_says_which_stack_of_experts_is_meant(choose):
    base = tiny_checkpoint("mixtral")
    check(base, peft_adapter(base, TOKENS, choose=choose, r=4, lora_alpha=16, dtype="bfloat16"))


def both_stacks(_):
    return {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}


def test_each_expert_may_be_a_module_of_its_own(tmp_path):
    """As transformers 4 held them, and as SkyRL and vLLM still do."""
    base, rank, n_experts = tiny_checkpoint("qwen3_moe"), 3, TINY["qwen3_moe"]["num_experts"]
    stacked = peft_adapter(base, TOKENS, choose=both_stacks, r=rank, lora_alpha=12)
    tensors = {}
    for name, tensor in load_file(stacked / WEIGHTS).items():
        start, factor = name.split(".experts.")[0], name.split(".")[-2]
        modules = ["gate_proj", "up_proj"] if "base_layer" in name else ["down_proj"]
        for expert in range(n_experts):
            if factor == "lora_A":
                parts = [tensor[expert * rank : (expert + 1) * rank]] * len(modules)
            else:
                parts = np.split(tensor[:, expert::n_experts], len(modules))
            for module, part in zip(modules, parts, strict=True):
                tensors[f"{start}.experts.{expert}.{module}.{factor}.weight"] = np.ascontiguousarray(part)
    check(base, write_adapter(tmp_path, base, rank, tensors=tensors, lora_alpha=12), stacked)


@pytest.mark.parametrize("flags", [("--dtype", "bfloat16"), ("--quantization", "int8")])
def test_a_rounded_base_takes_adapters_too(flags):
    base = tiny_checkpoint("llama")
    check(base, peft_adapter(base, TOKENS, r=5, lora_alpha=7), None, *flags, tolerance=1)


def test_an_adapter_is_served_on_the_base_that_it_names():
    base = tiny_checkpoint("llama")
    adapter = peft_adapter(base, TOKENS, r=5, lora_alpha=7)
    with Server(adapter, "--served-model-name", "tuned") as server:
        listed = [(model["id"], model.get("parent")) for model in server.call("/v1/models")["data"]]
        assert listed == [("tuned", str(base)), (str(base), None)]
        assert np.abs(scores(server, "") - np.load(adapter / "scores.npy")).max() < reference.TOLERANCE
        assert np.abs(scores(server, str(base)) - reference.scores(base, TOKENS)).max() < reference.TOLERANCE


def test_a_folder_that_holds_a_model_too_is_the_base(tmp_path):
    base = tiny_checkpoint("llama")
    adapter = peft_adapter(base, TOKENS, r=5, lora_alpha=7)
    folder = shutil.copytree(adapter, shutil.copytree(base, tmp_path / "both"), dirs_exist_ok=True)
    config = json.loads((folder / CONFIG).read_text())
    (folder / CONFIG).write_text(json.dumps(config | {"base_model_name_or_path": str(tmp_path / "gone")}))
    with Server(folder) as server:
        assert np.abs(scores(server, "") - np.load(adapter / "scores.npy")).max() < reference.TOLERANCE
    (folder / "config.json").unlink()
    assert "gone is neither a folder nor a hub id" in refusal(folder)


def test_saved_embeddings_must_be_the_bases_own():
    adapter = peft_adapter(tiny_checkpoint("llama"), TOKENS, r=5, lora_alpha=7)
    message = refusal(tiny_checkpoint("llama", seed=1), "--lora-modules", f"tuned={adapter}")
    assert "embed_tokens.base_layer.weight would replace the served model's" in message


def test_a_checkpoint_that_is_stored_quantized_takes_adapters():
    """PEFT adapts its widened twin."""
    stored, twin = quantized(tiny_checkpoint("llama", hidden_size=96, intermediate_size=64), Awq())
    check(stored, peft_adapter(twin, TOKENS, choose=all_linear), None, "--dtype", "float32")


def test_a_gguf_file_takes_adapters_though_its_rows_are_in_another_order():
    stored, twin = tiny_gguf("F16")
    check(stored, peft_adapter(twin, TOKENS, choose=all_linear), None, "--dtype", "float32")
