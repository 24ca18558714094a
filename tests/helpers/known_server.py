"""A server on loopback that takes a known time over each request, one at a time."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        with server.turn:
            server.received.append((self.path, self.headers, body))
            now, stall = time.monotonic(), server.stalls.get(len(server.received), 0)
            # Booked ahead, so that a late wake-up does not lengthen the service time.
            server.free_at = due = max(now, server.free_at) + server.seconds + stall
        time.sleep(max(due - time.monotonic(), 0))
        self.send_response(server.status)
        if self.protocol_version == "HTTP/1.1":
            self.send_header("content-length", "2")
        self.end_headers()
        self.wfile.write(b"{}")


class KnownServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, seconds=0.0, stalls=None, status=200, version="HTTP/1.1"):
        """`stalls` has more seconds for some requests, by their number from 1."""
        handler = type("Handler", (_Handler,), {"protocol_version": version})
        super().__init__(("127.0.0.1", 0), handler)
        self.seconds, self.stalls, self.status = seconds, stalls or {}, status
        self.turn, self.free_at, self.received = threading.Lock(), 0.0, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        pass

    def sent(self):
        return [json.loads(body) for _, _, body in self.received]


@contextlib.contextmanager
def known_server(**options):
    with KnownServer(**options) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
