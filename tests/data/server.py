"""A download host on localhost, which can misbehave on request."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def closed_port_url():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


class Mirror(ThreadingHTTPServer):
    """Serves `files`, a dictionary from URL paths to bytes, and lists the paths in `requests`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.cut = False  # hang up half way
        self.announce_length = True
        self.before_headers = self.half_way = lambda: None
        self.closing = threading.Event()

    def publish(self, folder):
        self.files |= {f"/{path.name}": path.read_bytes() for path in folder.iterdir()}

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        mirror.requests.append(self.path)
        if self.path not in mirror.files:
            self.send_error(404)
            return
        content = mirror.files[self.path]
        mirror.before_headers()
        self.send_response(200)
        if mirror.announce_length:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2])
        mirror.half_way()
        if not mirror.cut:
            self.wfile.write(content[len(content) // 2 :])

    def log_message(self, *_):
        pass


@contextmanager
def running_mirror():
    with Mirror() as mirror:
        threading.Thread(target=mirror.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mirror
        finally:
            mirror.closing.set()
            mirror.shutdown()
