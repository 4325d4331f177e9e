"""Opening a video's container, and repairing its timestamps."""

import errno
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer

from detector.media.https import PLAYLIST, TRUST_ADVICE, Fetcher, certificates, reason_of

TIMEOUT_SECONDS = 10  # of silence, after which a stream counts as dead
SEGMENT_SECONDS = 60  # the longest wait for the next segment of an HLS stream
_NO_TIMESTAMPS, _MAY_RESTART = 0x80, 0x200  # FFmpeg's AVFMT_NOTIMESTAMPS and AVFMT_TS_DISCONT
_RESTART_SECONDS = 1.0  # a longer step back is a restart; any is, if the format allows restarts
_JUMP_SECONDS = 10.0  # in such a format, a longer step ahead is a restart too

# Before 19, PyAV refuses tags that are not UTF-8 unless it is told not to.
_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}


def open_container(source: Path | str) -> InputContainer:
    """Open a video file or URL.

    It raises FFmpeg's errors, `ValueError`, or a `ConnectionError` that gives a better reason.
    """
    if isinstance(source, Path):
        # The whitelist stops a playlist that is named like a video from fetching anything.
        return _open(f"file:{source}", {"protocol_whitelist": "file"})
    scheme = source.partition(":")[0].lower()
    if scheme == "https" and ".m3u8" in source.lower():
        return _open_playlist(source)
    try:
        container = _open(source, _options(scheme), _timeouts(scheme))
    except av.FFmpegError as error:
        if error.errno != errno.EIO or scheme not in ("http", "https", "rtsps", "rtmps"):
            raise
        return _after_failure(source, scheme, error)
    if scheme == "https" and is_segmented(container):
        container.close()
        return _open_playlist(source)
    return container


def _open(url: str, options: dict[str, str], timeout: Any = None, **more: Any) -> InputContainer:
    container = av.open(url, "r", options=options, timeout=timeout, **more, **_TAGS)
    return cast(InputContainer, container)


def _options(scheme: str) -> dict[str, str]:
    # Frames that are held back to measure a rate would all seem to arrive at once.
    options = {"fpsprobesize": "0", "tls_verify": "1", "rw_timeout": f"{TIMEOUT_SECONDS * 1e6:.0f}"}
    options |= {"ca_file": file} if (file := certificates()) else {}
    return options | ({"rtsp_flags": "prefer_tcp"} if scheme.startswith("rtsp") else {})


def _timeouts(scheme: str) -> tuple[float, float]:
    """Return the timeouts for opening and for reading a packet.

    HTTP gets longer for a packet, because no connection is open between HLS segments.
    """
    return TIMEOUT_SECONDS, SEGMENT_SECONDS if scheme.startswith("http") else TIMEOUT_SECONDS


def _open_playlist(url: str) -> InputContainer:
    fetcher, options = Fetcher(TIMEOUT_SECONDS), {"fpsprobesize": "0", "http_persistent": "0"}
    try:
        return _open(url, options, (SEGMENT_SECONDS,) * 2, io_open=fetcher)
    except av.FFmpegError as error:
        raise ConnectionError(error.errno, fetcher.failure or reason_of(error)) from None


def _after_failure(url: str, scheme: str, error: av.FFmpegError) -> InputContainer:
    """Open the URL as a playlist if it is one, or else raise an error that gives the real cause.

    FFmpeg reports every problem with a certificate as an "Input/output error".
    """
    if not scheme.startswith("http"):
        cause = f"the connection failed, perhaps over its certificate. {TRUST_ADVICE}"
        raise ConnectionError(error.errno, cause) from None
    fetcher = Fetcher(TIMEOUT_SECONDS)
    if fetcher.fetch(url, most=len(PLAYLIST)) == PLAYLIST:
        return _open_playlist(url)
    raise ConnectionError(error.errno, fetcher.failure if fetcher.untrusted else reason_of(error))


def fetch_failure(container: InputContainer) -> str:
    """Return why a segment that we fetched for FFmpeg was missing, or "" if none was."""
    return str(getattr(getattr(container, "io_open", None), "failure", ""))


def is_segmented(container: InputContainer) -> bool:
    """Tell whether a stream is HLS or DASH, whose frames come one segment at a time."""
    return container.format.name.split(",")[0] in ("hls", "dash")


def may_restart(container: InputContainer) -> bool:
    """Tell whether the format's clock may restart, as where two transport streams were joined."""
    return bool(container.format.flags & _MAY_RESTART)


def has_no_clock(container: InputContainer) -> bool:
    """Tell whether FFmpeg invents the timestamps, as for a raw stream or a camera's JPEGs."""
    bare = container.format.flags & _NO_TIMESTAMPS
    return bool(bare) or any(word in container.format.name for word in ("mpjpeg", "_pipe"))


class Splicer:
    """A callable that shifts a stream's timestamps so that each part follows the one before.

    A player shows the parts in the same way.
    """

    def __init__(self, container: InputContainer, live: bool = False) -> None:
        restarts = may_restart(container)
        self._back = 0.0 if restarts else _RESTART_SECONDS
        self._ahead = _JUMP_SECONDS if restarts and not live else float("inf")
        self._last: int | None = None
        self._step = self._offset = 0

    def __call__(self, packet: Any) -> None:
        if packet.dts is None or not packet.time_base:
            return
        if self._last is not None:
            step = packet.dts + self._offset - self._last
            if -self._back <= step * packet.time_base <= self._ahead:
                self._step = max(step, 0) or self._step
            else:
                self._offset += (packet.duration or self._step) - step
        self._last = packet.dts = packet.dts + self._offset
        if packet.pts is not None:
            packet.pts += self._offset
