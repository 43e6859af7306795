"""What `tombola batch` writes for each kind of line."""

import gzip
import json
import os
import re
import subprocess

import pytest
from support.adapters import write_adapter
from support.batches import Batch, as_file, records_in, requests
from support.checkpoints import tiny_checkpoint
from support.plugins import built
from support.server import PROGRAM, Server
from support.terminal import Terminal

PLAIN = {"prompt": "Hello", "max_tokens": 8, "ignore_eos": True}


def bodies(data):
    return [record["response"]["body"] for record in records_in(data)]


def without_chance(value):
    if isinstance(value, list):
        return [without_chance(item) for item in value]
    if not isinstance(value, dict):
        return value
    left_out = {"id", "request_id", "created", "created_at", "cached_tokens"}
    return {key: without_chance(item) for key, item in value.items() if key not in left_out}


@pytest.mark.sanitize
@pytest.mark.threaded
def test_a_record_holds_what_the_server_replies(tmp_path):
    lines = list(requests(26))
    records = records_in(Batch(tmp_path, lines).run("--max-num-seqs", 3))
    assert [record["tombola"]["number"] for record in records] == list(range(1, 27))
    assert len({record["id"] for record in records}) == 26
    n_compared = 0
    with Server(tiny_checkpoint("llama"), "--served-model-name", "tiny", "--threads", 1) as server:
        for line, record in zip(lines, records, strict=True):
            if '"url"' not in line:
                continue
            request, body = json.loads(line), record["response"]["body"]
            assert (record["custom_id"], record["error"]) == (request["custom_id"], None)
            assert body["system_fingerprint"] == record["tombola"]["fingerprint"]
            reply = server.call(request["url"], request["body"] | {"seed": body["seed"]})
            assert without_chance(body) == without_chance(reply)
            n_compared += 1
    assert n_compared == 19


@pytest.mark.sanitize
def test_a_bad_line_gets_an_error_record_and_the_rest_go_on(tmp_path):
    line = {"custom_id": "x", "method": "POST", "url": "/v1/completions", "body": PLAIN}
    cases = [
        (b"{not json", "invalid_json_line"),
        (b'{"prompt": "\xff\x1b[2J"}', "invalid_json_line"),
        (b"\0\0\0", "invalid_json_line"),
        (b"[" * 500, "invalid_json_line"),
        (b'"text"', "invalid_request"),
        (line | {"body": "text"}, "invalid_request"),
        (line | {"custom_id": {}}, "invalid_custom_id"),
        (line | {"method": "GET"}, "invalid_method"),
        (line | {"url": "/v1/embeddings"}, "invalid_url"),
        (line | {"url": "/pause"}, "invalid_url"),
        ({"text": "Hello"}, "invalid_url"),
        (PLAIN | {"top_p": 7}, "invalid_request_error"),
        (PLAIN | {"model": "another"}, "model_not_found"),
        (PLAIN | {"prompt": [1] * 2000}, "context_length_exceeded"),
        (PLAIN | {"logits_processors": [{"name": "script", "args": {"say": "a!"}}]}, "invalid_request_error"),
        (b'{"prompt": "' + b"a" * (16 << 20) + b'"}', "line_too_long"),
    ]
    texts = [case if isinstance(case, bytes) else json.dumps(case).encode() for case, _ in cases]
    batch = Batch(tmp_path, b"".join(text + b"\n\n" + as_file([line]) for text in texts))
    records = records_in(batch.run("--logits-processor", built("tests/api/plugins/script.c"), "--enable-weight-reload"))
    errors = [record["error"] for record in records[::2]]
    assert [(error["code"], error["line"]) for error in errors] == [(c, 1 + 3 * i) for i, (_, c) in enumerate(cases)]
    assert [record["response"]["status_code"] for record in records[1::2]] == [200] * len(cases)
    assert records[22]["response"]["body"]["error"]["param"] == "top_p" and records[16]["custom_id"] == "x"
    assert "requests.jsonl:34: 'top_p'" in batch.log and f"{len(cases)} are errors" in batch.log
    assert "\x1b" not in batch.log


def test_a_bare_body_finds_its_route_and_is_never_streamed(tmp_path):
    lines = [
        PLAIN | {"stream": True, "stream_options": {"include_usage": True}, "custom_id": 7},
        {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "colour": "red"},
        {"input": "Hi", "max_output_tokens": 2},
        {"token_ids": [1], "sampling_params": {"max_tokens": 2, "stream": True}},
        {"method": "post", "url": "/tokenize/", "body": {"prompt": "ab"}},
    ]
    batch = Batch(tmp_path, lines)
    records, made = records_in(batch.run()), bodies(batch.run())
    assert [body["object"] for body in made[:4]] == ["text_completion", "chat.completion", "response", "generation"]
    assert made[4]["tokens"] == [97, 98] and records[0]["custom_id"] == 7
    ignored = [record["response"].get("headers") for record in records]
    assert ignored == [None, {"x-ignored-fields": "colour"}, None, None, None]


def test_a_seed_follows_the_custom_id_or_else_the_number(tmp_path):
    def seeds(lines, *flags):
        return [body["seed"] for body in bodies(Batch(tmp_path, lines).afresh(*flags))]

    a, b = (PLAIN | {"custom_id": name} for name in "ab")
    first = seeds([a, b, PLAIN, PLAIN, PLAIN | {"seed": 5}])
    assert len(set(first)) == 5 and first[4] == 5
    assert seeds([b, a | {"max_tokens": 1, "seed": -1}, PLAIN]) == [first[1], first[0], first[2]]
    assert set(seeds([a, b, PLAIN, PLAIN, PLAIN | {"seed": 5}], "--seed", 1)) & set(first) == {5}


def test_the_clock_shows_nowhere(tmp_path):
    (tmp_path / "dated.jinja").write_text("{{ strftime_now('%Y-%m-%d %H:%M') }}{{ messages[0].content }}")
    line = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1, "return_token_ids": True}
    batch, flags = Batch(tmp_path, [line]), ["--chat-template", tmp_path / "dated.jinja"]
    (usual,) = bodies(batch.run(*flags, env=os.environ | {"TZ": "PST8"}))
    (asked,) = bodies(batch.afresh(*flags, "--date", "2001-09-09"))
    assert (bytes(usual["prompt_token_ids"]), usual["created"]) == (b"2026-01-01 00:00Hi", 1767225600)
    assert (bytes(asked["prompt_token_ids"]), asked["created"]) == (b"2001-09-09 00:00Hi", 999993600)


def test_how_the_file_was_saved_changes_no_byte(tmp_path):
    clean = as_file(requests(12))
    wanted = Batch(tmp_path, clean).run()
    assert len(records_in(wanted)) == 12
    for saved in (
        b"\xef\xbb\xbf" + clean,
        clean.replace(b"\n", b"\r\n"),
        b"\n" + clean.replace(b"\n", b"\n\n \t\n"),
        clean[:-1],
        b"\xef\xbb\xbf\r\n" + clean.replace(b"\n", b" \r\n\r\n")[:-3],
    ):
        assert Batch(tmp_path, saved).afresh() == wanted
    assert "UTF-16" in Batch(tmp_path, clean.decode().encode("utf-16")).refusal()
    assert "gzip" in Batch(tmp_path, gzip.compress(clean)).refusal()
    assert Batch(tmp_path, b"").afresh() == b""


@pytest.mark.sanitize
@pytest.mark.threaded
def test_a_lack_of_room_shows_in_no_record(tmp_path):
    """Each request is promised megabytes, so a few fill the memory. The last could never fit."""
    large = {"prompt": "Hello", "n": 4, "max_tokens": 900, "logprobs": 60, "stop": [chr(c) for c in range(32, 96)]}
    batch = Batch(tmp_path, [large] * 24 + [large | {"n": 128, "prompt": ["a"] * 32}])
    crowded = batch.run("--max-request-memory", 16, "--max-queue", 0)
    assert [record["response"]["status_code"] for record in records_in(crowded)] == [200] * 24 + [400]
    assert batch.afresh("--max-request-memory", 16, "--max-num-seqs", 1) == crowded


def test_a_changed_adapter_is_not_continued(tmp_path):
    base = tiny_checkpoint("llama")
    flags = ["--lora-dir", write_adapter(tmp_path / "adapters/a", base).parent]
    batch = Batch(tmp_path, [PLAIN, PLAIN | {"model": "a"}, PLAIN | {"model": "absent"}, PLAIN | {"model": "a"}])
    whole = batch.run(*flags)
    own, adapted, absent, _ = records_in(whole)
    assert adapted["tombola"]["fingerprint"] == adapted["response"]["body"]["system_fingerprint"]
    assert adapted["tombola"]["fingerprint"] != own["tombola"]["fingerprint"] == absent["tombola"]["fingerprint"]
    batch.output.write_bytes(whole[:-100])
    assert batch.run(*flags) == whole
    write_adapter(tmp_path / "adapters/a", base, seed=1)
    assert "its line 2 came from the fingerprint" in batch.refusal(*flags)


def test_pipes_and_vllms_spelling(tmp_path):
    batch = Batch(tmp_path, requests(5))
    wanted = batch.run()
    command = [PROGRAM, "run-batch", "--input-file", "-", "--output-file", "-", "--model", batch.model]
    with subprocess.Popen(
        [*command, "--served-model-name", "tiny"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        for line, record in zip(batch.input.read_bytes().splitlines(True), wanted.splitlines(True), strict=True):
            run.stdin.write(line)
            run.stdin.flush()
            assert run.stdout.readline() == record
    assert run.returncode == 0
    assert "must be a file" in batch.refusal("-i", "-", "--shard", "0/2", input=b"{}")


def test_only_a_terminal_gets_a_bar(tmp_path):
    batch, gate = Batch(tmp_path, []), tmp_path / "gate"
    gated = PLAIN | {"logits_processors": [{"name": "gate", "args": {"file": str(gate)}}]}
    flags = ["--logits-processor", built("tests/api/plugins/gate.c"), "--max-num-seqs", 1]
    batch.input.write_bytes(as_file(["{", gated]))
    gate.touch()
    with Terminal(batch.command(*flags)) as terminal:
        bar = terminal.expect(" left")
        gate.unlink()
        assert terminal.finish() == 0
    assert re.search(r"\r\[#{10} {10}\] 1/2 lines, [\d.]+/s, \d+ tokens/s, \d+:\d\d:\d\d$", bar)
    batch.afresh(*flags)
    assert "\r" not in batch.log and "wrote 2 records" in batch.log


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--verify"], "No such file"),
        (["-i", "/"], "Is a directory"),
        (["-o", "/"], "Is a directory"),
        (["--kv-cache-tokens", 64], "give a --max-model-len that fits"),
    ],
)
def test_what_cannot_be_done_is_named(tmp_path, flags, words):
    assert words in Batch(tmp_path, [PLAIN]).refusal(*flags)
