"""HTTPS with its certificates verified, whichever FFmpeg PyAV brings.

FFmpeg verifies the address that it is given. But it does not hand our certificates on to the
segments of an HLS stream, so we fetch those for it.
"""

import io
import os
import re
import ssl
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from urllib.parse import unquote, urljoin, urlsplit

PLAYLIST = b"#EXTM3U"
TRUST_ADVICE = "To trust a camera's own certificate, set SSL_CERT_FILE to its PEM file"

_DEBIAN_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"  # a portable Python may not know it
_ADDRESS = re.compile(r'^[^#\s].*?(?=\s*$)|(?<=URI=")[^"]+', re.MULTILINE)
_MOST_BYTES = 1 << 30  # of a segment


def certificates() -> str | None:
    """Return the file of trusted certificates: `SSL_CERT_FILE`, or else the system's."""
    files = ssl.get_default_verify_paths().cafile, _DEBIAN_CERTIFICATES
    return next((file for file in files if file and os.path.isfile(file)), None)


class Fetcher:
    """PyAV's `io_open` callback for one stream.

    FFmpeg cannot be told why a fetch failed, so it gets an empty file, and the cause is kept in
    `failure`.
    """

    def __init__(self, timeout: float) -> None:
        self.failure, self.untrusted, self._timeout = "", False, timeout
        self._passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        self._opener = urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificates())),
            urllib.request.HTTPDigestAuthHandler(self._passwords),
            urllib.request.HTTPBasicAuthHandler(self._passwords),
        )

    def __call__(self, url: str, flags: int, options: Mapping[str, str]) -> io.BytesIO:
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0))
        return io.BytesIO(self.fetch(url, f"bytes={start}-{end - 1}" if end else ""))

    def fetch(self, url: str, part: str = "", most: int = _MOST_BYTES) -> bytes:
        """Download a URL. A playlist's addresses are made absolute, in case of a redirect."""
        if not url.lower().startswith(("http://", "https://")):
            self.failure = "it is encrypted, or has segments that are not on the web"
            return b""
        try:
            headers = {"Range": part} if part else {}
            request = urllib.request.Request(self._without_password(url), headers=headers)
            with self._opener.open(request, timeout=self._timeout) as answer:
                content, base = answer.read(most), answer.url
        except (OSError, HTTPException, ValueError) as error:
            self._note(getattr(error, "reason", None) or error)
            return b""
        if content.startswith(PLAYLIST):
            text = _ADDRESS.sub(lambda m: urljoin(base, m[0]), content.decode(errors="replace"))
            return text.encode()
        return bytes(content)

    def _without_password(self, url: str) -> str:
        """Strip the user and password from a URL, and keep them for the server's challenge."""
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        if parts.username:
            user, password = unquote(parts.username), unquote(parts.password or "")
            self._passwords.add_password(None, f"{parts.scheme}://{host}/", user, password)
        return parts._replace(netloc=host).geturl()

    def _note(self, cause: object) -> None:
        self.untrusted = isinstance(cause, ssl.SSLCertVerificationError)
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = cause.verify_message.rstrip(".")
            self.failure = f"its certificate cannot be verified ({why}). {TRUST_ADVICE}"
        else:  # an exception's own text may hold the address, with its secrets
            self.failure = cause if isinstance(cause, str) else reason_of(cause)


def reason_of(error: object) -> str:
    """Return the system's or FFmpeg's reason for an error, without the URL in its message."""
    said = "Timed out" if isinstance(error, TimeoutError) else getattr(error, "strerror", None)
    return str(said or "not a valid address")
