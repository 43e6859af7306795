"""trl_async.py URL MODEL FOLDER: two weight syncs as TRL's async GRPO makes them, with its own client and rollout loop.
Prints a line of JSON with what came back, and with PEFT's logprobs of the same tokens."""

import asyncio
import json
import multiprocessing
import queue
import sys

import aiohttp
import peft
import requests
import torch
import transformers
from accelerate import PartialState
from datasets import Dataset
from trl.generation.async_vllm_client import AsyncVLLMClient
from trl.trainer.async_grpo_trainer import AsyncGRPOConfig, AsyncRolloutLoop, select_adapter_sync

URL, MODEL, FOLDER = sys.argv[1:]
PROMPT, TEMPERATURE, TOP_K = list(range(40, 60)), 0.8, 10
TOKENIZER = transformers.AutoTokenizer.from_pretrained(MODEL)


def rollout_loop(config, version):
    return AsyncRolloutLoop(
        config,
        MODEL,
        Dataset.from_list([{"prompt": "a"}]),
        [lambda completions, **_: [0.0] * len(completions)],
        TOKENIZER,
        eos_token_ids=[0],
        rollout_buffer=queue.Queue(),
        model_version_value=version,
        token_allowance=multiprocessing.Value("q", 0),
        heartbeat_value=multiprocessing.Value("d", 0),
        failed_event=multiprocessing.Event(),
        exception_info_queue=queue.Queue(),
        metrics_queue=queue.Queue(),
        lora_name="policy",
    )


def expected_logprobs(model, turn):
    """Over each draw's mask, or else the ids that the tokenizer has."""
    with torch.no_grad():
        logits = model(torch.tensor([PROMPT + turn.output_ids])).logits[0, len(PROMPT) - 1 : -1] / TEMPERATURE
    masks = turn.output_sampling_mask or [slice(len(TOKENIZER))] * len(logits)
    rows = zip(logits, turn.output_ids, masks, strict=True)
    return [float(row[token] - row[kept].logsumexp(0)) for row, token, kept in rows]


async def main():
    PartialState()
    settings = {
        "vllm_server_base_url": URL,
        "temperature": TEMPERATURE,
        "max_completion_length": 12,
        "max_staleness": 1,
    }
    settings |= {"use_cpu": True, "bf16": False, "output_dir": FOLDER}
    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules="all-linear")).eval()
    client = AsyncVLLMClient(URL, timeout=120)
    client.wait_for_server_ready()
    config, version = AsyncGRPOConfig(**settings), multiprocessing.Value("i", 0)
    report = {
        "syncs_adapters": select_adapter_sync(client.get_server_info(), model, config),
        "facts": [client.get_dtype(), client.get_world_size(), client.get_max_model_len()],
        "turns": [],
    }
    # The second samples with top-k, which TRL sends to /inference/v1/generate.
    loops = [rollout_loop(config, version), rollout_loop(AsyncGRPOConfig(**settings, top_k=TOP_K), version)]
    torch.manual_seed(0)
    async with aiohttp.ClientSession() as session:
        for loop in loops:
            loop.session = session
        await loops[0]._check_sampling_replay()
        for version.value in (1, 2):
            for name, tensor in model.named_parameters():
                if "lora_B" in name:
                    tensor.data.normal_(0, 0.1)
            name = f"policy-v{version.value}"
            client.pause()
            model.save_pretrained(f"{FOLDER}/{name}")
            client.load_lora_adapter(name, f"{FOLDER}/{name}")
            turns = asyncio.gather(*(loop.generate_one_turn(PROMPT) for loop in loops))
            report["was_paused"] = requests.get(f"{URL}/is_paused").json()["is_paused"]
            await asyncio.to_thread(client.resume)
            for turn in await turns:
                got = {"logprobs": turn.output_log_probs, "mask": turn.output_sampling_mask}
                report["turns"].append(got | {"expected": expected_logprobs(model, turn)})
    client.unload_lora_adapter("policy-v1")
    try:
        client.init_weight_transfer_engine({})
    except Exception as refusal:
        report["transfer"] = str(refusal)
    print(json.dumps(report))


asyncio.run(main())
