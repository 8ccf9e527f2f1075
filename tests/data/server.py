"""A download host on localhost. It answers as a plain web server and as Hugging Face."""

import hashlib
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG_UP = 0  # a status that stands for no answer at all


def closed_port_url():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


class Host(ThreadingHTTPServer):
    """Serves `files`, a dictionary from URL paths to bytes, and lists the paths in `requests`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.statuses = []  # errors to answer a request for a file with first
        self.cuts = []  # the bytes after which to hang up, for each of the first transfers
        self.half_way = lambda: None

    def publish(self, folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        self.files |= {f"/{path.relative_to(folder)}": path.read_bytes() for path in files}

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        host = self.server
        host.requests.append(self.path)
        if self.path not in host.files:
            return self.send_error(404)
        if host.statuses:
            status = host.statuses.pop(0)
            return None if status == HANG_UP else self.send_error(status)
        content = host.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        return content

    def do_GET(self):
        if content := self.do_HEAD():
            content = content[: self.server.cuts.pop(0) if self.server.cuts else None]
            self.wfile.write(content[: len(content) // 2])
            self.server.half_way()
            self.wfile.write(content[len(content) // 2 :])

    def log_message(self, *_):
        pass


@contextmanager
def running_host(tls=None):
    with Host() as host:
        if tls:
            host.socket = tls.wrap_socket(host.socket, server_side=True)
            host.url = host.url.replace("http:", "https:")
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()
