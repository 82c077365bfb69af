"""A stand-in for the Hugging Face hub on loopback, which serves folders to the real client."""

import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

from cogstream.tools.threads import in_background


class Hub:
    """`publish` folders, then read `downloaded` (repository/file) and `requests`."""

    def __init__(self):
        self.commits, self.heads, self.downloaded, self.requests, self.broken = {}, {}, [], [], set()

    def publish(self, name, folder, unused=()):
        """Make the files of `folder`, and some that nobody should fetch, the newest commit of `name`."""
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        commit = self.heads[name] = hashlib.sha1(f"{name} {len(self.commits)}".encode()).hexdigest()
        self.commits[commit] = files | dict.fromkeys(unused, b"unused")
        return commit

    def answer(self, method, path):
        """The status, headers and body."""
        self.requests.append(path)
        api = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/(\w+))?/?", path)
        if api:
            name, kind, commit = api.groups()
        else:
            name, _, rest = path.removeprefix("/").partition("/resolve/")
            kind, commit = "file", rest.partition("/")[0]
        commit = self.heads.get(name) if commit in (None, "main") else commit
        if name not in self.heads or commit not in self.commits:
            return 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
        files = self.commits[commit]
        if kind == "tree":
            listing = [{"type": "file", "path": file, "size": len(body), "oid": "0"} for file, body in files.items()]
            return 200, {}, json.dumps(listing).encode()
        if api:
            return 200, {}, json.dumps({"id": name, "sha": commit}).encode()
        file = path.partition(f"{commit}/")[2]
        if file in self.broken:
            return 403, {}, b""
        if method == "GET":
            self.downloaded.append(f"{name}/{file}")
        return 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(files[file]).hexdigest()}, files[file]


def use_machine(monkeypatch, folder, endpoint):
    """Act as a machine whose caches are in `folder`, and for which the hub is at `endpoint`."""
    monkeypatch.setenv("TORCH_HOME", str(folder / "torch"))
    for name, value in {
        "HF_HUB_CACHE": str(folder / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
    }.items():
        monkeypatch.setattr(constants, name, value)


@contextmanager
def serving_hub():
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = hub.answer(self.command, unquote(urlsplit(self.path).path))
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        in_background(lambda: server.serve_forever(0.01), server.shutdown),
    ):
        hub.endpoint = f"http://127.0.0.1:{server.server_port}"
        yield hub
