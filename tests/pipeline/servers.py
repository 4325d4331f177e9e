"""Cameras for the tests, on loopback: live HLS, HTTPS, and RTSP over TCP or UDP."""

import io
import re
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np

RATE = 10


def numbered_frame(number):
    """Its number is in its stripes."""
    bits = (number >> np.arange(12)) & 1
    return np.ascontiguousarray(np.broadcast_to(bits.repeat(16)[:, None] * 255, (64, 192, 3)), "B")


def number_of(pixels):
    return int(((pixels[32, 8::16, 1] > 127) << np.arange(12)).sum())


def _encoded(output, numbers, **options):
    """Each numbered frame's packets."""
    options = {"tune": "zerolatency", "x264-params": "repeat-headers=1", **options}
    stream = output.add_stream("libx264", RATE, options, width=192, height=64)
    for number in numbers:
        frame = av.VideoFrame.from_ndarray(numbered_frame(number), format="rgb24")
        frame.pts = number
        yield stream.encode(frame)


def transport_stream(numbers):
    with av.open(file := io.BytesIO(), "w", format="mpegts") as output:
        for packets in _encoded(output, numbers):
            output.mux(packets)
    return file.getvalue()


@contextmanager
def _serving(server):
    server.daemon_threads, server.handle_error = True, lambda *_: None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def web_server(content_at, certificate=None):
    """Gives its address. `content_at` takes a path, and returns bytes, or None for an error."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (content := content_at(self.path.partition("?")[0])) is None:
                return self.send_error(503)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            """It is silent."""

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with _serving(server) as port:
        yield f"{'https' if certificate else 'http'}://127.0.0.1:{port}"


def own_certificate(path, host="IP:127.0.0.1"):
    words = (
        f"req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName={host}"
    )
    files = "-keyout", path.with_suffix(".key"), "-out", path
    subprocess.run(["openssl", *words.split(), *files], check=True, capture_output=True)
    return path


class Broadcast:
    """Live HLS: from its first request on, a segment is published every `seconds`. It is down for
    the times in `down`, and after `count` segments it states that it has ended."""

    def __init__(self, seconds, count, ready=1, down=(0, 0), base=""):
        size = seconds * RATE
        self._segments = [transport_stream(range(n * size, (n + 1) * size)) for n in range(count)]
        self._seconds, self._ready, self._down, self._base = seconds, ready, down, base
        self._started = None

    def __call__(self, path):
        self._started = self._started or time.monotonic()
        passed = time.monotonic() - self._started
        if self._down[0] <= passed < self._down[1]:
            return None
        if path.endswith(".ts"):
            return self._segments[int(path[1:-3])]
        count = self._ready + int(passed / self._seconds)
        lines = ["#EXTM3U", f"#EXT-X-TARGETDURATION:{self._seconds}", "#EXT-X-MEDIA-SEQUENCE:0"]
        for number in range(min(count, len(self._segments))):
            lines += [f"#EXTINF:{self._seconds},", f"{self._base}/{number}.ts"]
        return "\n".join(lines + ["#EXT-X-ENDLIST"] * (count > len(self._segments)) + [""]).encode()


@contextmanager
def rtsp_camera(transport, stall_after=None):
    """Gives its URL. It offers only "TCP" or only "UDP". On the first connection its video stops
    after `stall_after` frames, while its sound goes on."""
    with av.open(io.BytesIO(), "w", format="h264") as output:
        frames = [b"".join(map(bytes, each)) for each in _encoded(output, range(300), g="5")]
    plays = []
    description = (
        "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=test\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
        "m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:0\r\n"
        "m=audio 0 RTP/AVP 0\r\na=control:1\r\n"
    )

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.ports, self.udp = [], socket.socket(type=socket.SOCK_DGRAM)
            with self.udp, suppress(OSError):
                while request := self.read_request():
                    self.answer(request)
                    if request.startswith("PLAY"):
                        plays.append(self)
                        return self.play(stall_after if len(plays) == 1 else None)

        def read_request(self):
            return b"".join(
                iter(lambda: self.rfile.readline().strip(b"\r\n") + b"\n", b"\n")
            ).decode()

        def answer(self, request):
            status, more, body = "200 OK", "Session: 1\r\n", ""
            if request.startswith("DESCRIBE"):
                more, body = f"Content-Length: {len(description)}\r\n", description
            elif request.startswith("SETUP"):
                asked = re.search(r"Transport: (.*)", request)[1]
                if ("TCP" in asked) != (transport == "TCP"):
                    status = "461 Unsupported Transport"
                else:
                    self.ports += map(int, re.findall(r"client_port=(\d+)", asked))
                    more += f"Transport: {asked}\r\n"
            number = re.search(r"CSeq: (\d+)", request)[1]
            self.wfile.write(f"RTSP/1.0 {status}\r\nCSeq: {number}\r\n{more}\r\n{body}".encode())

        def play(self, stall):
            self.counts = [0, 0]
            for number, frame in enumerate(frames):
                units = re.split(b"\0?\0\0\1", frame)[1:] if number < (stall or 1e9) else []
                for n, unit in enumerate(units, 1):
                    self.send(0, 96 | 128 * (n == len(units)), number * 90000 // RATE, unit)
                self.send(1, 0, number * 8000 // RATE, b"\xff" * (8000 // RATE))
                time.sleep(1 / RATE)

        def send(self, track, kind, timestamp, payload):
            self.counts[track] += 1
            packet = (
                struct.pack(">BBHII", 128, kind, self.counts[track], timestamp, track) + payload
            )
            if transport == "TCP":
                self.wfile.write(struct.pack(">cBH", b"$", 2 * track, len(packet)) + packet)
            else:
                self.udp.sendto(packet, ("127.0.0.1", self.ports[track]))

    with _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as port:
        yield f"rtsp://127.0.0.1:{port}/camera"
