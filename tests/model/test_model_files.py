"""The forms that model files come in: each gives the scores of the form that is compared with transformers, or is
refused by name."""

import json
import os
import shutil

import numpy as np
import pytest
from support.checkpoints import CHAT_TEMPLATE, END_TOKENS, N_TOKENS, TINY, tiny_checkpoint
from support.model_files import ABSENT, copy_of, edit_json, edit_tensors
from support.server import Server, refusal
from support.tiny_families import LLAMA3_ROPE

pytestmark = pytest.mark.sanitize

TEXT = "Hello world, the cat is in the garden and nothing of it is stirring. 日é🙂"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
INDEX = "model.safetensors.index.json"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 269060552\n"


def behaviour(folder, *flags):
    with Server(folder, *flags) as server:
        reply = server.complete(prompt=TEXT, max_tokens=4, temperature=0, echo=True, logprobs=2, seed=0)
    return reply["choices"], reply["system_fingerprint"]


def assert_differ(folder, other):
    for ours, theirs in zip(behaviour(folder), behaviour(other), strict=True):
        assert ours != theirs


@pytest.fixture
def llama(tmp_path):
    return copy_of(tiny_checkpoint("llama"), tmp_path / "llama")


@pytest.fixture
def sharded(tmp_path):
    return copy_of(tiny_checkpoint("llama", max_shard_size="150KB"), tmp_path / "sharded")


def shards_of(folder):
    shards = sorted(folder.glob("model-*.safetensors"))
    assert len(shards) > 2
    return shards


@pytest.mark.parametrize("keep_embedding", [True, False])
def test_a_tied_head_may_be_stored(tmp_path, keep_embedding):
    def store_head(tensors):
        return tensors | {HEAD: (tensors[EMBEDDING] if keep_embedding else tensors.pop(EMBEDDING)).copy()}

    original = tiny_checkpoint("qwen2")
    assert behaviour(edit_tensors(copy_of(original, tmp_path / "model"), store_head)) == behaviour(original)


def test_a_stored_head_that_differs_is_used_though_the_config_ties_it(llama):
    edit_json(llama / "config.json", tie_word_embeddings=True)
    assert behaviour(llama) == behaviour(tiny_checkpoint("llama"))


@pytest.mark.parametrize("prefix", ["", "transformer."])
def test_gpt2_with_or_without_its_prefix_and_with_masks(tmp_path, prefix):
    def respell(tensors):
        masks = {
            "h.0.attn.bias": np.tri(1024, dtype=np.float32)[None, None],
            "h.1.attn.bias": np.tri(1024, dtype=bool)[None, None],
            "h.1.attn.masked_bias": np.array(-np.inf, np.float32),
        }
        return {prefix + name.removeprefix("transformer."): array for name, array in (tensors | masks).items()}

    original = tiny_checkpoint("gpt2")
    assert behaviour(edit_tensors(copy_of(original, tmp_path / "model"), respell)) == behaviour(original)


def test_stored_rope_frequencies_are_ignored(llama):
    edit_tensors(llama, lambda tensors: tensors | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(8, "f4")})
    assert behaviour(llama) == behaviour(tiny_checkpoint("llama"))


def test_the_index_alone_decides(sharded):
    other = tiny_checkpoint("llama", seed=1) / "model.safetensors"
    for stray in "consolidated.safetensors", "model-00009-of-00009.safetensors":
        shutil.copy(other, sharded / stray)
    for shard in shards_of(sharded):
        edit_tensors(sharded, lambda tensors: {"model.norm.weight": np.zeros(72, "f4")} | tensors, shard.name)
    assert behaviour(sharded) == behaviour(tiny_checkpoint("llama"))


@pytest.mark.parametrize("stale", ["index", "single file"])
def test_the_single_file_wins_over_an_index(sharded, stale):
    other = tiny_checkpoint("llama", seed=1)
    shutil.copy(other / "model.safetensors", sharded)
    os.utime(sharded / (INDEX if stale == "index" else "model.safetensors"), (1, 1))
    if stale == "index":
        for shard in shards_of(sharded):
            shard.unlink()
    assert behaviour(sharded) == behaviour(other)
    with Server(sharded) as server:
        assert (f"{INDEX} is newer" in server.log) == (stale == "single file")


def test_an_adapter_is_not_ignored(llama):
    (llama / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 8}')
    assert "adapter_model.safetensors: No such file" in refusal(llama)


@pytest.mark.parametrize(
    "name, dtype, value",
    [
        (EMBEDDING, "f4", np.nan),
        (HEAD, "f2", np.inf),
        ("model.layers.1.self_attn.v_proj.weight", "f4", -np.inf),
        ("model.norm.weight", "f2", np.nan),
    ],
)
def test_a_weight_that_is_not_finite_is_named(llama, name, dtype, value):
    def spoil(tensors):
        tensors[name] = tensors[name].astype(dtype)
        tensors[name].flat[-1] = value
        return tensors

    assert f"tensor {name} holds a NaN or an infinity" in refusal(edit_tensors(llama, spoil))


@pytest.mark.parametrize("type_key", ["type", "rope_type"])
def test_the_older_spelling_of_rope(llama, type_key):
    scaling = dict(LLAMA3_ROPE)
    scaling[type_key], theta = scaling.pop("rope_type"), int(scaling.pop("rope_theta"))
    changes = {"rope_parameters": ABSENT, "rope_scaling": scaling, "rope_theta": theta}
    edit_json(llama / "config.json", dtype=ABSENT, torch_dtype="float32", **changes)
    assert behaviour(llama) == behaviour(tiny_checkpoint("llama"))


def test_merges_as_strings(llama):
    model = json.loads((llama / "tokenizer.json").read_text())["model"]
    edit_json(llama / "tokenizer.json", model=model | {"merges": [" ".join(pair) for pair in model["merges"]]})
    assert behaviour(llama) == behaviour(tiny_checkpoint("llama"))


def test_a_template_in_its_own_file_wins(llama):
    (llama / "chat_template.jinja").write_text("Hello " + CHAT_TEMPLATE)
    with Server(llama) as server:
        assert server.call("/tokenizer_info")["chat_template"] == "Hello " + CHAT_TEMPLATE


def test_a_config_as_an_editor_saves_it(llama):
    edit_json(llama / "config.json", hidden_size=72.0, rope_scaling=None, time_step_limit=[0.0, float("inf")])
    text = json.dumps(json.loads((llama / "config.json").read_text()), indent=2)
    (llama / "config.json").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert behaviour(llama) == behaviour(tiny_checkpoint("llama"))


def test_tensors_need_no_alignment(llama):
    data = (llama / "model.safetensors").read_bytes()
    length = int.from_bytes(data[:8], "little")
    (llama / "model.safetensors").write_bytes(
        (length + 1).to_bytes(8, "little") + data[8 : 8 + length] + b" " + data[8 + length :]
    )
    assert behaviour(llama) == behaviour(tiny_checkpoint("llama"))


@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.weight", "model.norm.weight", HEAD])
def test_the_fingerprint_follows_each_weight(llama, name):
    def nudge(tensors):
        tensors[name].flat[-1] += 1
        return tensors

    assert_differ(edit_tensors(llama, nudge), tiny_checkpoint("llama"))


@pytest.mark.parametrize("change", [{"rms_norm_eps": 1e-3}, {"rope_parameters": LLAMA3_ROPE | {"factor": 4}}])
def test_the_fingerprint_follows_the_settings(llama, change):
    edit_json(llama / "config.json", **change)
    assert_differ(llama, tiny_checkpoint("llama"))


@pytest.mark.parametrize("stored, served", [("float32",) * 2, ("bfloat16",) * 2, ("float16", "bfloat16")])
def test_the_weights_decide_the_default_precision(tmp_path, stored, served):
    misleading = "float32" if served == "bfloat16" else "bfloat16"
    folder = copy_of(tiny_checkpoint("llama", dtype=stored), tmp_path / "model", dtype=misleading)
    assert behaviour(folder, "--dtype", "auto") == behaviour(folder, "--dtype", served)


def test_rows_beyond_the_tokenizer_are_never_drawn():
    assert TINY["qwen2"]["vocab_size"] > N_TOKENS * 1.1
    with Server(tiny_checkpoint("qwen2")) as server:
        reply = server.complete(
            prompt=TEXT, temperature=100, n=4, max_tokens=50, ignore_eos=True, return_token_ids=True, seed=0
        )
    drawn = [token for choice in reply["choices"] for token in choice["token_ids"]]
    assert len(set(drawn)) > 100 and max(drawn) < N_TOKENS


def test_end_tokens_come_from_both_config_files(llama):
    def reasons():
        with Server(llama) as server:
            replies = [server.complete(prompt=TEXT, max_tokens=2, logit_bias={token: 100}) for token in END_TOKENS]
        return [reply["choices"][0]["finish_reason"] for reply in replies]

    assert reasons() == ["stop", "stop"]
    (llama / "generation_config.json").unlink()
    assert reasons() == ["stop", "length"]


def test_a_window_that_a_llama_should_not_have_limits_the_context(tmp_path):
    folder = copy_of(tiny_checkpoint("llama"), tmp_path / "model", sliding_window=100)
    with Server(folder) as server:
        assert server.call("/v1/models")["data"][0]["max_model_len"] == 100
        refused = server.call("/v1/completions", {"prompt": [5] * 101}, 400)
        assert refused["error"]["code"] == "context_length_exceeded"
    assert "context of 100 tokens" in refusal(folder, "--max-model-len", 101)


@pytest.mark.parametrize(
    "change, words",
    [
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}, 'config.json: rope_type is "dynamic"'),
        ({"model_type": "bloom"}, 'model_type is "bloom"'),
        ({"quantization_config": {"quant_method": "hqq"}}, "quantization_config"),
        ({"num_hidden_layers": 3}, "model.layers.2.self_attn.q_proj.weight is missing"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight has no place"),
        ({"intermediate_size": 96}, "gate_proj.weight has shape [104, 72], but config.json implies [96, 72]"),
        ({"attention_bias": True}, "q_proj.bias is missing"),
        ({"eos_token_id": "</s>"}, 'eos_token_id is "</s>"'),
    ],
)
def test_a_config_that_cannot_be_run_is_refused(llama, change, words):
    edit_json(llama / "config.json", **change)
    assert words in refusal(llama)


@pytest.mark.parametrize(
    "edit, words",
    [
        (lambda tensors: tensors | {"model.layers.0.self_attn.q_proj.bias": np.ones(96, "f4")}, "q_proj.bias has no"),
        (lambda tensors: tensors | {HEAD: tensors[HEAD].astype("i1")}, "lm_head.weight is I8"),
        (lambda tensors: {name: tensors[name] for name in tensors if name != HEAD}, "lm_head.weight is missing"),
    ],
)
def test_weights_that_cannot_be_run_are_refused(llama, edit, words):
    assert words in refusal(edit_tensors(llama, edit))


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:20]), "cut short"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_text(LFS_POINTER), "Git LFS pointer"),
        (lambda path: path.write_text("<!DOCTYPE html><html>Sign in</html>"), "not a safetensors file"),
        (lambda path: path.unlink(), "No such file"),
        (lambda path: shutil.copy(shards_of(path.parent)[0], path), "which the index puts there"),
    ],
)
def test_a_damaged_shard_is_named(sharded, damage, words):
    shard = shards_of(sharded)[1]
    damage(shard)
    line = refusal(sharded)
    assert shard.name in line and words in line


def test_an_index_cannot_lead_out_of_its_folder(sharded, llama):
    names = json.loads((sharded / INDEX).read_text())["weight_map"]
    edit_json(sharded / INDEX, weight_map=dict.fromkeys(names, "../llama/model.safetensors"))
    assert "other than a .safetensors file beside it" in refusal(sharded)


def test_what_is_not_a_model_folder_is_explained(llama):
    assert "give the folder" in refusal(llama / "model.safetensors")
    assert "neither a folder nor a hub id" in refusal(llama / "missing")
    assert "--revision is for hub models" in refusal(llama, "--revision", "main")
    (llama / "model.safetensors").rename(llama / "pytorch_model.bin")
    assert "pytorch_model.bin but no safetensors" in refusal(llama)
    (llama / "pytorch_model.bin").unlink()
    assert "neither model.safetensors nor" in refusal(llama)
    (llama / "config.json").write_text('{\n"model_type": "llama",\n}')
    assert "config.json: invalid JSON at line 3" in refusal(llama)
    (llama / "config.json").unlink()
    assert "config.json: No such file" in refusal(llama)
