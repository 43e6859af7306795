"""LoRA adapters with random weights: those that PEFT itself writes and scores, and plain ones, quick to make."""

import copy
import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from support import reference
from support.checkpoints import cached_folder

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
MLP = ("gate_proj", "up_proj", "down_proj")


def every_target(model):
    """LoraConfig's arguments for all that PEFT can adapt in a model: modules, experts and routers."""
    import torch
    from transformers.pytorch_utils import Conv1D

    modules, parameters = set(), set()
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding | Conv1D):
            modules.add(name)
        elif not isinstance(module, torch.nn.Conv1d):
            own = module.named_parameters(recurse=False)
            parameters |= {f"{name}.{leaf}" for leaf, tensor in own if tensor.ndim > 1 and "bias" not in leaf}
    if model.config.model_type == "nemotron_h":  # PEFT refuses it
        modules = {name for name in modules if not name.endswith("out_proj")}
    return {"target_modules": sorted(modules), "target_parameters": sorted(parameters) or None}


def peft_adapter(base, tokens, *, choose=every_target, dtype="float32", **settings) -> Path:
    """Saved by PEFT, with `choose(model)` and `settings` as its config. scores.npy has the logprobs of `tokens`
    that PEFT gives with it."""

    def write(folder):
        import peft
        import torch

        model = copy.deepcopy(reference.load(base))
        model = peft.get_peft_model(model, peft.LoraConfig(**choose(model), **settings))
        generator = torch.Generator().manual_seed(0)
        for name, tensor in model.named_parameters():
            if "lora_" in name:
                spread = tensor.shape[1] ** -0.5 if "lora_A" in name else 0.08
                tensor.data = tensor.data.normal_(0, spread, generator=generator).to(getattr(torch, dtype))
        model.save_pretrained(folder)
        ids = torch.tensor([tokens])
        with torch.no_grad():
            logits = model.float().eval()(ids).logits
        np.save(folder / "scores.npy", logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0].numpy())

    source = Path(__file__).read_text()
    return cached_folder(
        "adapter", [str(base), tokens, choose.__name__, dtype, settings, version("peft"), source], write
    )


def llama_factors(base, rank, seed, modules=ATTENTION + MLP):
    """The tensors of an adapter for a model of Llama's shape."""
    config = json.loads((Path(base) / "config.json").read_text())
    width, ffn, n_heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head_dim = config.get("head_dim") or width // n_heads
    queries, keys = n_heads * head_dim, config["num_key_value_heads"] * head_dim
    n_outputs = dict(zip(ATTENTION + MLP, (queries, keys, keys, width, ffn, ffn, width), strict=True))
    generator = np.random.default_rng(seed)
    tensors = {}
    for layer in range(config["num_hidden_layers"]):
        for module in modules:
            name = f"base_model.model.model.layers.{layer}.{'mlp' if module in MLP else 'self_attn'}.{module}"
            n_inputs = {"o_proj": queries, "down_proj": ffn}.get(module, width)
            tensors[f"{name}.lora_A.weight"] = generator.standard_normal((rank, n_inputs), np.float32) * n_inputs**-0.5
            tensors[f"{name}.lora_B.weight"] = generator.standard_normal((n_outputs[module], rank), np.float32) * 0.1
    return tensors


def write_adapter(folder, base, rank=4, seed=0, *, tensors=None, **settings) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": rank, "lora_alpha": rank, **settings}
    (folder / CONFIG).write_text(json.dumps(config))
    save_file(llama_factors(base, rank, seed) if tensors is None else tensors, folder / WEIGHTS)
    return folder
