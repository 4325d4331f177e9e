"""Cameras on this machine's loopback address, for tests and benchmarks."""

import itertools
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from detector.media.images import encode_image


@contextmanager
def cameras(frames, rate):
    """A server at whose every path these frames play for ever, as MJPEG, or for `?seconds=`.

    A path in the server's `down` refuses connections, and one in its `stalled` sends nothing.
    """
    jpegs = [encode_image(frame, ".jpg") for frame in frames]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, started = urlsplit(self.path), time.monotonic()
            if url.path in server.down:
                return self.send_error(503)
            seconds = float(parse_qs(url.query).get("seconds", ["inf"])[0])
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=cut")
            self.end_headers()
            with suppress(OSError):
                for number, jpeg in enumerate(itertools.cycle(jpegs)):
                    if over.is_set() or url.path in server.down or number / rate > seconds:
                        return
                    if url.path not in server.stalled:
                        head = b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                        self.wfile.write(head % len(jpeg) + jpeg + b"\r\n")
                    time.sleep(max(started + (number + 1) / rate - time.monotonic(), 0))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address, over = f"http://127.0.0.1:{server.server_port}", threading.Event()
        server.down, server.stalled = set(), set()
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            over.set()
            server.shutdown()
