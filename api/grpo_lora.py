"""Trains a LoRA with GRPO in PyTorch, on a CPU, with rollouts from Tombola. The toy task is to write digits.

    mkdir -p /tmp/adapters
    scripts/serve HuggingFaceTB/SmolLM2-135M-Instruct --dtype float32 --lora-dir /tmp/adapters
    python api/grpo_lora.py HuggingFaceTB/SmolLM2-135M-Instruct /tmp/adapters

Each step saves the adapter as a new subfolder, and names that as the model of its requests. The server needs no other
word. Every step prints a hash of its rollouts, which a second run with the same seed repeats."""

import argparse
import hashlib
import json
import shutil
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

Choice = dict[str, Any]

PROMPTS = ["The answer is", "My favourite is", "Then she said"]
GROUP_SIZE = 12
UPDATES_PER_STEP = 2
CLIP = 0.2


def reward(text: str) -> float:
    return sum(character in "0123456789" for character in text) / max(len(text), 1)


def sample_groups(url: str, adapter: str, seed: int) -> list[list[Choice]]:
    """One group for each prompt. `ignore_eos` gives a group's choices one length, which spares us the padding."""
    body = {
        "model": adapter,
        "prompt": PROMPTS,
        "seed": [seed * len(PROMPTS) + i for i in range(len(PROMPTS))],
        "n": GROUP_SIZE,
        "max_tokens": 6,
        "ignore_eos": True,
        "logprobs": 0,
        "return_token_ids": True,
    }
    with urllib.request.urlopen(f"{url}/v1/completions", json.dumps(body).encode()) as reply:
        choices = json.load(reply)["choices"]
    return [choices[first : first + GROUP_SIZE] for first in range(0, len(choices), GROUP_SIZE)]


def log_ratios(model: Any, group: list[Choice]) -> torch.Tensor:
    """[choices][tokens]: the policy's logprobs now, less those that the server drew with."""
    ids = torch.tensor([choice["prompt_token_ids"] + choice["token_ids"] for choice in group])
    n_prompt = len(group[0]["prompt_token_ids"])
    logits: torch.Tensor = model(ids).logits[:, n_prompt - 1 : -1]
    logprobs = logits.log_softmax(-1).gather(-1, ids[:, n_prompt:, None])[..., 0]
    return logprobs - torch.tensor([choice["logprobs"]["token_logprobs"] for choice in group])


def update(model: Any, optimizer: torch.optim.Optimizer, groups: list[list[Choice]]) -> float:
    """One step on the clipped objective. Returns the largest gap between the policy's logprobs and the server's."""
    optimizer.zero_grad()
    gap = 0.0
    for group in groups:
        rewards = torch.tensor([reward(choice["text"]) for choice in group])
        advantages = ((rewards - rewards.mean()) / (rewards.std() + 1e-6))[:, None]
        log_ratio = log_ratios(model, group)
        ratio = log_ratio.exp()
        loss: Any = -torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()
        loss.backward()
        gap = max(gap, log_ratio.abs().max().item())
    optimizer.step()
    return gap


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a LoRA of a served model to write digits.")
    parser.add_argument("model", help="the folder or hub id that the server was started with")
    parser.add_argument("lora_dir", type=Path, help="the server's --lora-dir")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--learning-rate", type=float, default=5e-4)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    base = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model: Any = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], arguments.learning_rate)
    for step in range(arguments.steps):
        folder = Path(tempfile.mkdtemp(prefix=f"step-{step}-", dir=arguments.lora_dir))
        model.save_pretrained(folder)
        groups = sample_groups(arguments.url, folder.name, arguments.seed * arguments.steps + step)
        shutil.rmtree(folder)

        # Only before the first update is the policy the one that was sampled.
        gap, *_ = [update(model, optimizer, groups) for _ in range(UPDATES_PER_STEP)]
        mean = sum(reward(choice["text"]) for group in groups for choice in group) / (len(groups) * GROUP_SIZE)
        digest = hashlib.sha256(json.dumps(groups).encode()).hexdigest()[:12]
        print(f"step {step}: reward {mean:.3f}, largest logprob gap {gap:.1e}, rollouts {digest}", flush=True)
    model.save_pretrained(arguments.lora_dir / "digits")
    print('the result is served as the model "digits"')


if __name__ == "__main__":
    main()
