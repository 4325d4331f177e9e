"""Serves one page to this machine alone, and only to whoever has its address."""

import hashlib
import logging
import mimetypes
import os
import re
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask, Response, jsonify, request
from waitress import wasyncore
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from detector.core.errors import DetectError

HOST = "127.0.0.1"
USUAL_PORT = 8765  # a browser keeps unsaved edits by port, so the next start should have the same
MOST_BYTES = 64 << 20  # of a request
THREADS = 8
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # sharp pictures must not linger on the disk
}

Json = dict[str, Any]


class Page:
    """It has its `address` at once, and answers from `serve` on. Routes are added to `app`."""

    def __init__(self, name: str, port: int | None) -> None:
        self._socket, self._token = _listening(port), secrets.token_urlsafe(24)
        self.address = f"http://{HOST}:{self._socket.getsockname()[1]}/{self._token}/"
        self.app = app = Flask(__name__)
        self._finished = threading.Event()
        app.config["MAX_CONTENT_LENGTH"] = MOST_BYTES
        mimetypes.add_type("text/javascript", ".js")  # Windows may say otherwise
        app.add_url_rule("/", "index", lambda: app.send_static_file(f"{name}.html"))
        app.add_url_rule("/finish", "finish", self._finish, methods=["POST"])
        app.after_request(_with_headers)
        for kind in DetectError, OSError, HTTPException, RecursionError:
            app.register_error_handler(kind, _as_message)

    def serve(self, browser: bool) -> bool:
        """Answer until the page says that it is finished, or until Ctrl-C. Return which it was."""
        logging.getLogger("waitress").setLevel(logging.ERROR)
        channels: dict[Any, Any] = {}
        server: Any = create_server(
            self._guarded, channels, sockets=[self._socket], threads=THREADS
        )
        threading.Thread(target=server.run, daemon=True).start()
        if browser:  # a text browser would block
            threading.Thread(target=webbrowser.open, args=[self.address], daemon=True).start()
        try:
            while not self._finished.wait(1):  # on Windows, an endless wait is deaf to Ctrl-C
                pass
            time.sleep(0.2)  # for the answer to go out
        except KeyboardInterrupt:
            return False
        finally:
            server.task_dispatcher.shutdown()  # which lets a save that is under way end
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        return True

    def close(self) -> None:
        self._socket.close()

    def _finish(self) -> Json:
        self._finished.set()
        return {}

    def _guarded(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        """Refuse other hosts (DNS rebinding), other origins, and any path without the token."""
        host, path = environ.get("HTTP_HOST", ""), environ["PATH_INFO"]
        token, *rest = path.removeprefix("/").split("/")
        local = re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host)  # a tunnel has another port
        ours = environ.get("HTTP_ORIGIN", f"http://{host}") == f"http://{host}"
        if not (local and ours and secrets.compare_digest(token.encode(), self._token.encode())):
            refusal = Response("Open the address that detect printed, whole.", 403, _HEADERS)
            return refusal(environ, respond)
        environ.update(SCRIPT_NAME=f"/{token}", PATH_INFO="".join(f"/{part}" for part in rest))
        return self.app(environ, respond)


def sent(key: str) -> Any:
    """Return one value of the request's JSON."""
    if not isinstance(body := request.get_json(), dict) or key not in body:
        raise DetectError(f"The request lacks '{key}'.")
    return body[key]


def key_of(path: Path) -> str:
    """Return the name under which a browser keeps this folder's unsaved edits."""
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]


def _listening(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server((HOST, 0))
        raise DetectError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}."
        ) from error


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _as_message(error: Exception) -> tuple[Response, int]:
    return jsonify(error=str(error)), getattr(error, "code", None) or 422
