"""Enough of the Hugging Face Hub, on the loopback interface, to serve the real clients."""

import base64
import hashlib
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub import constants

WINDOW = 300
"""The seconds after which a rate limit starts afresh."""
COMMIT_FILES = 100


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs = {}, {}
        self.served, self.uploads = [], []
        self.fault = lambda method, path: None
        """Returns a status to answer with, `drop` to hang up, or None to go on."""
        self.quota, self.used = 5000, Counter()
        """The requests allowed in a window, and those made, for the API and for files apart."""
        self.now, self.waits, self.lock = 0, [], threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def sleep(self, seconds):
        """Stands in for `time.sleep`: it moves the clock of the rate limits, and returns."""
        self.waits.append(seconds)
        self.now += seconds

    def count_request(self, path):
        """Return whether a request is within its limit, and the headers that say so."""
        kind = "resolvers" if "/resolve/" in path else "api"
        window, elapsed = divmod(int(self.now), WINDOW)
        with self.lock:
            self.used[kind, window] += 1
            left = self.quota - self.used[kind, window]
        return left >= 0, {
            "RateLimit": f'"{kind}";r={max(left, 0)};t={WINDOW - elapsed}',
            "RateLimit-Policy": f'"fixed window";"{kind}";q={self.quota};w={WINDOW}',
        }

    def files(self, repo):
        return next(reversed(self.repos[repo]["commits"].values()))

    def commit(self, repo, files):
        commits = self.repos[repo]["commits"]
        sha = hashlib.sha1(f"{repo} {len(commits)}".encode()).hexdigest()
        commits[sha] = files
        return sha


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, content=b"", status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **self.limits, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.served.append((unquote(self.path), len(body)))
            self.wfile.write(body)

    def missing(self, code):
        self.reply({"error": code}, 404, {"X-Error-Code": code})

    def handle_any(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        allowed, self.limits = (True, {}) if "/blobs/" in path else hub.count_request(path)
        if not allowed:
            return self.reply({"error": "rate limit"}, 429)
        if fault := hub.fault(self.command, path):
            self.close_connection = True
            closing = {"Connection": "close"}
            return None if fault == "drop" else self.reply({"error": "busy"}, fault, closing)
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            exists = name in hub.repos
            if not exists:
                hub.repos[name] = {"private": request.get("visibility") == "private", "commits": {}}
                hub.commit(name, {".gitattributes": b""})
            return self.reply({"url": f"{hub.url}/datasets/{name}"}, 409 if exists else 200)
        if path.startswith("/blobs/"):
            assert hashlib.sha256(body).hexdigest() == path[7:]
            hub.blobs[path[7:]] = body
            hub.uploads.append(path[7:])
            return self.reply()
        route = re.fullmatch(
            r"(?:/api)?/datasets/([^/]+/[^/.]+)(?:\.git)?(?:/([^/]+)(?:/([^/]+)/?(.*))?)?", path
        )
        if not route or route[1] not in hub.repos:
            return self.missing("RepoNotFound")
        name, action, revision, rest = route.groups()
        if action == "resolve" and hub.repos[name].get("gated") and rest != "README.md":
            return self.reply({"error": "restricted"}, 403, {"X-Error-Code": "GatedRepo"})
        commits = hub.repos[name]["commits"]
        if action == "revision" and revision not in (*commits, "main"):
            return self.missing("RevisionNotFound")
        sha = revision if revision in commits else next(reversed(commits))
        answer = getattr(self, f"on_{(action or 'revision').replace('-', '_')}")
        return answer(name, sha, commits[sha], rest, body)

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def on_revision(self, name, sha, files, rest, body):
        siblings, private = (
            [{"rfilename": path} for path in files],
            self.server.repos[name]["private"],
        )
        self.reply({"id": name, "sha": sha, "private": private, "siblings": siblings})

    def on_settings(self, name, sha, files, rest, body):
        self.server.repos[name]["private"] = json.loads(body)["visibility"] == "private"
        self.reply({})

    def on_preupload(self, name, sha, files, rest, body):
        def plan(path):
            text = path.endswith((".md", ".json", ".yaml", ".txt", ".tsv", "LICENSE", "README"))
            mode = "regular" if text else "lfs"
            return {"path": path, "uploadMode": mode, "shouldIgnore": False}

        self.reply({"files": [plan(file["path"]) for file in json.loads(body)["files"]]})

    def on_info(self, name, sha, files, rest, body):
        hub, objects = self.server, json.loads(body)["objects"]
        for wanted in objects:
            if wanted["oid"] not in hub.blobs:
                wanted["actions"] = {"upload": {"href": f"{hub.url}/blobs/{wanted['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def on_commit(self, name, sha, files, rest, body):
        files, (header, *lines) = dict(files), map(json.loads, body.splitlines())
        if len(lines) > COMMIT_FILES:  # The Hub only advises this, but larger commits time out.
            return self.reply({"error": "too many files in one commit"}, 413)
        if header["value"].get("parentCommit", sha) != sha:
            return self.reply({"error": "A commit has happened since."}, 412)
        for line in lines:
            value = line["value"]
            if line["key"] == "deletedFile":
                del files[value["path"]]
            elif line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
        sha = self.server.commit(name, files)
        return self.reply(
            {"commitOid": sha, "commitUrl": f"{self.server.url}/datasets/{name}/commit/{sha}"}
        )

    def on_tree(self, name, sha, files, rest, body):
        deep = parse_qs(urlsplit(self.path).query).get("recursive", [""])[0].lower() == "true"
        under = [e for e in entries(files) if e["path"].startswith(f"{rest}/" if rest else "")]
        found = [e for e in under if deep or e["path"].rpartition("/")[0] == rest]
        self.reply(found) if found else self.missing("EntryNotFound")

    def on_paths_info(self, name, sha, files, rest, body):
        wanted = parse_qs(body.decode())["paths"]
        self.reply([entry for entry in entries(files) if entry["path"] in wanted])

    def on_resolve(self, name, sha, files, rest, body):
        if rest not in files:
            return self.missing("EntryNotFound")
        content = files[rest]
        headers = {
            "ETag": f'"{hashlib.sha1(content).hexdigest()}"',
            "X-Repo-Commit": sha,
            "Accept-Ranges": "bytes",
        }
        if not (part := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.reply(content, headers=headers)
        start, stop = int(part[1]), min(int(part[2] or len(content)) + 1, len(content))
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
        return self.reply(content[start:stop], 206, headers)


def connect(monkeypatch, cache):
    """Start a Hub, and point this process's client at it."""
    hub = Hub()
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("time.sleep", hub.sleep)
    return hub


def entries(files):
    def entry(kind, path, content=b""):
        oid = hashlib.sha1(content).hexdigest()
        return {"type": kind, "path": path, "oid": oid, "size": len(content)}

    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents[:-1]}
    listed = [entry("directory", path) for path in sorted(folders)]
    return listed + [entry("file", *item) for item in files.items()]
