"""Reloads from a folder that a trainer is still writing, or has written badly."""

import json
import mmap
import os
import random
import shutil
import threading
import time
import timeit
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.checkpoints import tiny_checkpoint
from support.mixed_requests import bits
from support.model_files import edit_tensors
from support.server import Server, refusal

pytestmark = [pytest.mark.sanitize, pytest.mark.threaded]

REQUEST = {"prompt": [1, 2, 3], "max_tokens": 2, "seed": 1, "logprobs": 1, "ignore_eos": True}
SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"


def checkpoint(seed, shard_size="1GB"):
    """Of 7 MB, so that a reload lasts long enough to be hit and its matrices are read by several threads."""
    return tiny_checkpoint("llama", seed=seed, intermediate_size=4096, max_shard_size=shard_size)


@pytest.fixture(scope="module")
def expected():
    """By the seed of the weights, from servers that were started with them."""
    replies = []
    for seed in (0, 1):
        with Server(checkpoint(seed), "--threads", 1) as server:
            replies.append(bits(server.complete(**REQUEST)))
    assert replies[0][2] != replies[1][2]
    return replies


@pytest.fixture
def server():
    with Server(checkpoint(0), "--enable-weight-reload", "--threads", 1) as server:
        yield server


def update(server, folder):
    """Why it was refused, or None."""
    status, _, data = server.send("/update_weights", {"weight_dir": str(folder)})
    assert status in (200, 400), data
    return json.loads(data)["error"]["message"] if status == 400 else None


# Each turns the file at `path` into `data`, or damages it. They call `pause` where a writer could be held up.


def cut(path, data, pause):
    os.truncate(path, len(data) // 3)


def rewrite(path, data, pause):
    with path.open("wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
        pause()
        file.write(data[len(data) // 2 :])


def overwrite_in_place(path, data, pause):
    with path.open("r+b", buffering=0) as file:
        file.write(data[: len(data) // 2])
        pause()
        file.write(data[len(data) // 2 :])


def preallocate_and_map(path, data, pause):
    with path.open("w+b") as file:
        file.truncate(len(data))
        mapping = mmap.mmap(file.fileno(), 0)
    with mapping:
        mapping[: len(data) // 2] = data[: len(data) // 2]
        pause()
        mapping[len(data) // 2 :] = data[len(data) // 2 :]


def replace(path, data, pause):
    path.with_name("draft").write_bytes(data)
    path.with_name("draft").rename(path)


@pytest.mark.slow
def test_fifty_reloads_under_load_while_the_checkpoint_is_cut_or_rewritten(server, expected, tmp_path):
    folder = shutil.copytree(checkpoint(0), tmp_path / "model")
    saves = [(checkpoint(seed) / SINGLE).read_bytes() for seed in (0, 1)]
    generator, done, outcomes = random.Random(0), threading.Event(), Counter()

    def ask():
        served = Counter()
        while not done.is_set():
            served[expected.index(bits(server.complete(**REQUEST)))] += 1
        return served

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(ask) for _ in range(2)]
        try:
            span = min(timeit.repeat(lambda: update(server, checkpoint(1)), number=1, repeat=5))
            for i in range(50):
                (folder / SINGLE).write_bytes(saves[i % 2])
                reload = pool.submit(update, server, folder)
                time.sleep(generator.uniform(0, 1.5 * span))
                write = [cut, rewrite, overwrite_in_place, preallocate_and_map, replace][i % 5]
                write(folder / SINGLE, saves[1 - i % 2], lambda: time.sleep(generator.uniform(0, span)))
                outcomes[(reload.result() or "updated").replace(str(folder), "")[:80]] += 1
                assert bits(server.complete(**REQUEST)) in expected
        finally:
            done.set()
        served = sum((client.result() for client in clients), Counter())
    print(outcomes, served)
    assert outcomes["updated"] < 50 and served


@pytest.mark.parametrize("write", [overwrite_in_place, preallocate_and_map])
def test_a_file_of_full_length_is_refused_until_its_writer_closes_it(server, expected, tmp_path, write):
    folder = shutil.copytree(checkpoint(0), tmp_path / "model")

    def halfway():
        assert f"{SINGLE} is still open for writing" in (update(server, folder) or "")
        assert bits(server.complete(**REQUEST)) == expected[0]
        assert f"{SINGLE} is still open for writing" in refusal(folder)

    write(folder / SINGLE, (checkpoint(1) / SINGLE).read_bytes(), halfway)
    assert update(server, folder) is None
    assert bits(server.complete(**REQUEST)) == expected[1]


def test_a_save_that_has_stopped_between_two_shards_is_refused(expected, tmp_path):
    folder, later = shutil.copytree(checkpoint(0, "3MB"), tmp_path / "model"), checkpoint(1, "3MB")
    *firsts, last = sorted(later.glob("*.safetensors"))
    assert firsts
    with Server(folder, "--enable-weight-reload", "--threads", 1) as server:
        for shard in firsts:
            shutil.copy(shard, folder)
            assert "only some shards have been rewritten" in (update(server, folder) or "")
            assert bits(server.complete(**REQUEST)) == expected[0]
        shutil.copy(last, folder)
        assert update(server, folder) is None
        assert bits(server.complete(**REQUEST)) == expected[1]

        shutil.copy(last, folder)
        (folder / INDEX).touch()
        assert update(server, folder) is None


def test_a_nan_an_adapter_or_a_pipe_leaves_the_old_weights_serving(server, expected, tmp_path):
    name = "model.layers.1.mlp.up_proj.weight"

    def diverge(tensors):
        tensors[name][4000, 7] = np.nan
        return tensors

    folder = edit_tensors(shutil.copytree(checkpoint(1), tmp_path / "model"), diverge)
    assert f"tensor {name} holds a NaN" in (update(server, folder) or "")
    (folder / "adapter_config.json").write_text("{}")
    assert "adapter_config.json" in update(server, folder)
    (folder / "adapter_config.json").unlink()
    (folder / "config.json").unlink()
    os.mkfifo(folder / "config.json")
    assert "config.json is not a file" in update(server, folder)
    assert bits(server.complete(**REQUEST)) == expected[0]
