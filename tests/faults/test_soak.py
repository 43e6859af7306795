"""Long and wide loads on loopback, from a client that is cheap enough to leave the server the cores."""

import asyncio
import os
import random
import re
import resource
import socket
import struct
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from support.api import wait_until
from support.mixed_requests import feature_mix
from support.request_kinds import (
    CHAT_KINDS,
    COMPLETION_KINDS,
    COMPLETIONS,
    INVALID_KINDS,
    OTHER_KINDS,
    SCHEMA,
    TAG,
    Kind,
    chat,
    completion,
    essence,
    response,
    server_for_kinds,
)
from support.server import TIMEOUT

pytestmark = pytest.mark.threaded

N_CLIENTS, N_ROUNDS = 24, 10
# With few grammars their cache is soon as full as it will get, so that even a small leak shows.
N_TAGS = 16
LONG = {"max_tokens": 3000, "ignore_eos": True}
# These take far longer than their clients stay.
ABANDONED = [
    *(completion(n=4, logprobs=2, stream=stream, **LONG) for stream in (False, True)),
    completion(prompt=[[1] * 900, [2] * 900], echo=True, logprobs=1, cfg_scale=2, stream=True, **LONG),
    completion(structured_outputs={"json": {**SCHEMA, "type": "array", "minItems": 999}}, stream=True, **LONG),
    chat(n=2, stop="never", stream=True, **LONG),
    response(stream=True, **LONG),
]
REFERENCE = completion(max_tokens=200, ignore_eos=True, logprobs=2, stream=True)
HEALTH = OTHER_KINDS["health"]


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, kind, tag, n_bytes_left_out=0):
        body = kind.data(tag) or b""
        head = f"{'POST' if body else 'GET'} {kind.path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n\r\n"
        self.writer.write(head.encode() + body[: len(body) - n_bytes_left_out])

    async def ask(self, kind, tag="000000"):
        self.send(kind, tag)
        head = await self.reader.readuntil(b"\r\n\r\n")
        if length := re.search(rb"\nContent-Length: (\d+)", head):
            data = await self.reader.readexactly(int(length[1]))
        else:
            data, size = b"", None
            while size != 0:
                size = int(await self.reader.readline(), 16)
                data += (await self.reader.readexactly(size + 2))[:-2]
        return int(head.split()[1]), essence(kind, data, tag)


@asynccontextmanager
async def connect(server):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    try:
        yield Client(reader, writer)
    finally:
        writer.close()


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, TIMEOUT))


async def alone(server, kinds):
    """Pairs each kind with its reply from the idle server."""
    async with connect(server) as client:
        pairs = [(kind, await client.ask(kind)) for kind in kinds]
    assert all(reply[0] == kind.status for kind, reply in pairs)
    return pairs


async def repeat_during(work, server, kind, expected):
    """Asks the same over and over until the coroutine `work` is done, and returns how often. That starts only once
    we are connected, or it could be over by then."""
    async with connect(server) as client:
        work, count = asyncio.create_task(work), 0
        while not work.done():
            assert await client.ask(kind) == expected
            count += 1
    await work
    return count


async def abandon(server, chance, tag):
    kind, moment = chance.choice(ABANDONED), chance.choice(["sending", "sent", "waiting", "reading"])
    async with connect(server) as client:
        if chance.random() < 0.5:  # close with a reset
            linger = struct.pack("ii", 1, 0)
            client.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        client.send(kind, tag, n_bytes_left_out=9 * (moment == "sending"))
        if moment == "reading" and kind.body["stream"]:
            assert await client.reader.readline() == b"HTTP/1.1 200 OK\r\n"
        elif moment != "sent":
            await asyncio.sleep(0.005)


async def send_mixed(server, numbers, valid, invalid, tally):
    async def visitor():
        async with connect(server) as client:
            for number in numbers:
                chance = random.Random(number)
                tag = f"{chance.randrange(N_TAGS):06}"
                if number % 10 == 0:
                    await abandon(server, chance, tag)
                    tally["cancelled"] += 1
                    continue
                kind, expected = chance.choice(invalid if number % 10 == 5 else valid)
                assert await client.ask(kind, tag) == expected, kind
                tally["valid" if kind.status == 200 else "invalid"] += 1

    await asyncio.gather(*(visitor() for _ in range(N_CLIENTS)))


def n_descriptors(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def megabytes(server):
    return int(re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1000


def wait_for_rest(server, n_descriptors_at_rest):
    """Sooner than a timeout could close a forgotten connection."""
    wait_until(lambda: n_descriptors(server) <= n_descriptors_at_rest, seconds=45)
    server.wait_until_idle()
    assert server.metric("kv_cache_held_blocks") == 0
    wait_until(lambda: server.metric("request_memory_bytes") == 0)


def soak(n_requests):
    """Every reply is held to the one that its request got alone. Returns the server's memory after each round."""
    mix = [
        Kind(COMPLETIONS, {**body, "stream": i % 2 == 0}) for i, body in enumerate(feature_mix(random.Random(1), 38))
    ]
    others = [kind for name, kind in OTHER_KINDS.items() if name != "metrics"]
    with server_for_kinds("qwen3") as server:
        at_rest, tally, memory, n_references = n_descriptors(server), Counter(), [], 0
        valid = run(alone(server, [*COMPLETION_KINDS.values(), *CHAT_KINDS.values(), *others, *mix]))
        invalid, (reference,) = run(alone(server, INVALID_KINDS.values())), run(alone(server, [REFERENCE]))
        for first in range(0, n_requests, n_requests // N_ROUNDS):
            load = send_mixed(server, iter(range(first, first + n_requests // N_ROUNDS)), valid, invalid, tally)
            n_references += run(repeat_during(load, server, *reference))
            wait_for_rest(server, at_rest)
            memory.append(megabytes(server))
        n_preemptions = server.metric("num_preemptions_total")
    print(f"\n{dict(tally)}, {n_references} reference streams, {n_preemptions:.0f} preemptions")
    print(f"{at_rest} descriptors at rest; MB after each round: {memory}")
    assert tally == {"valid": n_requests * 0.8, "invalid": n_requests * 0.1, "cancelled": n_requests * 0.1}
    assert n_references >= N_ROUNDS
    return memory


@pytest.mark.sanitize
def test_a_short_soak():
    soak(500)


@pytest.mark.full
def test_memory_is_flat_in_a_long_soak():
    memory = soak(20_000)
    assert max(memory[5:]) - max(memory[:5]) < 2


@pytest.mark.full
def test_ever_new_grammars_stay_within_their_caches():
    kind = completion(structured_outputs={"regex": f"(?:{TAG}){{0}}[a-z ]{{300}}"}, max_tokens=300)

    async def send_all():
        async with connect(server) as client:
            expected, memory = await client.ask(kind), []
            for number in range(1400):  # more than the cache keeps
                assert await client.ask(kind, f"{number:06}") == expected
                memory.append(megabytes(server))
        return memory

    with server_for_kinds(None) as server:
        memory = run(send_all())
    print(f"\nMB at each 50th request: {memory[::50]}")
    caches = 2 * 64 * 1.05  # docs/constraints.md gives their sizes in MiB
    assert 10 * (memory[100] - memory[0]) > 2 * caches, "at their first pace, these would fill the caches twice over"
    assert max(memory) - memory[0] < caches


@pytest.fixture
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2048:
        pytest.skip("1,000 streams are NOT tested: the hard limit on open files is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.sanitize
def test_a_thousand_streams_at_once_all_finish_while_health_answers(many_descriptors):
    kinds = [completion(prompt=[seed], seed=seed, max_tokens=8, ignore_eos=True, stream=True) for seed in range(50)]

    async def stream(kind, expected):
        async with connect(server) as client:
            assert await client.ask(kind) == expected

    async def crowd(pairs, health):
        """A tiny model could finish one stream before the next arrives, so the server is paused until it has all."""
        streams = asyncio.gather(*(stream(*pair) for pair in pairs * 20))
        queued = asyncio.to_thread(wait_until, lambda: streams.done() or server.metric("num_requests_waiting") == 1000)

        async def resumed():
            server.call("/resume", {})
            await streams

        return [await repeat_during(work, server, *health) for work in (queued, resumed())]

    with server_for_kinds(None) as server:
        at_rest = n_descriptors(server)
        *pairs, health = run(alone(server, [*kinds, HEALTH]))
        server.call("/pause", {})
        n_answers = run(crowd(pairs, health))
        wait_for_rest(server, at_rest)
    print(f"\n/health answered {n_answers[0]} times while they arrived, and {n_answers[1]} times while they ran")
    assert min(n_answers) > 0
