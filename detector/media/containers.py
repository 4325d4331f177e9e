"""Opening a video's container, and mending its timestamps."""

from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer

TIMEOUT_SECONDS = 10  # of silence, after which a stream counts as dead
_NO_TIMESTAMPS, _MAY_RESTART = 0x80, 0x200  # FFmpeg's AVFMT_NOTIMESTAMPS and AVFMT_TS_DISCONT
_RESTART_SECONDS = 1.0  # back; where a format allows restarts, any step back is one
_JUMP_SECONDS = 10.0  # ahead, in such a format

# Before 19, PyAV refuses tags that are not UTF-8 unless it is told not to.
_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}


def open_container(source: Path | str) -> InputContainer:
    if isinstance(source, Path):
        # The whitelist stops a playlist that is named like a video from fetching anything.
        source, options = f"file:{source}", {"protocol_whitelist": "file"}
    else:
        # Frames that are held back to measure a rate would all seem to arrive at once.
        options = {"fpsprobesize": "0"}
        options |= {"rtsp_transport": "tcp"} if source.lower().startswith("rtsp") else {}
    timeout = None if "protocol_whitelist" in options else TIMEOUT_SECONDS
    return cast(InputContainer, av.open(source, "r", options=options, timeout=timeout, **_TAGS))


def may_restart(container: InputContainer) -> bool:
    """Whether the format's clock may start again, as where two transport streams were joined."""
    return bool(container.format.flags & _MAY_RESTART)


def has_no_clock(container: InputContainer) -> bool:
    """A bare codec's stream, or a camera's JPEGs: FFmpeg makes their timestamps up."""
    bare = container.format.flags & _NO_TIMESTAMPS
    return bool(bare) or any(word in container.format.name for word in ("mpjpeg", "_pipe"))


class Splicer:
    """Moves one stream's packets so that each part follows the last, as a player shows them."""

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


def reason_of(error: Exception) -> str:
    """FFmpeg's own words, without the URL that its message carries."""
    return str(getattr(error, "strerror", None) or "not a valid address")
