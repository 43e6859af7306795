"""Replicas with the flags of docker/compose.yaml, behind real balancers. Each reply must be a single server's."""

import contextlib
import http.client
import itertools
import json
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from support.api import error_of, joined_choices, open_request, read_reply, wait_until
from support.checkpoints import tiny_checkpoint
from support.deployment import Balancer, compose_services, free_port, haproxy, tools
from support.mixed_requests import bits, feature_mix
from support.plugins import built
from support.server import Server

BODIES = feature_mix(random.Random(8), 38)
# HAProxy cannot send a request of this size a second time.
LARGE_BODIES = [body | {"user": "x" * 40_000} for body in BODIES]


class Gate:
    """While it is shut, `gated_body` holds a replica's engine after its first token."""

    def __init__(self, path):
        self._path = path
        self.body = {"prompt": "Hello", "seed": 1, "max_tokens": 200, "ignore_eos": True}
        self.gated_body = self.body | {"logits_processors": [{"name": "gate", "args": {"file": str(path)}}]}

    def shut(self):
        self._path.touch()

    def open(self):
        self._path.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def plugins():
    return [f"--logits-processor={built(source)}" for source in ("tests/api/plugins/gate.c", "api/no_repeat_ngram.c")]


@pytest.fixture(scope="module")
def single(plugins):
    with Server(tiny_checkpoint("llama"), *plugins) as server:
        yield server


@pytest.fixture(scope="module")
def expected(single):
    return [bits(single.complete(**body)) for body in BODIES]


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture
def start_replicas(plugins):
    started = []

    def start(*flags, count=2):
        _model, _revision, *shipped_flags = compose_services()["replica-1"]["command"]
        for _ in range(count):
            started.append(Server(tiny_checkpoint("llama"), *shipped_flags, *plugins, "--threads", 1, *flags))
        return started

    yield start
    for replica in started:
        replica.process.kill()
        replica.stop()


def hold_one(balancer, replicas, gate, *, stream):
    """Starts a reply that waits at the gate. Returns its socket, and the replica that has it."""
    gate.shut()
    client = open_request(balancer, gate.gated_body | {"stream": stream})
    wait_until(lambda: any(replica.metric("generation_tokens_total") for replica in replicas))
    return client, next(replica for replica in replicas if replica.metric("generation_tokens_total"))


def chunks_of(client):
    with client, http.client.HTTPResponse(client) as reply:
        reply.begin()
        assert reply.status == 200
        while (line := reply.readline()) != b"data: [DONE]\n":
            assert line, "the stream was cut short"
            if line.strip():
                yield json.loads(line.removeprefix(b"data: "))


def plain_bits(client):
    status, _, data = read_reply(client)
    assert status == 200, data
    return bits(json.loads(data))


def check_reply(balancer, body, expected, *, stream):
    if stream:
        chunks = balancer.stream(**body)
        assert (chunks[0]["system_fingerprint"], joined_choices(chunks)) == (expected[0], expected[2])
    else:
        assert bits(balancer.complete(**body)) == expected


def start_draining(replica):
    replica.process.terminate()
    wait_until(lambda: replica.send("/health")[0] == 503)


@pytest.mark.slow
def test_draining_a_replica_under_load_loses_nothing(start_replicas, single, expected, gate):
    replicas, finished, answered = start_replicas(), Event(), []

    def keep_asking(seed):
        generator = random.Random(seed)
        for _ in range(2000):
            if finished.wait(0.01):
                return
            i, bodies = generator.randrange(len(BODIES)), generator.choice([BODIES, LARGE_BODIES])
            check_reply(balancer, bodies[i], expected[i], stream=generator.random() < 0.5)
            answered.append(i)

    def wait_for_answers(count):
        goal = len(answered) + count
        wait_until(lambda: len(answered) >= goal or any(client.done() for client in clients))

    with haproxy(replicas) as balancer, ThreadPoolExecutor(16) as pool, contextlib.ExitStack() as cleanup:
        cleanup.callback(finished.set)
        cleanup.callback(gate.open)
        held, leaving = hold_one(balancer, replicas, gate, stream=True)
        stream = chunks_of(held)
        first_chunk = next(stream)
        clients = [pool.submit(keep_asking, seed) for seed in range(8)]
        wait_for_answers(20)
        wait_until(lambda: leaving.metric("num_requests_waiting") or any(client.done() for client in clients))

        start_draining(leaving)
        clients += [pool.submit(keep_asking, seed) for seed in range(8, 16)]
        wait_until(lambda: f"replica-{replicas.index(leaving) + 1} is DOWN" in balancer.log)
        gate.open()
        assert joined_choices([first_chunk, *stream]) == single.complete(**gate.body)["choices"]
        assert leaving.process.wait(120) == 0, leaving.log
        wait_for_answers(20)

        finished.set()
        for client in clients:
            client.result()
        wait_until(lambda: balancer.log.count("POST /v1/completions") == len(answered) + 1)
        served = [len(re.findall(rf"replicas/replica-{number} \S+ 200 ", balancer.log)) for number in (1, 2)]
        assert sum(served) == len(answered) + 1 and min(served) > 1
        print(f"the replicas served {served}")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_what_a_replica_refuses_or_drops_goes_to_the_other(start_replicas, single, expected, gate, ending):
    replicas = start_replicas("--drain-delay", 0)
    with haproxy(replicas) as balancer:
        held, leaving = hold_one(balancer, replicas, gate, stream=False)
        balancer.process.send_signal(signal.SIGSTOP)  # so that these requests get there before its health checks
        if ending == signal.SIGTERM:
            start_draining(leaving)
        else:
            leaving.process.kill()
            leaving.process.wait()
            gate.open()
        clients = [open_request(balancer, body) for body in BODIES]
        balancer.process.send_signal(signal.SIGCONT)

        assert [plain_bits(client) for client in clients] == expected
        gate.open()
        assert plain_bits(held) == bits(single.complete(**gate.body))
        wait_until(lambda: re.search(r"/\+\d+ \d+/\d+ \"POST", balancer.log))  # its mark of a change of replica


def converse(server, number, headers=None):
    """Four turns, as the OpenAI SDK spells them. Yields each reply."""
    messages = [{"role": "system", "content": "Be brief. " * 30}] * (number % 2)
    for turn in range(4):
        text = f"{number} {turn} " * 12
        messages.append({"role": "user", "content": [{"type": "text", "text": text}] if number % 3 == 0 else text})
        body = {"messages": messages, "model": "", "max_tokens": 4, "seed": number}
        status, _, data = server.send("/v1/chat/completions", body, headers=headers)
        assert status == 200, data
        yield json.loads(data)
        messages.append({"role": "assistant", "content": "Yes."})


def cached_tokens(replies):
    return sum(reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies)


def take_turns(server):
    """Yields a turn of each of 16 conversations at a time."""
    return zip(*(converse(server, number) for number in range(16)), strict=True)


def test_a_conversation_stays_with_its_replica(start_replicas, single):
    replicas, alone = start_replicas(count=3), [*itertools.chain(*take_turns(single))]
    with haproxy(replicas) as balancer:
        spread = [*itertools.chain(*take_turns(balancer))]
    print(f"cached tokens: {cached_tokens(spread)} behind three replicas, {cached_tokens(alone)} on one")
    assert [*map(bits, spread)] == [*map(bits, alone)] and cached_tokens(spread) >= 0.9 * cached_tokens(alone)
    assert all(replica.metric("generation_tokens_total") for replica in replicas)


def test_conversations_outlive_their_replica(start_replicas, single):
    replicas = start_replicas(count=3)
    with haproxy(replicas) as balancer:
        turns = take_turns(balancer)
        replies = [*next(turns)]
        busiest = max(replicas, key=lambda replica: replica.metric("generation_tokens_total"))
        busiest.process.kill()
        replies += itertools.chain(*turns)
    assert [*map(bits, replies)] == [*map(bits, itertools.chain(*take_turns(single)))]


def test_a_session_keeps_one_replica_until_that_has_more_than_its_share(start_replicas, gate):
    replicas, session = start_replicas(count=3), {"X-Session-ID": "one"}

    def loads():
        return sorted(sum(replica.metrics("num_requests_running", "num_requests_waiting")) for replica in replicas)

    with haproxy(replicas) as balancer, ThreadPoolExecutor(12) as pool, contextlib.ExitStack() as cleanup:
        for number in range(8):
            next(converse(balancer, number, session))
        assert sum(replica.metric("generation_tokens_total") > 0 for replica in replicas) == 1
        wait_until(lambda: sum(loads()) == 0)

        gate.shut()
        cleanup.callback(gate.open)
        held = [pool.submit(balancer.send, "/v1/completions", gate.gated_body, headers=session) for _ in range(12)]
        wait_until(lambda: sum(loads()) == 12)
        assert loads()[-1] <= 1.5 * 12 / 3 + 1
        gate.open()
        assert [reply.result()[0] for reply in held] == [200] * 12


def test_a_token_is_passed_on_at_once(start_replicas, gate):
    """The delay would be the kernel's fixed 200 ms every time, so one quick try rules it out, even under load."""

    def arrives_at_once():
        gate.shut()
        start = time.monotonic()
        stream = chunks_of(open_request(balancer, gate.gated_body | {"stream": True, "max_tokens": 2}))
        next(stream)
        waited = time.monotonic() - start
        gate.open()
        assert len(list(stream)) == 1
        return waited < 0.15

    with haproxy(start_replicas()) as balancer:
        assert any(arrives_at_once() for _ in range(50))


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_request(start_replicas, gate, stream):
    replicas = start_replicas()
    with haproxy(replicas) as balancer:
        client, replica = hold_one(balancer, replicas, gate, stream=stream)
        client.close()
        wait_until(lambda: '"status":499' in replica.log.replace(" ", ""))
        gate.open()
        replica.wait_until_idle()
        assert replica.metric("generation_tokens_total") < gate.body["max_tokens"]


def test_with_no_replica_the_error_has_the_apis_shape(start_replicas):
    replicas = start_replicas()
    with haproxy(replicas) as balancer:
        for replica in replicas:
            replica.process.kill()
            replica.process.wait()
        assert error_of(balancer.send("/v1/completions", {"prompt": "Hello"}), 503)["code"] == "unavailable"


@pytest.mark.full
@pytest.mark.parametrize("policy", ["round_robin", "cache_aware"])
def test_vllm_router(start_replicas, single, expected, gate, policy):
    replicas, port = start_replicas("--drain-delay", 0), free_port()
    command = [tools("--full") / "vllm-router", "--policy", policy, "--worker-urls", *(r.url for r in replicas)]
    command += ["--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1"]
    command += ["--prometheus-port", free_port(), "--cb-failure-threshold", 3]
    chat = {"messages": [{"role": "user", "content": "Hello"}], "seed": 1, "max_tokens": 20}

    def check_all():
        for (body, reply), stream in itertools.product(zip(BODIES, expected, strict=True), [False, True]):
            check_reply(router, body, reply, stream=stream)
        assert bits(router.call("/v1/chat/completions", chat)) == bits(single.call("/v1/chat/completions", chat))

    with Balancer(command, port, env={"HF_HUB_OFFLINE": "1"}) as router:
        gate.shut()
        body = json.dumps(gate.gated_body | {"stream": True})
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as client:
            client.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
            assert client.getresponse().readline().startswith(b"data: {"), "a stream must not wait for its end"
        gate.open()

        check_all()
        served = [replica.metric("generation_tokens_total") for replica in replicas]
        assert policy != "round_robin" or all(served)
        assert replicas[served.index(max(served))].stop() == 0
        check_all()
