"""A download host on localhost, which can misbehave on request."""

import socket
import struct
import threading
import time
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
        self.redirects = {}  # from path to path
        self.requests = []
        self.starts = []  # the byte from which each reply was sent
        self.statuses = []  # errors to answer with first; None resets the connection instead
        self.cuts = iter(())  # for each reply, the bytes after which to hang up
        self.pause = 0  # seconds between blocks
        self.throttles = {}  # from a path to the bytes a second at which its next reply is sent
        self.obeys_range = self.announce_length = True
        self.half_way = lambda: None
        self.closing = threading.Event()

    def publish(self, folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        self.files |= {f"/{path.relative_to(folder)}": path.read_bytes() for path in files}

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        mirror.requests.append(self.path)
        asked = mirror.obeys_range and self.headers["Range"]
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
        if mirror.statuses:
            self._fail(mirror.statuses.pop(0))
        elif self.path in mirror.redirects:
            self.send_response(302)
            self.send_header("Location", mirror.redirects[self.path])
            self.end_headers()
        elif self.path not in mirror.files:
            self._fail(404)
        elif start and start >= len(mirror.files[self.path]):
            self._fail(416)
        else:
            self._send(mirror.files[self.path], start)

    def _fail(self, status):
        if status:
            self.send_error(status)
        else:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def _send(self, whole, start):
        mirror = self.server
        mirror.starts.append(start)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(whole) - 1}/{len(whole)}")
        if mirror.announce_length:
            self.send_header("Content-Length", str(len(whole) - start))
        self.end_headers()
        content = whole[start:][: next(mirror.cuts, None)]
        if speed := mirror.throttles.pop(self.path, None):
            return self._write(content, block=2**12, pause=2**12 / speed)
        self._write(content[: len(content) // 2])
        mirror.half_way()
        self._write(content[len(content) // 2 :])

    def _write(self, content, block=2**14, pause=0):
        for start in range(0, len(content), block):
            self.wfile.write(content[start : start + block])
            time.sleep(pause or self.server.pause)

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
