"""The CPU time that a server spends on a long text: to refuse it as a prompt, and to count it at /tokenize."""

import argparse
import json
import random
import string
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from servers import BUILD, DEFAULT_MODEL, TIMEOUT, Server, download

MB = 1_000_000
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


def texts(n_bytes: int) -> dict[str, str]:
    runs = {"spaces": " ", "one letter": "a", "digits": "1234567890", "emoji": "😀"}
    made = {name: unit * (n_bytes // len(unit.encode())) for name, unit in runs.items()}
    return made | {"random letters": "".join(random.Random(0).choices(string.ascii_lowercase, k=n_bytes))}


def cpu_seconds(server: Server, path: str, body: object, status: int) -> float:
    clock = ~server.process.pid << 3 | 2  # as clock_getcpuclockid gives it
    request = urllib.request.Request(server.url + path, json.dumps(body, ensure_ascii=False).encode())
    start = time.clock_gettime(clock)
    try:
        reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=TIMEOUT)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        data = reply.read()
    if reply.status != status or (status == 400 and b"context_length_exceeded" not in data):
        raise RuntimeError(f"{path} gave {reply.status}: {data[:200]!r}")
    return time.clock_gettime(clock) - start


def measure(server: Server, text: str) -> list[float]:
    refused = [
        ("/v1/completions", {"prompt": text}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": text}]}),
        ("/v1/responses", {"input": text}),
    ]
    counted = [{"prompt": text[: len(text) // part]} for part in (100, 10, 1)]
    return [
        *(cpu_seconds(server, path, body, 400) for path, body in refused),
        *(cpu_seconds(server, "/tokenize", body, 200) for body in counted),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL, help="a hub id or a folder")
    parser.add_argument("--program", type=Path, default=BUILD / "tombola")
    arguments = parser.parse_args()
    folder = arguments.model if Path(arguments.model).is_dir() else download(arguments.model)
    with tempfile.NamedTemporaryFile("w") as template:  # GPT-2 has none
        print(TEMPLATE, file=template, flush=True)
        flags = ["--device", "cpu", "--max-request-memory", "4096", "--chat-template", template.name]
        with Server("tombola", [str(arguments.program), "serve", str(folder), *flags]) as server, server.awake():
            print("| Seconds | Completions | Chat | Responses | Count 0.16 MB | 1.6 MB | 16 MB |")
            for name, text in texts(16 * MB).items():
                print(f"| {name} |", *(f"{seconds:.3f} |" for seconds in measure(server, text)), flush=True)


if __name__ == "__main__":
    main()
