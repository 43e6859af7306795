"""A policy-gradient loop in PyTorch whose rollouts come from Tombola: sample, step, save, reload.

    scripts/serve HuggingFaceTB/SmolLM2-135M-Instruct --dtype float32 --enable-weight-reload
    python api/policy_gradient.py HuggingFaceTB/SmolLM2-135M-Instruct

The toy task is to write digits. The server must run on this machine, since it reads the saved weights from disk."""

import argparse
import json
import tempfile
import urllib.request
from typing import Any

import torch
from transformers import AutoModelForCausalLM

PROMPT = "The answer is"
TEMPERATURE = 1.2


def post(url: str, **body: Any) -> Any:
    with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
        return json.load(reply)


def reward(text: str) -> float:
    return sum(character in "0123456789" for character in text) / max(len(text), 1)


def sample(url: str, seed: int) -> list[dict[str, Any]]:
    """`ignore_eos` gives every choice one length, which spares this example the padding.

    The `n` choices of a prompt are independent. A list of prompts would need a list of seeds, or none: prompts that
    share a seed share their random numbers."""
    reply = post(
        f"{url}/v1/completions",
        prompt=PROMPT,
        n=32,
        max_tokens=6,
        ignore_eos=True,
        temperature=TEMPERATURE,
        seed=seed,
        logprobs=0,
        logprobs_mode="processed",
        return_token_ids=True,
    )
    return list(reply["choices"])


def policy_logprobs(model: Any, choices: list[dict[str, Any]]) -> torch.Tensor:
    """[choices][tokens], of the distribution that the server drew from."""
    ids = torch.tensor([choice["prompt_token_ids"] + choice["token_ids"] for choice in choices])
    n_prompt = len(choices[0]["prompt_token_ids"])
    logits: torch.Tensor = model(ids).logits[:, n_prompt - 1 : -1]
    return (logits / TEMPERATURE).log_softmax(-1).gather(-1, ids[:, n_prompt:, None])[..., 0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a served model to write digits.")
    parser.add_argument("model", help="the folder or hub id that the server was started with")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--learning-rate", type=float, default=3e-5)
    arguments = parser.parse_args()

    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), lr=arguments.learning_rate)
    with tempfile.TemporaryDirectory() as folder:
        for step in range(arguments.steps):
            choices = sample(arguments.url, seed=step)
            rewards = torch.tensor([reward(choice["text"]) for choice in choices])
            logprobs = policy_logprobs(model, choices)
            served = torch.tensor([choice["logprobs"]["token_logprobs"] for choice in choices])
            gap = (logprobs.detach() - served).abs().max()
            print(f"step {step}: reward {rewards.mean():.3f}, largest logprob gap {gap:.1e}", flush=True)

            advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
            loss: Any = -(advantages[:, None] * logprobs).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

            model.save_pretrained(folder)
            post(f"{arguments.url}/update_weights", weight_dir=folder)


if __name__ == "__main__":
    main()
