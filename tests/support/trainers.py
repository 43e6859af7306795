"""What the tests of the trainers' routes share."""

import base64
import io

import numpy as np
from support import reference
from support.server import COMMON_FLAGS

GENERATE = "/inference/v1/generate"
DEVICE_REPORTS = "cuda" not in COMMON_FLAGS


def generate(server, tokens, **sampling_params):
    return server.call(GENERATE, {"token_ids": tokens, "sampling_params": {"ignore_eos": True, **sampling_params}})


def array_of(text):
    return np.load(io.BytesIO(base64.b64decode(text, validate=True)))


def drawn_logprobs(choice):
    return [entry["logprob"] for entry in choice["logprobs"]["content"]]


def reference_logprobs(model, tokens):
    """[position][token], by transformers."""
    import torch

    with torch.no_grad():
        return reference.load(model)(torch.tensor([tokens])).logits[0].double().log_softmax(-1).numpy()


def reference_experts(model, tokens):
    """[position][layer][chosen], ascending, as transformers hands them to its experts. A dense layer has zeros."""
    import torch

    loaded, chosen = reference.load(model), {}
    layer_of = {module: int(name.split(".")[2]) for name, module in loaded.named_modules() if name.endswith(".experts")}

    def note(module, inputs):
        chosen[layer_of[module]] = inputs[1]

    hooks = [module.register_forward_pre_hook(note) for module in layer_of]
    with torch.no_grad():
        loaded(torch.tensor([tokens]))
    for hook in hooks:
        hook.remove()
    none = torch.zeros_like(next(iter(chosen.values())))
    layers = [chosen.get(layer, none) for layer in range(loaded.config.num_hidden_layers)]
    return torch.stack(layers, 1).sort(-1).values.numpy()
