"""`tombola inspect`, against the files themselves and against what serving them does."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.checkpoints import CONTEXT, FAMILIES, N_TOKENS, tiny_checkpoint
from support.gguf_files import edited_gguf, tiny_gguf
from support.hub_user import REPO, WEIGHTS, User
from support.mock_hub import Fault, MockHub
from support.server import PROGRAM, TIMEOUT

UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20}


def inspect(model, *flags, env=None, status=0):
    """The report's rows, each a list of its lines. The log is under "log"."""
    command = [PROGRAM, "inspect", model, "--device", "cpu", *map(str, flags)]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == status, done.stderr
    rows = {"log": done.stderr}
    for line in done.stdout.splitlines():
        if label := line[:12].strip():
            lines = rows[label] = []
        lines.append(line[12:])
    return rows


def n_bytes(line):
    number, unit = re.search(r"([\d.]+) (bytes|KiB|MiB)", line).groups()
    return pytest.approx(float(number) * UNITS[unit], rel=0.006)


def classes(rows):
    return {line.split(":")[0]: int(re.search(r": (\d+)", line)[1]) for line in rows["weights"][1:]}


def about_the_model(rows):
    return {label: lines for label, lines in rows.items() if label not in ("log", "model", "device")}


def test_the_sizes_are_the_files_and_follow_the_flags():
    folder = tiny_gguf("Q4_0")[1]  # its widths need no padding
    config, tensors = json.loads((folder / "config.json").read_text()), load_file(folder / WEIGHTS).values()
    rows = inspect(folder)
    assert (rows["family"], rows["runs"], rows["vocabulary"]) == (["llama"], ["yes"], [f"{N_TOKENS} tokens"])
    n_layers, n_kv_heads, head_dim = (config[key] for key in ("num_hidden_layers", "num_key_value_heads", "head_dim"))
    assert rows["layers"][1:] == [
        f"{n_layers} x attention ({config['num_attention_heads']} heads of {head_dim}, {n_kv_heads} KV heads), "
        f"MLP ({config['intermediate_size']})"
    ]
    by_rank = {rank: sum(tensor.size for tensor in tensors if tensor.ndim == rank) for rank in (1, 2)}
    assert classes(rows) == {"F32": by_rank[2], "norms and other vectors": by_rank[1]}
    assert 1 <= n_bytes(rows["weights"][0]).expected / sum(tensor.nbytes for tensor in tensors) < 1.2

    per_token = 2 * (n_layers * n_kv_heads | 1) * head_dim  # the CPU pads a block to an odd number of heads
    assert [*map(n_bytes, rows["KV cache"])] == [4 * per_token, 4 * per_token * CONTEXT]
    narrow = inspect(folder, "--dtype", "bfloat16", "--max-model-len", 64, "--quantization", "int8")
    assert [*map(n_bytes, narrow["KV cache"])] == [2 * per_token, 2 * per_token * 64]
    assert n_bytes(narrow["weights"][0]).expected < 0.4 * n_bytes(rows["weights"][0]).expected


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_described(family):
    folder = tiny_checkpoint(family)
    config, rows = json.loads((folder / "config.json").read_text()), inspect(folder)
    total, *kinds = (int(re.match(r"\d+", line)[0]) for line in rows["layers"])
    assert rows["runs"] == ["yes"] and total == sum(kinds)
    assert total == config.get("num_hidden_layers", config.get("n_layer", total))
    layers, caches = (" ".join(rows[label]) for label in ("layers", "KV cache"))
    assert ("window" in layers) == ("of the last" in caches)
    assert bool(re.search("Mamba|delta|convolution", layers)) == ("recurrent state" in caches)


def test_a_gguf_files_classes():
    path = tiny_gguf("Q4_0", "Q8_0", "IQ4_NL")[0]
    wanted = Counter()
    for tensor in gguf.GGUFReader(path).tensors:
        wanted[tensor.tensor_type.name] += tensor.n_elements
    assert classes(inspect(path)) == {
        "Q4_0 (4-bit integers)": wanted["Q4_0"],
        "Q8_0 (8-bit integers)": wanted["Q8_0"],
        "IQ4_NL (4-bit codes into a table)": wanted["IQ4_NL"],
        "norms and other vectors": wanted["F32"],
    }


@pytest.mark.sanitize
def test_what_would_not_run_says_why(tmp_path):
    folder = shutil.copytree(tiny_checkpoint("llama"), tmp_path / "\x1b[2J")
    tensors = load_file(folder / WEIGHTS)
    save_file({name: np.full_like(tensor, np.nan) for name, tensor in tensors.items()}, folder / WEIGHTS)
    assert inspect(folder)["model"][0].endswith("␛[2J")  # and no weight was read
    assert "more than this model's context" in inspect(folder, "--max-model-len", CONTEXT + 1, status=1)["log"]

    del tensors["model.norm.weight"]
    save_file(tensors, folder / WEIGHTS)
    rows = inspect(folder, status=1)
    assert rows["runs"] == ["no"] and "model.norm.weight is missing" in rows["log"] and "layers" in rows
    (folder / "config.json").write_text('{"model_type": "bert"}')
    rows = inspect(folder, status=1)
    assert rows["runs"] == ["no"] and "bert" in rows["log"]
    assert "runs" not in inspect(tmp_path / "absent", status=1)


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", ["single", "shards", "gguf"])
def test_a_hub_models_weights_are_not_downloaded(tmp_path, kind):
    model, folder = REPO, tiny_checkpoint("llama", max_shard_size="100KB" if kind == "shards" else "1GB")
    local = folder
    if kind == "gguf":
        model, folder = f"{REPO}:Q4_0", tmp_path / "repository"
        folder.mkdir()
        factors = {"rope_freqs.weight": np.full(32, 2, np.float32)}
        local = edited_gguf(tiny_gguf("Q4_0")[0], folder / "a-Q4_0.gguf", {"general.notes": "x" * 70000}, factors)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with MockHub() as hub:
        user = User(hub, tmp_path / "home", folder)
        if kind != "shards":  # a transfer that went on would break there, and be tried again
            name, limit = (WEIGHTS, 64 << 10) if kind == "single" else (local.name, 128 << 10)
            assert (folder / name).stat().st_size > 2 * limit
            hub.faults[name] = Fault(cut_after=limit)
        rows = inspect(model, env=user.env | {"TMPDIR": str(scratch)})
        assert about_the_model(rows) == about_the_model(inspect(local))
        assert "trying again" not in rows["log"]
        assert kind == "shards" or len(hub.downloads(name)) == (1 if kind == "single" else 3)
        assert not user.home.exists() and not any(scratch.iterdir())

        hub.faults.clear()
        user.serve(model=model)
        hub.seen.clear()
        assert about_the_model(inspect(model, env=user.env)) == about_the_model(rows) and hub.seen == []
