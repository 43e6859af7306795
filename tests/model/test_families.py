"""What holds for every family: its keys are accounted for, and only its own file knows of it."""

import json
import re

import pytest
from support.checkpoints import TINY, tiny_checkpoint
from support.mixed_requests import bits
from support.model_files import copy_of
from support.server import ROOT, Server

WARNING = "config.json has keys"


def test_every_family_has_a_file_and_a_tiny_model():
    files = {path.stem for path in (ROOT / "src/model/families").glob("*.c")}
    assert files - {"family"} == set(TINY)


def test_no_kernel_names_a_family():
    names = re.compile(
        "|".join({r"(?<![a-z])" + re.match("[a-z]+", family)[0] + "(?![a-z])" for family in TINY}), re.IGNORECASE
    )
    sources = [path for path in (ROOT / "kernels").rglob("*") if path.is_file()]
    assert len(sources) > 50
    assert [path.name for path in sources if names.search(path.read_text())] == []


@pytest.mark.sanitize
def test_unknown_keys_are_named_on_one_line(tmp_path):
    folder = copy_of(tiny_checkpoint("llama"), tmp_path / "model", **{"sink_scale": 2, "a\n\x1b[1m": False})
    with Server(folder) as server:
        (line,) = [line for line in server.log.splitlines() if WARNING in line]
    assert json.loads(line[line.index("[") :]) == ["sink_scale", "a\n\x1b[1m"]


@pytest.mark.sanitize
def test_a_reload_may_change_settings_that_no_back_end_compiles():
    request = {"prompt": list(range(40)), "max_tokens": 4, "seed": 1, "logprobs": 1, "echo": True}
    other = tiny_checkpoint("granite", rms_norm_eps=0.01, attention_bias=True, attention_multiplier=0.1)
    with Server(other) as server:
        expected = bits(server.complete(**request))
    with Server(tiny_checkpoint("granite"), "--enable-weight-reload") as server:
        assert bits(server.complete(**request)) != expected
        server.call("/update_weights", {"weight_dir": str(other)})
        assert bits(server.complete(**request)) == expected
        scaled = tiny_checkpoint("granite", residual_multiplier=0.9)
        assert "multipliers" in server.call("/update_weights", {"weight_dir": str(scaled)}, 400)["error"]["message"]
