"""Batch files, and `tombola batch` on a tiny model."""

import json
import random
import subprocess

from support.chat import STRICT_TOOLS
from support.checkpoints import tiny_checkpoint
from support.server import COMMON_FLAGS, PROGRAM, TIMEOUT

BAD_LINES = ['{"custom_id": "cut", "body": {', '{"prompt": "a", "temperature": -1}', "[]"]


def requests(count, max_tokens=12):
    """Lines of every kind, with shared prefixes, replies of many lengths, few seeds and some mistakes."""
    dice = random.Random(0)
    for i in range(count):
        text, n_tokens = f"The world is in the cat and the cat is in {dice.random()}", dice.randint(1, max_tokens)
        messages = [{"role": "user", "content": text}]
        url, body = [
            ("/v1/completions", {"prompt": text, "max_tokens": n_tokens, "logprobs": 2}),
            ("/v1/chat/completions", {"messages": messages, "max_tokens": n_tokens, "n": 2}),
            ("/v1/responses", {"input": text, "max_output_tokens": n_tokens}),
            ("/v1/completions", {"prompt": [text, "日"], "max_tokens": n_tokens}),
            ("/inference/v1/generate", {"token_ids": [i % 256, 7], "sampling_params": {"max_tokens": n_tokens}}),
            ("/v1/completions", {"prompt": text, "max_tokens": n_tokens, "seed": i}),
            ("/v1/completions", {"prompt": text, "structured_outputs": {"regex": "[a-z]{3}"}}),
        ][i % 7]
        if i % 97 == 11:
            body = {"messages": messages, "tools": STRICT_TOOLS, "tool_choice": "required", "max_tokens": 80}
            url = "/v1/chat/completions"
        if i % 13 == 12:
            yield BAD_LINES[i // 13 % len(BAD_LINES)]
        else:
            line = body if i % 5 == 4 else {"custom_id": f"r{i}", "method": "POST", "url": url, "body": body}
            yield json.dumps(line, ensure_ascii=False)


def as_file(lines):
    return "".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines).encode()


def records_in(data):
    return [json.loads(line) for line in data.split(b"\n")[:-1]]


class Batch:
    """An input and an output in a folder."""

    def __init__(self, folder, lines, model=None):
        self.input, self.output = folder / "requests.jsonl", folder / "results.jsonl"
        self.model, self.program = model or tiny_checkpoint("llama"), PROGRAM
        self.input.write_bytes(lines if isinstance(lines, bytes) else as_file(lines))

    def command(self, *flags):
        """Later flags win."""
        own = ["-i", self.input, "-o", self.output, "--threads", 1, "--served-model-name", "tiny"]
        return [str(part) for part in (self.program, "batch", self.model, *own, *COMMON_FLAGS, *flags)]

    def attempt(self, *flags, **options):
        done = subprocess.run(self.command(*flags), capture_output=True, timeout=TIMEOUT, **options)
        done.log = done.stderr.decode()
        assert "Sanitizer" not in done.log, done.log
        return done

    def run(self, *flags, **options):
        """The output's bytes."""
        done = self.attempt(*flags, **options)
        assert done.returncode == 0, done.log
        self.log = done.log
        return self.output.read_bytes()

    def afresh(self, *flags, **options):
        self.output.unlink(missing_ok=True)
        return self.run(*flags, **options)

    def refusal(self, *flags, **options):
        """The log of a run that must fail, and leave the output as it is."""
        before = self.output.read_bytes() if self.output.exists() else b""
        done = self.attempt(*flags, **options)
        assert done.returncode == 1, done.log
        assert (self.output.read_bytes() if self.output.exists() else b"") == before
        return done.log
