"""measure.py PLAN NAME [ARGUMENT...]: takes one measurement, and prints it as JSON after "result:".

Each gets a process of its own, so that it can crash or be stopped alone, and leaves no device memory behind."""

import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import workloads
from plan import FORWARD_MODEL, PLANS, SERVED_MODEL, SPARSE_MODEL, TESTED_LAYERS, Batch, Plan
from servers import Server

N_SERVED_ROUNDS = 3


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def gpu_query(fields: str) -> list[str]:
    return ["nvidia-smi", "--id=0", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]


def machine(plan: Plan) -> Any:
    fields = ["name", "compute_cap", "memory.total", "driver_version"]
    values = ["emulated", "9.0", "1024", "none"]
    if not plan.rehearsal:
        values = output_of(*gpu_query(",".join(fields))).split(", ")
    software = {name: version(name) for name in ("torch", "transformers")}
    return dict(zip(fields, values, strict=True)) | software | {"nvcc": output_of("nvcc", "--version").splitlines()[-2]}


def checkpoints(plan: Plan, *wanted: str) -> Any:
    """Each is NAME or NAME:LAYERS. One that an earlier call wrote is kept."""
    parts = (text.partition(":") for text in wanted)
    return [str(plan.checkpoint(name, int(n_layers) if n_layers else None)) for name, _, n_layers in parts]


def limits(plan: Plan) -> Any:
    """The device's bandwidth and bfloat16 rate, and PyTorch's time to sort the sampler's logits."""
    import torch

    def seconds(work: Callable[[], object]) -> float:
        times = []
        for _ in range(plan.n_rounds):
            start = time.perf_counter()
            for _ in range(10):
                work()
            getattr(torch, plan.torch_device).synchronize()
            times.append((time.perf_counter() - start) / 10)
        return statistics.median(times)

    side = plan.matrix_side
    with torch.device(plan.torch_device):
        source, target = torch.randn(2, 8 * side * side)
        a, b = torch.randn(2, side, side, dtype=torch.bfloat16)
        logits = torch.randn(max(plan.sampler_rows), plan.n_vocab)

    def sort_seconds(n_rows: int) -> float:
        return seconds(lambda: logits[:n_rows].sort(descending=True))

    return {
        "bytes_per_second": 2 * source.nbytes / seconds(lambda: target.copy_(source)),
        "flops_per_second": 2 * side**3 / seconds(lambda: a @ b.T),
        "sort_seconds": {n_rows: sort_seconds(n_rows) for n_rows in plan.sampler_rows},
    }


def sampler(plan: Plan) -> Any:
    lines = output_of(plan.tool("sampler_time"), plan.n_rounds, plan.n_vocab, *plan.sampler_rows).splitlines()
    return {name: float(seconds) for name, seconds in map(str.split, lines)}


def cost(config: dict[str, Any], batch: Batch, weight_bits: float = 16) -> dict[str, float]:
    """The least that a forward pass must read and compute. Only the last token of a sequence gets logits.
    Rows are taken to choose their experts evenly and independently. A head keeps at least 8.5 bits."""
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    width, n_layers = config["hidden_size"], config["num_hidden_layers"]
    n_used = n_read = config["intermediate_size"]
    if n_chosen := config.get("num_experts_per_tok"):
        n_experts, mlp_width = config.get("num_experts") or config["num_local_experts"], config["moe_intermediate_size"]
        n_used = mlp_width * n_chosen
        n_read = mlp_width * n_experts * (1 - (1 - n_chosen / n_experts) ** (batch.n_sequences * batch.n_tokens))
    body, stored = (n_layers * width * (2 * queries + 2 * keys + 3 * count) for count in (n_used, n_read))
    head = config["vocab_size"] * width
    cached = batch.n_sequences * (batch.depth + batch.n_tokens) * n_layers * 2 * keys
    attention = n_layers * 2 * queries * (batch.depth + (batch.n_tokens + 1) / 2)
    flops = 2 * batch.n_sequences * (batch.n_tokens * (body + attention) + head)
    return {"bytes": (stored * weight_bits + head * max(weight_bits, 8.5)) / 8 + 2 * cached, "flops": flops}


def time_batches(plan: Plan, folder: Path, batches: tuple[tuple[Batch, float], ...], mode: str) -> Any:
    config = json.loads((folder / "config.json").read_text())
    room = 0.8 * float(machine(plan)["memory.total"]) * 2**20
    costs = {str(batch): cost(config, batch, 4.5 if mode == "int4" else 16) for batch, _ in batches}
    fitting = [name for name in costs if costs[name]["bytes"] < room]
    lines = output_of(plan.tool("forward_time"), plan.n_rounds, mode, folder, *fitting).splitlines()
    return {name: costs[name] | {"seconds": float(seconds)} for name, seconds in map(str.split, lines)}


def forward(plan: Plan) -> Any:
    return time_batches(plan, plan.checkpoint(FORWARD_MODEL), plan.batches, "pinned")


def unpinned_forward(plan: Plan) -> Any:
    return time_batches(plan, plan.checkpoint(FORWARD_MODEL), plan.batches, "unpinned")


def int4_forward(plan: Plan) -> Any:
    return time_batches(plan, plan.checkpoint(FORWARD_MODEL), plan.int4_batches, "int4")


def sparse_forward(plan: Plan) -> Any:
    return time_batches(plan, plan.checkpoint(SPARSE_MODEL, TESTED_LAYERS), plan.sparse_batches, "pinned")


def idle_share(plan: Plan, server: Server, bodies: list[workloads.Body]) -> float:
    """The driver samples several times a second, so each client sends one request after another meanwhile."""
    command = ["echo", "100"] if plan.rehearsal else [*gpu_query("utilization.gpu"), "--loop-ms=200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            with server.awake(), ThreadPoolExecutor(plan.n_clients) as clients:
                list(clients.map(server.complete, bodies))
        finally:
            watcher.terminate()
        busy = [float(line) for line in watcher.communicate()[0].split()]
    ramp = len(busy) // 4
    return 1 - statistics.mean(busy[ramp : len(busy) - ramp]) / 100


def served(plan: Plan) -> Any:
    generator = random.Random(1)
    command = [str(plan.programs / "tombola"), "serve", str(plan.checkpoint(SERVED_MODEL)), "--device", "cuda"]
    # It leaves our process group, and would hold the device's memory if we were killed for taking too long.
    server = Server("tombola", ["setpriv", "--pdeathsig", "KILL", *command, "--no-speculation"])
    try:
        _, *rates = (
            server.rate(workloads.batch(generator, plan.n_clients), "completion_tokens")
            for _ in range(1 + N_SERVED_ROUNDS)
        )
        idle = idle_share(plan, server, workloads.batch(generator, plan.n_clients * 2 * plan.n_rounds))
    finally:
        server.stop()
    return {"tokens_per_second": statistics.median(rates), "idle": idle}


def generate_batch(plan: Plan) -> Any:
    """The same prompts and lengths, in process. All rows sample with no filter, which costs it least."""
    import torch
    import transformers

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(plan.checkpoint(SERVED_MODEL), dtype=torch.bfloat16)
    model.to(plan.torch_device).eval()
    config_class: Any = transformers.GenerationConfig
    cache = transformers.ContinuousBatchingConfig(num_blocks=2 * plan.n_clients, max_batch_tokens=32 * plan.n_clients)
    generator, rates = random.Random(1), []
    for _ in range(1 + N_SERVED_ROUNDS):
        bodies = workloads.batch(generator, plan.n_clients)
        length = bodies[0]["max_tokens"]
        config = config_class(max_new_tokens=length, do_sample=True, top_k=0, eos_token_id=-1, pad_token_id=0)
        prompts = [body["prompt"] for body in bodies]
        outputs = model.generate_batch(prompts, config, cache, persistent_manager=True).values()
        # By its own clock, which leaves out starting and stopping its worker.
        seconds = max(output.lifespan[1] for output in outputs) - min(output.created_time for output in outputs)
        total = sum(len(output.generated_tokens) for output in outputs)
        if total != length * len(bodies):
            raise RuntimeError(f"generate_batch made {total} tokens, not {length * len(bodies)}")
        rates.append(total / seconds)
    model.destroy_cached_continuous_batching_manager()
    return {"tokens_per_second": statistics.median(rates[1:])}


if __name__ == "__main__":
    print("\nresult:", json.dumps(globals()[sys.argv[2]](PLANS[sys.argv[1]], *sys.argv[3:])))
