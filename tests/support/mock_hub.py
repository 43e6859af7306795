"""A Hugging Face hub on loopback. Like the real one, it sends small files through a relative redirect, and weights
through a redirect to a store at another origin."""

import hashlib
import json
import re
import ssl
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit


@dataclass
class Seen:
    """One request."""

    at_store: bool
    method: str
    target: str
    headers: dict  # names in lower case
    name: str  # of the file


@dataclass
class Fault:
    """What goes wrong with one file."""

    headers: dict = field(default_factory=dict)  # replace those of the hub's first reply
    statuses: list = field(default_factory=list)  # given to the next requests, one each; None drops the connection
    status_headers: dict = field(default_factory=dict)  # sent with those
    cut_after: int | None = None  # each body breaks off after this many bytes
    stall_after: int | None = None  # each body pauses there until `resume` is set
    body: bytes | None = None  # sent in place of the real contents
    ignore_range: bool = False


def etag_of(name, data):
    if name.endswith((".safetensors", ".bin", ".gguf")):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def self_signed(folder):
    """A context for `MockHub`, and the path of its certificate."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=hub -days 2"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


class MockHub:
    """A context manager. With `mirror` it never redirects and gives no error codes. `tls` is an SSLContext for the
    hub's origin."""

    def __init__(self, *, mirror=False, tls=None):
        self.mirror = mirror
        self.commits = {}  # (repo, revision) -> commit
        self.files = {}  # commit -> {name: bytes}
        self.gated = {}  # repo -> the token that opens it
        self.expired_tokens = set()
        self.renamed = {}  # old id -> new id
        self.faults = {}  # file name -> Fault
        self.seen = []
        self.resume = threading.Event()
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        for server, at_store in zip(self._servers, (False, True), strict=True):
            server.hub, server.at_store = self, at_store
            server.handle_error = lambda *_: None  # clients are killed on purpose
        if tls:
            self._servers[0].socket = tls.wrap_socket(self._servers[0].socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._servers[0].server_port}"
        self.store_url = f"http://127.0.0.1:{self._servers[1].server_port}"

    def __enter__(self):
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.resume.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def publish(self, repo, folder, revision="main"):
        """Returns the commit."""
        files = contents(Path(folder))
        commit = hashlib.sha1("".join(name + etag_of(name, data) for name, data in files.items()).encode()).hexdigest()
        self.files[commit] = files
        self.commits[repo, revision] = self.commits[repo, commit] = commit
        return commit

    def environment(self, home):
        """Points a client here, with its cache under `home`, whatever the caller's own settings are."""
        settings = {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(Path(home) / "hub"),
            "HF_TOKEN_PATH": str(Path(home) / "token"),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        return settings | dict.fromkeys(
            ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"], ""
        )

    def downloads(self, name):
        """The requests that were answered with the file's bytes."""
        return [
            seen
            for seen in self.seen
            if (seen.method, seen.name) == ("GET", name) and (self.mirror or "/resolve/" not in seen.target)
        ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        resolving = re.fullmatch(r"/(.+)/resolve/([^/]+)/(.+)", path)
        fetching = re.fullmatch(r"/(?:store|api/resolve-cache)/(\w+)/(.+)", path)
        name = unquote(resolving[3] if resolving else fetching[2] if fetching else path.rpartition("/")[2])
        headers = {key.lower(): value for key, value in self.headers.items()}
        hub.seen.append(Seen(self.server.at_store, self.command, self.path, headers, name))
        self.fault = hub.faults.get(name, Fault())
        if self.fault.statuses:
            if status := self.fault.statuses.pop(0):
                self.reply(status, self.fault.status_headers)
            else:
                self.close_connection = True
        elif headers.get("authorization", "").removeprefix("Bearer ") in hub.expired_tokens:
            self.reply(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        elif resolving:
            self.resolve(resolving[1], unquote(resolving[2]), name)
        elif listing := re.fullmatch(r"/api/models/(.+)/revision/([^/]+)", path):
            self.list_files(listing[1], unquote(listing[2]))
        elif fetching:
            data = hub.files[fetching[1]][name]
            described = {"ETag": f'W/"{etag_of(name, data)}"', "X-Repo-Commit": fetching[1]}
            self.send_file(data, {"ETag": '"an-etag-of-the-store"'} if self.server.at_store else described)
        else:
            self.reply(404)

    do_HEAD = do_GET

    def list_files(self, repo, revision):
        hub = self.server.hub
        if not (commit := hub.commits.get((repo, revision))):
            return self.refuse(404, "RevisionNotFound")
        listing = {"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in hub.files[commit]]}
        return self.reply(200, body=json.dumps(listing).encode())

    def resolve(self, repo, revision, name):
        hub = self.server.hub
        if repo in hub.renamed:
            return self.reply(307, {"Location": self.path.replace(repo, hub.renamed[repo])})
        if not any(known == repo for known, _ in hub.commits):
            return self.refuse(401, "RepoNotFound")
        if repo in hub.gated and self.headers["Authorization"] != f"Bearer {hub.gated[repo]}":
            return self.refuse(403 if self.headers["Authorization"] else 401, "GatedRepo")
        if not (commit := hub.commits.get((repo, revision))):
            return self.refuse(404, "RevisionNotFound")
        if (data := hub.files[commit].get(name)) is None:
            return self.refuse(404, "EntryNotFound", {"X-Repo-Commit": commit})

        etag = etag_of(name, data)
        if hub.mirror:
            return self.send_file(data, {"X-Repo-Commit": commit, "ETag": f'"{etag}"', **self.fault.headers})
        headers = {"X-Repo-Commit": commit, "X-Linked-ETag": f'"{etag}"'}
        if len(etag) == 64:
            headers |= {"X-Linked-Size": len(data), "Location": f"{hub.store_url}/store/{commit}/{quote(name)}?key=1"}
        else:
            headers |= {"Location": f"/api/resolve-cache/{commit}/{quote(name)}"}
        return self.reply(302 if len(etag) == 64 else 307, headers | self.fault.headers)

    def refuse(self, status, code, headers=None):
        if self.server.hub.mirror:
            return self.reply(404)
        return self.reply(status, {"X-Error-Code": code, **(headers or {})})

    def reply(self, status, headers=None, body=b"This text is not part of any file."):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def send_file(self, data, headers):
        fault, status = self.fault, 200
        if self.command == "HEAD":
            return self.reply(status, headers, data)
        data = data if fault.body is None else fault.body
        if (asked := re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")) and not fault.ignore_range:
            start, status = int(asked[1]), 206
            headers = {**headers, "Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
            data = data[start:]
        pause = fault.stall_after if fault.cut_after is None else fault.cut_after
        self.reply(status, {**headers, "Content-Length": len(data)}, data[:pause])
        if fault.cut_after is not None:
            self.close_connection = True
        elif pause is not None:
            self.server.hub.resume.wait(60)
            self.wfile.write(data[pause:])
