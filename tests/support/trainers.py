"""What the tests of the trainers' routes share."""

import base64
import io

import numpy as np
from support import reference

GENERATE = "/inference/v1/generate"


def generate(server, tokens, **sampling_params):
    return server.call(GENERATE, {"token_ids": tokens, "sampling_params": {"ignore_eos": True, **sampling_params}})


def every_report(server, *, has_experts):
    """All that must be the same from any server with this fingerprint."""
    prompt = list(range(3, 24))
    asked = {"max_tokens": 3, "n": 2, "seed": 1, "top_p": 0.8, "logprobs_mode": "processed"}
    asked |= {"return_sampling_mask": True, "return_routed_experts": has_experts}
    asked |= {"logprob_token_ids": list(range(0, 256, 4)), "prompt_logprob_token_ids": [[t, -1, 5] for t in prompt[1:]]}
    whole = generate(server, prompt, **asked)
    assert all(choice["sampling_mask"] and ("routed_experts" in choice) == has_experts for choice in whole["choices"])
    fingerprint = server.complete(prompt=[1], max_tokens=0)["system_fingerprint"]
    return fingerprint, whole["choices"], whole["prompt_token_id_logprobs"]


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
