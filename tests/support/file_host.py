"""A file server on loopback, which misbehaves as it is told to."""

import sys
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import gdown  # noqa: F401 (its function `download` hides the module of that name)

PAGE = b"\n<!DOCTYPE html><title>Quota exceeded</title>"


class Handler(BaseHTTPRequestHandler):
    """Each request takes the next of `server.script`, and after the last it is answered as `server.usual`.

    An entry is None for a good answer, a status, or a dict of what `send_file` takes.
    """

    def do_GET(self):
        name, span = self.path[1:], self.headers.get("Range")
        self.server.asked.append((name, span))
        manner = self.server.script.pop(0) if self.server.script else self.server.usual
        if name not in self.server.files:
            return self.answer(404)
        if isinstance(manner, int):
            return self.answer(manner)
        return self.send_file(self.server.files[name], int(span[6:-1]) if span else 0, **manner or {})

    def do_CONNECT(self):
        self.answer(403)

    def send_file(self, content, first, ranges="obeyed", most=None, wait=0, length=True, instead=None):
        time.sleep(wait)
        if instead:
            return self.answer(*instead)
        first = {"obeyed": first, "shifted": first // 2}.get(ranges, 0)
        if first >= len(content) > 0:
            return self.answer(416, headers={"Content-Range": f"bytes */{len(content)}"})
        headers = {"Content-Disposition": "attachment"}
        headers["Content-Length"] = len(content) - first if length else None
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
        return self.answer(206 if first else 200, content[first:][:most], headers)

    def answer(self, status, body=b"", headers=None):
        with suppress(ConnectionError):  # the client may have hung up
            if status:
                self.send_response(status)
                for key, value in {"Content-Length": len(body), **(headers or {})}.items():
                    if value is not None:
                        self.send_header(key, value)
                self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch, tls=None):
    """Yield the server. Pauses between tries are noted in its `pauses`, and not waited out."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.script, server.usual, server.pauses = {}, [], [], None, []
        server.address = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        monkeypatch.setattr(
            sys.modules["gdown.download"],
            "_wait_or_cancel",
            lambda seconds, cancel: server.pauses.append(seconds),
        )
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
