import json
import shutil
import time

import pytest
from support.api import error_of, open_request, read_reply, wait_until
from support.checkpoints import tiny_checkpoint
from support.mixed_requests import bits
from support.server import Server

pytestmark = [pytest.mark.sanitize, pytest.mark.threaded]

SHORT = {"prompt": list(range(40)), "max_tokens": 8, "seed": 1, "logprobs": 1, "echo": True, "ignore_eos": True}
# It has more choices than the batch has places, so some start long after others have ended.
LONG = {**SHORT, "n": 12, "max_tokens": 60}


def checkpoint(seed):
    return tiny_checkpoint("llama", seed=seed)


@pytest.fixture(scope="module")
def expected():
    """By the seed of the weights, from servers that were started with them."""
    replies = {}
    for seed in (0, 1):
        with Server(checkpoint(seed)) as server:
            replies[seed] = {"short": bits(server.complete(**SHORT)), "long": bits(server.complete(**LONG))}
    assert replies[0]["short"][0] != replies[1]["short"][0] and replies[0]["short"][2] != replies[1]["short"][2]
    return replies


@pytest.fixture
def server():
    with Server(checkpoint(0), "--enable-weight-reload", "--max-num-seqs", 2) as server:
        yield server


def update(server, folder, status=200):
    return server.call("/update_weights", {"weight_dir": str(folder)}, status)


def test_new_weights_serve_as_if_started_with_and_the_cache_is_dropped(server, expected):
    for seed in (1, 0):
        server.complete(**SHORT)
        assert update(server, checkpoint(seed))["system_fingerprint"] == expected[seed]["short"][0]
        reply = server.complete(**SHORT)
        assert bits(reply) == expected[seed]["short"]
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


def test_no_reply_mixes_two_sets_of_weights(server, expected):
    server.call("/pause", {})
    clients = [open_request(server, LONG) for _ in range(4)]
    wait_until(lambda: server.metric("num_requests_waiting") == 4 * LONG["n"])
    server.call("/resume", {})
    wait_until(lambda: server.metric("num_steps_total") > 0)
    update(server, checkpoint(1))
    clients.append(open_request(server, LONG))
    replies = [bits(json.loads(read_reply(client)[2])) for client in clients]
    assert {[expected[0]["long"], expected[1]["long"]].index(reply) for reply in replies} == {0, 1}


def test_a_pause_finishes_what_has_started_and_holds_the_rest(server, expected):
    started = open_request(server, LONG)
    wait_until(lambda: server.metric("num_steps_total") > 0)
    assert server.call("/pause", b"")["status"] == "paused"
    assert server.metric("generation_tokens_total") == 12 * 60
    assert bits(json.loads(read_reply(started)[2])) == expected[0]["long"]

    held, leaving = open_request(server, SHORT), open_request(server, SHORT)
    wait_until(lambda: server.metric("num_requests_waiting") == 2)
    leaving.close()
    wait_until(lambda: server.metric("num_requests_waiting") == 1)
    update(server, checkpoint(1))
    time.sleep(0.1)
    assert server.metric("generation_tokens_total") == 12 * 60, "an update must not end a pause"
    assert server.call("/health")["status"] == "ok"
    server.call("/resume", b"")
    assert bits(json.loads(read_reply(held)[2])) == expected[1]["short"]


def test_stopping_answers_a_held_request(server):
    server.call("/pause?mode=wait", {})
    held = open_request(server, SHORT)
    wait_until(lambda: server.metric("num_requests_waiting") == 1)
    assert server.stop() == 0
    error_of(read_reply(held), 503)


def test_a_bad_folder_leaves_the_old_weights_serving(server, expected, tmp_path):
    short, lacking = (shutil.copytree(checkpoint(1), tmp_path / name) for name in ("short", "lacking"))
    data = (short / "model.safetensors").read_bytes()
    (short / "model.safetensors").write_bytes(data[:-4])
    (lacking / "model.safetensors").write_bytes(data.replace(b"1.mlp.down_proj", b"1.mlp.dawn_proj"))
    folders = {
        tmp_path / "missing": "config.json",
        short: "model.safetensors",
        lacking: "_proj",
        tiny_checkpoint("qwen2"): "model_type",
        tiny_checkpoint("llama", intermediate_size=96): "96 feed-forward units",
        tiny_checkpoint("llama", max_position_embeddings=512): "512 tokens of context",
    }
    for folder, words in folders.items():
        error = update(server, folder, 400)["error"]
        assert error["param"] == "weight_dir" and words in error["message"]
        assert bits(server.complete(**SHORT)) == expected[0]["short"]


def test_what_is_not_offered_is_refused(server, tiny):
    for path, body, param in [
        ("/pause?mode=later", b"", "mode"),
        ("/pause", {"mode": "later"}, "mode"),
        ("/pause?mode=abort", {"mode": "keep"}, "mode"),
        ("/reset_prefix_cache?reset_running_requests=perhaps", b"", "reset_running_requests"),
        ("/update_weights", {"update_info": {"names": ["a"]}}, "update_info"),
        ("/update_weights", {}, "weight_dir"),
        ("/update_weights", {"weight_dir": f"{checkpoint(1)}\0x"}, "weight_dir"),
    ]:
        assert error_of(server.send(path, body), 400)["param"] == param
    assert server.complete(**SHORT)["choices"], "a refused pause must not hold requests"
    for path in ("/pause", "/resume", "/update_weights"):
        assert "--enable-weight-reload" in error_of(tiny.send(path, {}), 404)["message"]
