"""Frames from video files and stream URLs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from detector.core.arrays import Pixels
from detector.media.images import UnreadableError, require_within_limit

TIMEOUT_SECONDS = 10  # of silence, after which a stream counts as dead
_ENDS_EARLY_BY = 1.0  # seconds short of the stated length


@dataclass(eq=False)
class Frame:
    """A decoded frame. One that nobody looks at is never converted to RGB."""

    index: int
    time: float
    raw: av.VideoFrame
    converter: VideoReformatter

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.raw.width, self.raw.height
        return (height, width) if self._turns % 2 else (width, height)

    @cached_property
    def pixels(self) -> Pixels:
        """Upright RGB."""
        rgb = self.converter.reformat(self.raw, format="rgb24", threads=1).to_ndarray()
        return np.ascontiguousarray(np.rot90(rgb, self._turns), np.uint8)

    def brightness(self) -> Pixels:
        """Upright grey, straight from the decoder where it has one."""
        if self.raw.format.name not in ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "nv12"):
            return self.pixels[:, :, 1]
        plane = self.raw.planes[0]
        rows = np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, plane.line_size)
        return np.rot90(rows[:, : plane.width], self._turns)

    @property
    def _turns(self) -> int:
        return round(self.raw.rotation / 90)


def without_secrets(url: str) -> str:
    """A URL less its user, password and query, for records and messages."""
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


def open_file(path: Path) -> InputContainer:
    # The whitelist stops a playlist that is named like a video from fetching anything.
    return av.open(f"file:{path}", options={"protocol_whitelist": "file"}, metadata_errors="ignore")


class Video:
    """A file, or the URL of a stream."""

    def __init__(self, source: Path | str) -> None:
        self.file = source if isinstance(source, Path) else None
        self.name = str(source) if isinstance(source, Path) else without_secrets(source)
        try:
            if isinstance(source, Path):
                self._container = open_file(source)
            else:
                options = {"rtsp_transport": "tcp"} if urlsplit(source).scheme == "rtsp" else {}
                self._container = av.open(
                    source, options=options, timeout=TIMEOUT_SECONDS, metadata_errors="ignore"
                )
        except (av.FFmpegError, ValueError) as error:
            raise UnreadableError(f"Cannot open {self.name}: {_reason(error)}.") from None
        streams = self._container.streams.video
        if not streams or streams[0].codec_context is None:
            self.close()
            raise UnreadableError(f"{self.name} holds no video that we can read.")
        self._stream = stream = streams[0]
        require_within_limit(stream.width, stream.height, self.name)
        self.rate = stream.average_rate or stream.guessed_rate or Fraction(25)
        self.pixel_aspect = stream.sample_aspect_ratio or Fraction(1)
        self.length = stream.frames or None
        self.live = self.file is None and not self._container.duration
        self.origin = (self._container.start_time or 0) / av.time_base
        """The timestamp that players show as 0."""

    def frames(self) -> Iterator[Frame]:
        """Every frame that can be read; then an error if some could not."""
        converter, index, time, packets, fault = VideoReformatter(), 0, -math.inf, 0, ""
        last_other = 0.0
        try:
            for packet in self._container.demux():
                if packet.stream.index != self._stream.index:
                    last_other = max(last_other, float((packet.pts or 0) * (packet.time_base or 0)))
                    continue
                packets += packet.size > 0
                try:
                    decoded = self._stream.decode(packet)
                except av.FFmpegError as error:
                    decoded, fault = [], _reason(error)
                for raw in decoded:
                    time = (
                        raw.time - self.origin
                        if raw.pts is not None
                        else max(time + 1 / self.rate, 0)
                    )
                    yield Frame(index, round(float(time), 6), raw, converter)
                    index += 1
        except av.FFmpegError as error:
            fault = _reason(error)
        if self.live:
            raise UnreadableError(
                f"{self.name} stopped after {index} frames: {fault or 'the stream ended'}."
            )
        if fault or not index or self._ends_early(packets, max(time, last_other - self.origin)):
            raise UnreadableError(
                f"{self.name} is cut off or damaged: only {index} frames could be read"
                + (f" ({fault})." if fault else ".")
            )

    def close(self) -> None:
        self._container.close()

    def _ends_early(self, packets: int, time: float) -> bool:
        if self.length and packets >= self.length:
            return False
        stated = (self._container.duration or 0) / av.time_base
        return time + 2 / self.rate + (0 if self.length else _ENDS_EARLY_BY) < stated


def _reason(error: Exception) -> str:
    """FFmpeg's own words, without the URL that its message carries."""
    return str(getattr(error, "strerror", None) or "not a valid address")
