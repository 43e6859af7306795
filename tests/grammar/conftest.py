import contextlib
import functools
import json
import subprocess

import pytest
from support import tokenizer_files
from support.checkpoints import write_tokenizer
from support.server import BUILD, TIMEOUT

PROBE = BUILD / "tests/unit/grammar/grammar_probe"
KINDS = ["schema", "object", "regex", "choice", "gbnf"]


@pytest.fixture(scope="session")
def probe(tmp_path_factory):
    """Asks tests/unit/grammar/probe.c about one grammar. The vocabulary "bytes" is small and has every byte."""
    if b"__tsan_init" in PROBE.read_bytes():
        pytest.skip("the probe has one thread; the C test grammar_sharing is the one for ThreadSanitizer")
    small = tmp_path_factory.mktemp("bytes")
    write_tokenizer(small)
    started = []

    @functools.cache
    def process(vocabulary, cache_bytes):
        folder = small if vocabulary == "bytes" else tokenizer_files.folder(vocabulary)
        command = [PROBE, folder, str(cache_bytes)]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return started[-1]

    def ask(kind, source, *, vocabulary="bytes", cache_bytes=64 << 20, may_fail=False, **request):
        child = process(vocabulary, cache_bytes)
        child.stdin.write(json.dumps({"kind": KINDS.index(kind), "source": source, **request}).encode() + b"\n")
        child.stdin.flush()
        reply = json.loads(child.stdout.readline())
        assert may_fail or "failure" not in reply, (source, reply)
        return reply

    yield ask
    for child in started:
        with contextlib.closing(child.stdout):
            child.stdin.close()
            assert child.wait(TIMEOUT) == 0


@pytest.fixture(scope="session")
def accepted(probe):
    """Those of some texts that a grammar takes, token by token, as whole."""

    def select(kind, source, texts, **options):
        reply = probe(kind, source, texts=texts, **options)
        assert "error" not in reply, (source, reply)
        verdicts = zip(texts, reply["verdicts"], strict=True)
        return [text for text, verdict in verdicts if verdict in ("complete", "finished")]

    return select


@pytest.fixture(scope="session")
def written(probe):
    """The whole texts that seeded random walks through the masks come to. A dead end fails the test."""

    def walk(kind, source, walks=20, max_tokens=400, **options):
        reply = probe(kind, source, walks=walks, max_tokens=max_tokens, **options)
        assert "error" not in reply, (source, reply)
        return [text for text, progress in reply["walks"] if progress != "incomplete"]

    return walk
