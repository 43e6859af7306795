"""Serving LoRA adapters: the routes, the folder, and what is shared among them. tests/model has their parity."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.adapters import CONFIG, WEIGHTS, llama_factors, write_adapter
from support.api import error_of, open_request, read_reply, wait_until
from support.checkpoints import tiny_checkpoint
from support.resources import capped
from support.server import Server, refusal

LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
RANKS = [1, 2, 3, 8, 16, 17, 40, 64]
REQUEST = {"prompt": list(range(40, 90)), "max_tokens": 12, "seed": 3, "logprobs": 2, "ignore_eos": True}
Q_A, Q_B = (f"base_model.model.model.layers.0.self_attn.q_proj.lora_{factor}.weight" for factor in "AB")


def sanitized(test):
    return pytest.mark.sanitize(pytest.mark.threaded(test))


@pytest.fixture(scope="module")
def base():
    return tiny_checkpoint("llama")


@pytest.fixture(scope="module")
def folder(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    for seed, rank in enumerate(RANKS):
        write_adapter(folder / f"r{rank}", base, rank, seed)
    return folder


@pytest.fixture(scope="module")
def server(base, folder):
    flags = ["--served-model-name", "base", "--lora-dir", folder, "--max-lora-rank", 64, "--enable-weight-reload"]
    with Server(base, "--threads", 2, *flags) as running:
        yield running


def bits(reply):
    return reply["choices"], reply["system_fingerprint"]


def ask(server, model, **fields):
    reply = server.complete(model=model, **REQUEST | fields)
    assert reply["model"] == model
    return reply


def load(server, name, path, status=200, **fields):
    return server.call(LOAD, {"lora_name": name, "lora_path": str(path), **fields}, status)


def listed(server):
    return {model["id"]: model.get("parent") for model in server.call("/v1/models")["data"]}


def crowd():
    """32 requests of every adapter and of none, with prompts of many lengths, some guided and some with siblings."""
    models = ["base", *(f"r{rank}" for rank in RANKS)]
    extras = [{}, {"n": 2}, {}, {"cfg_scale": 1.5}, {"echo": True}]
    return [
        REQUEST | {"model": models[i % 9], "prompt": list(range(40, 41 + 7 * i)), "seed": i} | extras[i % 5]
        for i in range(32)
    ]


def all_at_once(server, bodies):
    server.call("/pause", {})
    clients = [open_request(server, body) for body in bodies]
    wait_until(lambda: server.metric("num_requests_waiting") == sum(body.get("n", 1) for body in bodies))
    server.call("/resume", {})
    return [bits(json.loads(read_reply(client)[2])) for client in clients]


@pytest.fixture(scope="module")
def alone(server):
    return [bits(server.complete(**body, cache_salt=f"alone {i}")) for i, body in enumerate(crowd())]


@sanitized
def test_a_request_has_the_same_bits_alone_and_among_31_others(server, alone):
    assert all_at_once(server, crowd()) == alone
    assert len({fingerprint for _, fingerprint in alone}) == 1 + len(RANKS)


def test_a_base_request_has_the_bits_of_a_server_with_lora_off(base, alone):
    with Server(base, "--served-model-name", "base", "--enable-weight-reload") as plain:
        assert [bits(plain.complete(**body)) for body in crowd()[::9]] == alone[::9]
        assert error_of(plain.send("/v1/completions", REQUEST | {"model": "r1"}), 404)["code"] == "model_not_found"
        assert "--enable-lora" in load(plain, "a", base, 404)["error"]["message"]


@sanitized
@pytest.mark.parametrize("limits", [("--max-loras", 2, "--max-cpu-loras", 8), ("--max-cpu-loras", 2)])
def test_requests_for_further_adapters_wait_their_turn(base, folder, alone, limits):
    flags = ["--served-model-name", "base", "--lora-dir", folder, "--enable-weight-reload", "--kv-cache-tokens", 1024]
    with Server(base, "--threads", 1, *flags, *limits) as tight:
        assert all_at_once(tight, crowd()) == alone
        assert tight.metric("lora_adapters_resident") <= limits[-1]


@sanitized
def test_an_adapter_in_memory_takes_no_new_request_while_another_waits_for_its_place(base, folder):
    """Or a popular one would never fall idle."""
    with Server(base, "--lora-dir", folder, "--max-cpu-loras", 1, "--enable-weight-reload") as tight:
        ask(tight, "r2")
        tight.call("/pause", {})
        clients = [open_request(tight, REQUEST | {"model": "r2"})]
        wait_until(lambda: tight.metric("num_requests_waiting") == 1)
        clients.append(open_request(tight, REQUEST | {"model": "r3"}))

        def one_more_waits():
            clients.append(open_request(tight, REQUEST | {"model": "r2"}))
            wait_until(lambda: tight.metric("num_requests_waiting") == len(clients))
            assert len(clients) < 500
            return tight.metric("lora_requests_waiting") > 1

        wait_until(one_more_waits)
        listed = 'lora_requests_info{max_lora="1",running_lora_adapters="r2",waiting_lora_adapters="r3",'
        assert listed in tight.send("/metrics")[2].decode()
        tight.call("/resume", {})
        assert {read_reply(client)[0] for client in clients} == {200}
        assert tight.metric("lora_loads_total") == 3


def test_the_cache_and_the_fingerprint_follow_the_contents_and_not_the_name(server, base, folder):
    def cached(reply):
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    write_adapter(folder / "twin", base, 8, RANKS.index(8), lora_dropout=0.1)
    write_adapter(folder / "louder", base, 8, RANKS.index(8), lora_alpha=9)
    first, *others = (ask(server, model, cache_salt="contents") for model in ("r8", "twin", "louder", "base"))
    assert [cached(reply) for reply in (first, *others)] == [0, 48, 0, 0]
    assert [reply["system_fingerprint"] == first["system_fingerprint"] for reply in others] == [True, False, False]
    assert [reply["choices"] == first["choices"] for reply in others] == [True, False, False]
    assert cached(ask(server, "r8", cache_salt="other contents")) == 0


@sanitized
def test_loading_replacing_and_unloading_change_no_request_that_has_come(server, folder):
    expected = {name: bits(ask(server, name)) for name in ("r2", "r3")}
    assert load(server, "policy/1", folder / "r2") == {"status": "loaded", "lora_name": "policy/1"}
    assert listed(server).items() >= {"base": None, "policy/1": "base"}.items()
    assert server.call("/v1/models/policy/1")["parent"] == "base"
    assert "load_inplace" in load(server, "policy/1", folder / "r3", 400)["error"]["message"]

    server.call("/pause", {})
    clients = []
    for change in (
        lambda: load(server, "policy/1", folder / "r3", load_inplace=True),
        lambda: server.call(UNLOAD, {"lora_name": "policy/1"}),
    ):
        clients.append(open_request(server, REQUEST | {"model": "policy/1"}))
        wait_until(lambda: server.metric("num_requests_waiting") == len(clients))
        change()
    server.call("/resume", {})
    assert [bits(json.loads(read_reply(client)[2])) for client in clients] == [expected["r2"], expected["r3"]]
    assert "policy/1" not in listed(server)
    server.call("/v1/completions", REQUEST | {"model": "policy/1"}, 404)
    server.call(UNLOAD, {"lora_name": "policy/1"}, 404)


def test_every_route_that_generates_takes_an_adapter(server):
    fingerprint = ask(server, "r3")["system_fingerprint"]
    chat = server.stream("/v1/chat/completions", model="r3", messages=[{"role": "user", "content": "Hi"}], max_tokens=2)
    response = server.call("/v1/responses", {"model": "r3", "input": "Hi", "max_output_tokens": 2})
    assert {(reply["model"], reply["system_fingerprint"]) for reply in (*chat, response)} == {("r3", fingerprint)}
    assert server.call("/tokenize", {"model": "r3", "prompt": "Hi"})["count"] == 2


@sanitized
def test_a_subfolder_means_what_it_holds_now(server, base, folder):
    write_adapter(folder / "moving", base, 2, RANKS.index(2))
    assert bits(ask(server, "moving")) == bits(ask(server, "r2"))
    write_adapter(folder / "moving", base, 3, RANKS.index(3))
    assert bits(ask(server, "moving")) == bits(ask(server, "r3"))
    shutil.rmtree(folder / "moving")
    server.call("/v1/completions", REQUEST | {"model": "moving"}, 404)


def test_no_name_or_path_leaves_the_folder(server, base, folder, tmp_path):
    outside = write_adapter(tmp_path / "outside", base)
    beside = write_adapter(folder.with_name(folder.name + "-beside"), base)
    write_adapter(folder / "deep" / "down", base)
    (folder / "link").symlink_to(outside)
    (folder / "inner-link").symlink_to(folder / "r1")
    write_adapter(folder / "linked-file", base)
    (folder / "linked-file" / WEIGHTS).unlink()
    (folder / "linked-file" / WEIGHTS).symlink_to(outside / WEIGHTS)
    relative = os.path.relpath(outside, folder)
    for name in (relative, str(outside), "..", ".", "link", "linked-file", "deep/down", "r1\0", "r1/", "x" * 5000):
        assert error_of(server.send("/v1/completions", REQUEST | {"model": name}), 404)["param"] == "model"
    for path in (outside, beside, folder / relative, folder / "link", folder / "linked-file", tmp_path / "absent"):
        assert "inside --lora-dir" in load(server, "escaped", path, 400)["error"]["message"]
    assert bits(ask(server, "inner-link")) == bits(ask(server, "r1"))
    load(server, "deep", folder / "deep" / "down")


def changed(**changes):
    return lambda tensors: {name: tensor for name, tensor in (tensors | changes).items() if tensor is not None}


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


FAULTS = [
    ({"use_dora": True}, None, "use_dora"),
    ({"modules_to_save": ["lm_head"]}, None, "modules_to_save"),
    ({"bias": "all"}, None, "bias must be none"),
    ({"lora_bias": True}, None, "lora_bias"),
    ({"alora_invocation_tokens": [5]}, None, "alora_invocation_tokens"),
    ({"layer_replication": [[0, 2], [1, 2]]}, None, "layer_replication"),
    ({"trainable_token_indices": [1]}, None, "trainable_token_indices"),
    ({"use_qalora": True}, None, "use_qalora"),
    ({"arrow_config": {"top_k": 2}}, None, "arrow_config"),
    ({"init_lora_weights": "pissa"}, None, "init_lora_weights"),
    ({"peft_type": "IA3"}, None, "peft_type"),
    ({"r": 0}, None, "r: a rank"),
    ({"lora_alpha": "8"}, None, "lora_alpha"),
    ({"rank_pattern": {"(": 4}}, None, "rank_pattern: ( is not a regular expression"),
    ({"alpha_pattern": {"(.*)*(.*)*\\d\\d": 4}}, None, "alpha_pattern has a pattern that takes too long"),
    ({"r": 5}, None, f"{Q_A} has shape [4, 72], but the served model and a rank of 5 imply [5, 72]"),
    ({"r": 65}, None, "--max-lora-rank is 64"),
    ({}, changed(**{Q_B: zeros(95, 4)}), f"{Q_B} has shape [95, 4]"),
    ({}, changed(**{Q_B: None}), f"{Q_A} lacks its B"),
    ({}, changed(**{Q_B: zeros(96, 4) + np.nan}), f"{Q_B} holds a NaN"),
    ({}, changed(**{Q_B: zeros(96, 4, dtype=np.int8)}), f"{Q_B} is I8"),
    ({}, changed(**{Q_A.replace(".0.", ".2."): zeros(4, 72)}), "layers.2.self_attn.q_proj.lora_A.weight is no LoRA"),
    ({}, changed(**{Q_B.replace("weight", "bias"): zeros(96)}), "lora_B.bias is no LoRA"),
    ({}, lambda _: {"base_model.model.model.visual.fc.lora_A.weight": zeros(4, 8)}, "adapts nothing"),
]


@pytest.mark.sanitize
@pytest.mark.parametrize("settings, edit, named", FAULTS, ids=range(len(FAULTS)))
def test_what_does_not_fit_is_refused_by_name(server, base, folder, settings, edit, named):
    tensors = llama_factors(base, 4, 0)
    faulty = write_adapter(folder / "faulty", base, tensors=edit(tensors) if edit else tensors, **settings)
    by_route = load(server, "faulty", faulty, 400)["error"]
    by_use = error_of(server.send("/v1/completions", REQUEST | {"model": "faulty", "stream": True}), 400)
    assert (by_route["param"], by_use["param"]) == ("lora_path", "model")
    assert named in by_route["message"] and named in by_use["message"]
    ask(server, "r1", max_tokens=1)


def test_bad_names_and_files_are_refused(server, base, folder):
    for name in ("", "base", "a\nb", "a\0b", "x" * 256):
        assert load(server, name, folder / "r1", 400)["error"]["param"] == "lora_name"
    old = write_adapter(folder / "old", base)
    (old / WEIGHTS).rename(old / "adapter_model.bin")
    assert "adapter_model.bin" in load(server, "old", old, 400)["error"]["message"]
    (old / WEIGHTS).write_bytes((folder / "r1" / WEIGHTS).read_bytes()[:-9])
    assert WEIGHTS in load(server, "old", old, 400)["error"]["message"]


def test_a_config_as_an_editor_saves_it_means_the_same(server, base, folder):
    edited = write_adapter(folder / "edited", base, 1, RANKS.index(1))
    text = json.dumps(json.loads((edited / CONFIG).read_text()), indent=2)
    (edited / CONFIG).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert bits(ask(server, "edited")) == bits(ask(server, "r1"))


@sanitized
def test_a_named_adapter_comes_back_after_eviction_only_as_it_was(server, base, folder, tmp_path):
    one, two = (shutil.copytree(folder / name, tmp_path / name) for name in ("r1", "r2"))
    modules = [f"one={one}", json.dumps({"name": "two", "path": str(two)})]
    with Server(base, "--lora-modules", *modules, "--max-cpu-loras", 1) as tight:
        assert listed(tight).keys() == {str(base), "one", "two"}
        for name, twin in [("one", "r1"), ("two", "r2")] * 2:
            assert bits(ask(tight, name)) == bits(ask(server, twin))
        write_adapter(one, base, 1, seed=99)
        assert "has changed since" in tight.call("/v1/completions", REQUEST | {"model": "one"}, 400)["error"]["message"]
        assert "VLLM_ALLOW_RUNTIME_LORA_UPDATING" in load(tight, "one", one, 404)["error"]["message"]


def test_a_trainer_may_load_while_paused_requests_hold_every_place(base, folder):
    settings = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True", "VLLM_LORA_RESOLVER_CACHE_DIR": str(folder)}
    with Server(base, "--enable-lora", "--max-cpu-loras", 1, "--enable-weight-reload", env=settings) as tight:
        tight.call("/pause", {})
        client = open_request(tight, REQUEST | {"model": "r1"})
        wait_until(lambda: tight.metric("lora_adapters_resident") == 1)
        load(tight, "next", folder / "r2")
        tight.call("/resume", {})
        assert read_reply(client)[0] == 200
        assert bits(ask(tight, "next")) == bits(ask(tight, "r2"))


@sanitized
def test_adapters_keep_within_their_memory(base, tmp_path):
    """Each of rank 64 takes 0.6 MiB, and a quarter as much again while it loads."""
    for seed in range(4):
        write_adapter(tmp_path / str(seed), base, 64, seed)
    write_adapter(tmp_path / "huge", base, 128)
    settings = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    with (
        Server(base, "--lora-dir", tmp_path, "--max-lora-memory", 1, env=settings) as tight,
        ThreadPoolExecutor(8) as clients,
    ):
        replies = list(clients.map(lambda i: bits(ask(tight, str(i % 4))), range(8)))
        assert replies[:4] == replies[4:]
        n_resident, n_bytes, limit = tight.metrics(
            "lora_adapters_resident", "lora_memory_bytes", "lora_memory_limit_bytes"
        )
        assert n_resident == 1 and limit / 2 < n_bytes <= limit == 1 << 20
        assert "--max-lora-memory is 1" in load(tight, "huge", tmp_path / "huge", 400)["error"]["message"]


@pytest.mark.parametrize("count", [250, pytest.param(2000, marks=pytest.mark.full)])
def test_adapters_pass_through_the_folder_in_flat_memory(base, tmp_path, count):
    """Each takes 0.17 MiB. They share one file of weights, and differ in their alphas."""
    first = write_adapter(tmp_path / "first", base, 16)
    config = json.loads((first / CONFIG).read_text())
    for step in range(count):
        (tmp_path / str(step)).mkdir()
        (tmp_path / str(step) / CONFIG).write_text(json.dumps(config | {"lora_alpha": 1 + step / 100}))
        os.link(first / WEIGHTS, tmp_path / str(step) / WEIGHTS)

    def fingerprint(step):
        return run.complete(model=str(step), prompt=[1, 2], max_tokens=1)["system_fingerprint"]

    with (
        Server(base, "--threads", 1, "--lora-dir", tmp_path, "--kv-cache-tokens", 256) as run,
        ThreadPoolExecutor(4) as clients,
    ):
        seen = set(clients.map(fingerprint, range(100)))
        with capped(run, mib=4):
            seen |= set(clients.map(fingerprint, range(100, count)))
        assert len(seen) == count
        assert run.metrics("lora_adapters_resident", "lora_loads_total") == [32, count]
        assert len(listed(run)) == 1 + 32


@pytest.mark.parametrize(
    "flags, named",
    [
        (["--lora-modules", "nameless"], "write NAME=PATH"),
        (["--lora-modules", "a={folder}/r1", "a={folder}/r2"], "'a' is loaded already"),
        (["--served-model-name", "a", "--lora-modules", "a={folder}/r1"], "the name of the base model"),
        (["--lora-modules", "a={folder}/r17", "--max-lora-rank", "16"], "--max-lora-rank is 16"),
        (["--lora-dir", "{folder}/absent"], "absent: No such file"),
    ],
)
def test_a_wrong_flag_stops_the_start(base, folder, flags, named):
    assert named in refusal(base, *(flag.format(folder=folder) for flag in flags))
