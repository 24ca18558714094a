"""A stand-in for the Hugging Face hub on loopback, with acme/tiny and acme/base."""

import contextlib
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40
OTHER_COMMIT = "d" * 40


def refusal(status, message, code=None, **headers):
    """The hub names an error in headers, since the answer to a HEAD has no body."""
    headers |= {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})
    return status, headers, json.dumps({"error": message}).encode()


class Answers(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self):
        path, files = self.path.partition("?")[0], self.server.files
        if "/acme/base/" in f"{path}/" and self.server.base_files:
            files = self.server.base_files
        elif "/acme/tiny/" not in f"{path}/":  # a stranger is not told whether a repository exists
            return refusal(401, "Invalid username or password.")
        if path.startswith("/api/"):
            revision = path.partition("/revision/")[2]
            if revision not in ("", "main", COMMIT, OTHER_COMMIT):
                return refusal(404, f"Invalid rev id: {revision}", "RevisionNotFound")
            siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
            commit = OTHER_COMMIT if revision == OTHER_COMMIT else COMMIT
            listing = json.dumps({"id": "acme/tiny", "sha": commit, "siblings": siblings})
            return self.server.refuses_listing or (200, {}, listing.encode())
        body = files.get(path.split("/", 5)[-1])  # /acme/tiny/resolve/REVISION/FILE
        if body is None:
            return refusal(404, "Entry not found", "EntryNotFound")
        commit = OTHER_COMMIT if OTHER_COMMIT in path else COMMIT
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
        return self.server.refuses_files or (200, headers, body)

    def _head(self):
        status, headers, body = self._answer()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_HEAD(self):
        self._head()

    def do_GET(self):
        body = self._head()
        if self.path.endswith(self.server.stalls_on):
            self.wfile.write(body[:100])
            self.server.stalled.set()
            self.server.over.wait(60)
        else:
            self.wfile.write(body)


@contextlib.contextmanager
def serving_hub(cache, monkeypatch):
    """The client reads its settings at import, so a test that uses this starts a process."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Answers)
    server.files, server.stalls_on = {}, ()
    server.base_files = {}
    server.refuses_listing = server.refuses_files = None
    server.stalled, server.over = threading.Event(), threading.Event()
    for name in [name for name in os.environ if name.upper().startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(cache))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield server
    finally:
        server.over.set()
        server.shutdown()
        server.server_close()
