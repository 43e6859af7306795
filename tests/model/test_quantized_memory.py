"""Quantized weights take about as much memory as their file."""

import re
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file
from support.checkpoints import real_shape_checkpoint
from support.model_files import edit_json
from support.quantized_files import Awq, CompressedTensors, Fp8, Gptq, write_tensors
from support.server import Server

ENCODERS = {
    "int4": CompressedTensors({"Linear": "W4A16"}),
    "int4 by channel": CompressedTensors({"Linear": {"num_bits": 4, "strategy": "channel"}}),
    "gptq": Gptq(group_size=128, sym=True),
    "gptq in activation order": Gptq(group_size=128, desc_act=True),
    "awq": Awq(group_size=128),
    "NVFP4": CompressedTensors({"Linear": "NVFP4A16"}),
    "MXFP4": CompressedTensors({"Linear": "MXFP4A16"}),
    "fp8 by block": Fp8((128, 128)),
    "fp8 by channel": Fp8("channel"),
}


@pytest.mark.full
@pytest.mark.parametrize("name", ENCODERS)
def test_more_layers_take_what_they_add_to_the_file(tmp_path, name):
    source, encoder = real_shape_checkpoint("Qwen3-0.6B", num_hidden_layers=1, vocab_size=1024), ENCODERS[name]
    folder = shutil.copytree(source, tmp_path / "model")
    first, sizes = {}, []
    for key, weight in load_file(source / "model.safetensors").items():
        first |= encoder(key, weight.float())[0] if "_proj" in key else {key: weight}
    for n_layers in 4, 28:
        write_tensors(folder, {key.replace(".0.", f".{i}."): first[key] for key in first for i in range(n_layers)})
        edit_json(folder / "config.json", quantization_config=encoder.config, num_hidden_layers=n_layers)
        with Server(folder, "--kv-cache-tokens", 16) as server:
            status = Path(f"/proc/{server.process.pid}/status").read_text()
        resident = int(re.search(r"RssAnon:\s*(\d+)", status)[1]) << 10
        sizes.append((resident, (folder / "model.safetensors").stat().st_size))
    shutil.rmtree(folder)
    ratio = (sizes[1][0] - sizes[0][0]) / (sizes[1][1] - sizes[0][1])
    print(f"{name}: {ratio:.3f} of the file")
    assert 0.9 < ratio < 1.1
