"""What transformers computes for a checkpoint, and the same figures from our server."""

import functools

import numpy as np

TOLERANCE = 2e-3


@functools.lru_cache(maxsize=2)
def load(model, dtype="float32"):
    import torch
    import transformers

    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    # Only eager attention has soft caps and sinks.
    config = transformers.AutoConfig.from_pretrained(model)
    kind = transformers.AutoModelForImageTextToText if "text_config" in config else transformers.AutoModelForCausalLM
    eager = {"attn_implementation": "eager"} if config.model_type in ("gemma2", "gpt_oss") else {}
    loaded, report = kind.from_pretrained(model, dtype=getattr(torch, dtype), output_loading_info=True, **eager)
    assert not report["missing_keys"]
    return loaded.eval()


def scores(model, tokens, dtype="float32"):
    """The logprob of each token but the first."""
    import torch

    ids = torch.tensor([tokens])
    with torch.no_grad():
        logprobs = load(model, dtype)(ids).logits[0, :-1].float().log_softmax(-1)
    return logprobs.gather(1, ids[0, 1:, None])[:, 0].double().numpy()


def greedy(model, tokens, count, *, guidance_scale=None, negative_prompt=None, suppress_tokens=None):
    """Exactly `count` tokens, end tokens or not."""
    import torch

    ids = torch.tensor([tokens])
    output = load(model).generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        max_new_tokens=count,
        eos_token_id=None,
        pad_token_id=0,
        guidance_scale=guidance_scale,
        negative_prompt_ids=torch.tensor([negative_prompt]) if negative_prompt else None,
        suppress_tokens=suppress_tokens or None,
    )
    return output[0, len(tokens) :].tolist()


def served_scores(server, tokens):
    (choice,) = server.complete(prompt=tokens, max_tokens=0, echo=True, logprobs=0)["choices"]
    first, *rest = choice["logprobs"]["token_logprobs"]
    assert first is None and len(rest) == len(tokens) - 1
    return np.array(rest)


def served_greedy(server, tokens, count, **fields):
    """The whole choice, with its `token_ids`."""
    reply = server.complete(
        prompt=tokens, max_tokens=count, temperature=0, ignore_eos=True, return_token_ids=True, **fields
    )
    return reply["choices"][0]
