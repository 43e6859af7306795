"""What an operator sees and does: metrics, the log, /health and draining."""

import json
import re
import signal
import socket
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.api import error_of, forced, open_request, read_reply, wait_until
from support.checkpoints import END_TOKENS, tiny_checkpoint
from support.plugins import built
from support.server import ROOT, Server, refusal

pytestmark = [pytest.mark.sanitize, pytest.mark.threaded]

SEEDED = {"prompt": [1, 2], "max_tokens": 8, "ignore_eos": True, "seed": 1}
ENDLESS = {"prompt": [[1]] * 16, "n": 128, "max_tokens": 1000, "ignore_eos": True, "stream": True}


@pytest.fixture
def held(tmp_path):
    """Starts a server whose engine is stuck in the second step of a stream, until `server.gate` is removed."""

    @contextmanager
    def start(*flags):
        with Server(
            tiny_checkpoint("llama"), "--logits-processor", built("tests/api/plugins/gate.c"), *flags
        ) as server:
            server.expected = server.complete(**SEEDED)["choices"][0]["text"]
            server.gate = tmp_path / "gate"
            server.gate.touch()
            gate = {"name": "gate", "args": {"file": str(server.gate)}}
            server.stuck = open_request(server, {**SEEDED, "stream": True, "logits_processors": [gate]})
            server.stuck.recv(1, socket.MSG_PEEK)
            try:
                yield server
            finally:
                server.gate.unlink(missing_ok=True)

    return start


def events_of(client):
    *events, done, _ = read_reply(client)[2].split(b"\n\n")
    assert done == b"data: [DONE]"
    return [json.loads(event.removeprefix(b"data: ")) for event in events]


def text_of(client):
    return "".join(event["choices"][0]["text"] for event in events_of(client))


def samples(server, prefix="tombola:", model=None):
    """Prometheus's own parser's view, as {(name, other labels' values...): value}."""
    found = {}
    for family in text_string_to_metric_families(server.send("/metrics")[2].decode()):
        assert family.documentation and family.type != "unknown" and family.name.startswith(prefix)
        for sample in family.samples:
            assert sample.labels.pop("model_name") == (model or str(tiny_checkpoint("llama")))
            found[(sample.name.removeprefix(prefix), *sample.labels.values())] = sample.value
    return found


def test_metrics_count_the_work():
    name = 'a"b\\'
    flags = ["--served-model-name", name, "--metrics-prefix", "vllm", "--enable-lora", "--kv-cache-tokens", 1600]
    with Server(tiny_checkpoint("llama"), *flags) as server:
        for _ in "cold", "cached":
            server.complete(prompt=list(range(20)), max_tokens=3, ignore_eos=True)
        server.complete(prompt=[1], **forced(END_TOKENS[0]))
        server.call("/v1/completions", {"prompt": "x", "n": 0}, 400)
        wait_until(lambda: samples(server, "vllm:", name)["num_steps_total",] == 7)
        found = samples(server, "vllm:", name)
    expected = {
        ("num_requests_running",): 0,
        ("num_requests_waiting",): 0,
        ("kv_cache_usage_perc",): 0,
        ("kv_cache_held_blocks",): 0,
        ("cache_config_info", "16", "100"): 1,
        ("num_preemptions_total",): 0,
        ("num_computed_tokens_total",): 22 + 6 + 1,
        ("prompt_tokens_total",): 41,
        ("generation_tokens_total",): 7,
        ("prefix_cache_queries_total",): 41,
        ("prefix_cache_hits_total",): 16,
        ("spec_decode_num_draft_tokens_total",): 0,
        ("spec_decode_num_accepted_tokens_total",): 0,
        ("request_success_total", "length"): 2,
        ("request_success_total", "stop"): 1,
        ("http_requests_total", "400"): 1,
        ("request_queue_time_seconds_count",): 3,
        ("time_to_first_token_seconds_count",): 3,
        ("inter_token_latency_seconds_bucket", "+Inf"): 4,
        ("e2e_request_latency_seconds_count",): 3,
    }
    assert {key: found[key] for key in expected} == expected
    names = {re.sub("_(bucket|sum|count)$", "", name) for name, *_ in found}
    manual = (ROOT / "docs/operations.md").read_text().split("## Metrics")[1]
    assert names == {
        name for cell in re.findall(r"^\| (`.*?) \|", manual, re.M) for name in cell.strip("`").split("`, `")
    }


def test_names_without_the_colon():
    with Server(tiny_checkpoint("llama"), "--metrics-separator", "_") as server:
        assert samples(server, "tombola_")["num_requests_running",] == 0


def test_health_fails_while_a_step_is_stuck_and_the_histograms_show_it(held):
    with held("--stall-timeout", 1) as server:
        wait_until(lambda: server.send("/health")[0] != 200)
        assert "no progress for 1 s" in error_of(server.send("/health"), 503)["message"]
        server.gate.unlink()
        assert text_of(server.stuck) == server.expected
        server.wait_until_idle()
        found = samples(server)
        time.sleep(1.1)  # an idle engine is not a stalled one
        assert server.call("/health") == {"status": "ok"}
    gaps = [count for key, count in found.items() if key[0] == "inter_token_latency_seconds_bucket"]
    assert gaps == sorted(gaps) and gaps[-1] == 14 > found["inter_token_latency_seconds_bucket", "1"]
    first, between, whole = (
        found[f"{name}_seconds_sum",] for name in ("time_to_first_token", "inter_token_latency", "e2e_request_latency")
    )
    assert found["request_queue_time_seconds_sum",] < first and between > 1
    assert first + between == pytest.approx(whole)


def test_draining_finishes_accepted_work_and_refuses_more(held):
    with held("--max-num-seqs", 1, "--drain-timeout", 600) as server:
        queued = open_request(server, {**SEEDED, "stream": True})
        wait_until(lambda: server.metric("num_requests_waiting") == 1)
        server.process.terminate()
        wait_until(lambda: server.send("/health")[0] == 503)
        reply = read_reply(open_request(server, SEEDED))
        assert error_of(reply, 503)["code"] == "unavailable" and reply[1]["Connection"] == "close"
        error_of(server.send("/v1/chat/completions", {"messages": [{"role": "user", "content": "x"}]}), 503)
        error_of(server.send("/v1/responses", {"input": "x"}), 503)
        server.gate.unlink()
        assert text_of(server.stuck) == text_of(queued) == server.expected
        assert server.process.wait(120) == 0


def test_requests_are_still_taken_during_the_delay():
    with Server(tiny_checkpoint("llama"), "--drain-delay", 600) as server:
        server.process.terminate()
        wait_until(lambda: server.send("/health")[0] == 503)
        assert server.complete(**SEEDED)["usage"]["completion_tokens"] == 8


@pytest.mark.parametrize(("timeout", "second_signal"), [(1, None), (600, signal.SIGTERM)])
def test_a_drain_ends_at_its_deadline_or_on_another_signal(timeout, second_signal):
    flags = "--max-num-seqs", 1, "--threads", 1, "--drain-timeout", timeout
    with Server(tiny_checkpoint("llama"), *flags) as server:
        client = open_request(server, ENDLESS)
        client.recv(1, socket.MSG_PEEK)
        server.process.terminate()
        if second_signal:
            wait_until(lambda: "draining" in server.log)
            server.process.send_signal(second_signal)
        assert events_of(client)[-1]["error"]["code"] == "unavailable"
        assert server.process.wait(120) == 0
    assert "status=503" in server.log and ("--drain-timeout" in server.log) == (not second_signal)


def make_logged_calls(server):
    secret = "a private matter"
    usage = json.loads(server.send("/v1/completions", {**SEEDED, "prompt": secret}, headers={"x-request-id": 'r"1'})[2])
    server.send("/health"), server.send("/metrics")
    server.call("/v1/completions", {"prompt": "x", "model": secret}, 404)
    server.send("/a%0Ab%FF%20c?key=private")
    with open_request(server, ENDLESS) as client:
        client.recv(1)
    wait_until(lambda: server.log.count("seconds") == 4)
    assert "private" not in server.log
    return usage["usage"]


def test_a_log_line_for_each_request():
    with Server(tiny_checkpoint("llama")) as server:
        usage = make_logged_calls(server)
        assert samples(server)["http_requests_total", "499"] == 1
    lines = [dict(re.findall(r" (\w+)=(\S+)", line)) for line in re.findall("^tombola: request( .*)", server.log, re.M)]
    assert [(line["method"], line["path"], line["status"]) for line in lines] == [
        ("POST", "/v1/completions", "200"),
        ("POST", "/v1/completions", "404"),
        ("GET", "/a?b??c", "404"),
        ("POST", "/v1/completions", "499"),
    ]
    assert (lines[0]["id"], lines[0]["prompt_tokens"]) == ('r"1', str(usage["prompt_tokens"]))


def test_every_line_can_be_json():
    before = datetime.now(UTC).replace(microsecond=0)
    with Server(tiny_checkpoint("llama"), "--log-format", "json") as server:
        make_logged_calls(server)
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert all(
        before <= datetime.strptime(line["time"], "%Y-%m-%dT%H:%M:%S.%f%z") <= datetime.now(UTC) for line in lines
    )
    first = next(line for line in lines if line["message"] == "request")
    assert (first["level"], first["id"], first["status"], first["completion_tokens"]) == ("info", 'r"1', 200, 8)
    for name, logged in ('/é"\n', '/é"\n'), ("/\udcff", "/?"):
        failure = json.loads(refusal(name, "--log-format", "json"))
        assert failure["level"] == "error" and failure["message"].startswith(f"{logged} is neither")


def test_the_request_log_can_be_turned_off():
    with Server(tiny_checkpoint("llama"), "--no-request-log") as server:
        server.complete(**SEEDED)
    assert "status=" not in server.log
