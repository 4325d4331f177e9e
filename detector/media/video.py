"""Frames from video files, stream URLs and cameras."""

import errno
import math
import threading
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, cast

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from detector.core.arrays import Pixels
from detector.core.errors import ItemError
from detector.media import containers
from detector.media.depth import flattened
from detector.media.encoder import Colours, Encoder, sound_of
from detector.media.frames import Clip, Frame
from detector.media.https import reason_of
from detector.media.image_files import blaming, require_within_limit
from detector.media.images import reoriented
from detector.media.sources import without_secrets

_ENDS_EARLY_BY = 0.5  # seconds short of the stated length
_LEAST_STEP = 1e-3  # seconds between frames
_FILE_FORMATS = ("matroska", "mov", "avi", "gif")  # whole files, also when served without a length
_GREY_FIRST = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "nv12")


@dataclass(frozen=True)
class Display:
    """How a player shows a stream's frames: stretched to square pixels, then turned or mirrored."""

    pixel_aspect: Fraction = Fraction(1)
    turn: tuple[bool, bool, bool] = (False, False, False)
    """The arguments of `reoriented`."""
    _threads: threading.local = field(default_factory=threading.local)

    @property
    def converter(self) -> VideoReformatter:
        """This thread's converter. One converter cannot work on two frames at once."""
        if not hasattr(self._threads, "converter"):
            self._threads.converter = VideoReformatter()
        return cast(VideoReformatter, self._threads.converter)

    @staticmethod
    def of(first: av.VideoFrame, pixel_aspect: Fraction) -> "Display":
        if (matrix := first.side_data.get("DISPLAYMATRIX")) is None:
            return Display(pixel_aspect)
        a, b, _, c, d = np.frombuffer(cast(bytes, matrix), np.int32)[:5].tolist()
        turn = (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)
        return Display(pixel_aspect, turn)

    def stretched(self, raw: av.VideoFrame) -> tuple[int, int]:
        """Return a frame's width and height in square pixels, before any rotation."""
        aspect = float(self.pixel_aspect)
        return round(raw.width * max(aspect, 1)), round(raw.height / min(aspect, 1))


@dataclass(eq=False)
class VideoFrame(Frame):
    """A decoded frame. It is converted to RGB only when its pixels are asked for."""

    raw: av.VideoFrame
    display: Display

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.display.stretched(self.raw)
        return (height, width) if self.display.turn[0] else (width, height)

    @cached_property
    def pixels(self) -> Pixels:
        raw, display = self.raw, self.display
        has_alpha = raw.format.name == "pal8" or any(c.is_alpha for c in raw.format.components)
        with blaming(f"Frame {self.index}"):
            rgb = display.converter.reformat(
                raw, *display.stretched(raw), "rgba" if has_alpha else "rgb24", threads=1
            ).to_ndarray()
        rgb = np.ascontiguousarray(rgb, np.uint8)
        return reoriented(flattened(rgb) if has_alpha else rgb, *display.turn)

    def brightness(self) -> Pixels:
        """Return the decoder's own luma plane, where it has one."""
        if self.raw.format.name not in _GREY_FIRST or self.display.pixel_aspect != 1:
            return super().brightness()
        plane = self.raw.planes[0]
        rows = np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, plane.line_size)
        return reoriented(rows[:, : plane.width], *self.display.turn)


class Video(Clip):
    """A video file, or a stream at a URL."""

    def __init__(self, source: Path | str, threads: int = 0) -> None:
        self._source = source
        self.name = str(source) if isinstance(source, Path) else without_secrets(source)
        try:
            self._container = container = containers.open_container(source)
        except (av.FFmpegError, ConnectionError, ValueError) as error:
            raise ItemError(f"Cannot open {self.name}: {reason_of(error)}.") from None
        stream: Any = container.streams.best("video")
        if stream is None or stream.codec_context is None or container.format.name == "tty":
            self.close()
            raise ItemError(f"{self.name} holds no video that we can read.")
        self._stream, self._clockless = stream, containers.has_no_clock(container)
        self._aspect = Fraction(stream.sample_aspect_ratio or 1)
        codec, stretch = stream.codec_context, max(self._aspect, 1 / self._aspect)
        codec.thread_count = threads
        require_within_limit(codec.width, codec.height * float(stretch), self.name)
        rates = (stream.average_rate, stream.guessed_rate)[:: -1 if self._clockless else 1]
        self.rate = Fraction(next((rate for rate in rates if rate and rate < 1000), 25))
        self.length = stream.frames or None
        self.live = isinstance(source, str) and self._is_live(source)
        self.segmented = containers.is_segmented(container)
        self._marks: dict[int, tuple[int, int]] = {}
        """The `Frame.mark` of each packet of a segmented stream in the decoder, by timestamp."""
        self.seconds = container.duration / av.time_base if container.duration else None
        self.has_sound = bool(container.streams.audio) and not self.live
        self._origin = (container.start_time or 0) / av.time_base
        """The timestamp that players show as 0."""
        self._colours = Colours()
        self._fault, self._packets, self._end = "", 0, 0.0

    def frames(self) -> Iterator[Frame]:
        index, display, shown, first = 0, Display(), -math.inf, None
        by_arrival, by_decoding = self.live and self._clockless, self._is("avi")
        for raw in self._decoded():
            if not index:
                display, self._colours = Display.of(raw, self._aspect), Colours.of(raw)
            # AVI has no presentation timestamps, so the decoder's output order is used.
            ticks = raw.dts if by_decoding else raw.pts
            if by_arrival or ticks is not None:
                stated = time.monotonic() if by_arrival else float(ticks * self._stream.time_base)
                if first is None:
                    first = stated if by_arrival or by_decoding else self._origin
                shown = max(stated - first, shown + _LEAST_STEP)
            else:
                shown = max(shown + 1 / self.rate, 0)
            mark = self._marks.pop(raw.pts or 0, None)
            yield VideoFrame(index, round(float(shown), 6), raw, display, mark=mark)
            index += 1
        if self.live:
            reason = self._fault or "the stream ended"
            raise ItemError(f"{self.name} stopped after {index} frames: {reason}.")
        if self._fault or not index or self._ends_early():
            raise ItemError(
                f"{self.name} is cut off or damaged: only {index} frames could be read"
                + (f" ({self._fault})." if self._fault else ".")
            )

    def seek(self, seconds: float) -> bool:
        if self.live or not self._is("mov", "matroska"):  # only these have an index and true times
            return False
        try:
            ticks = int((self._origin + seconds) / self._stream.time_base)
            self._container.seek(ticks, stream=self._stream)
        except av.FFmpegError:
            return False
        return True

    def writer(self, path: Path, start: float, mute: bool) -> Encoder:
        kept = self.has_sound and not mute
        sound = sound_of(self._source, self._origin + start) if kept else iter(())
        return Encoder(path, self.rate, start, self._colours, sound)

    def close(self) -> None:
        self._container.close()

    def _decoded(self) -> Iterator[av.VideoFrame]:
        splice, broken = containers.Splicer(self._container, self.live), False
        patience = containers.SEGMENT_SECONDS if self.segmented else containers.TIMEOUT_SECONDS
        waiting_since = time.monotonic()
        try:
            for packet in self._container.demux():
                ours = packet.stream is self._stream
                if packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    self._end = max(self._end, float(end))
                if not ours:
                    if self.live and time.monotonic() - waiting_since > patience:
                        self._fault = f"it has sent no video for {patience:g} s"
                        break
                    continue
                if packet.size:
                    self._packets, broken = self._packets + 1, packet.is_corrupt
                stated = packet.pts
                splice(packet)
                if self.segmented and stated is not None:
                    self._marks[packet.pts or 0] = stated, zlib.crc32(bytes(packet))
                try:
                    yield from self._stream.decode(packet)
                except av.FFmpegError as error:
                    self._fault = reason_of(error)
                waiting_since = time.monotonic()
        except av.FFmpegError as error:
            # A server that states no length ends a file by hanging up.
            if error.errno != errno.EIO or (self._container.size or 0) > 0:
                self._fault = reason_of(error)
            yield from self._held_by_decoder()
        except IndexError:  # PyAV raises it when flushing a stream that began mid-file
            yield from self._held_by_decoder()
        self._fault = containers.fetch_failure(self._container) or self._fault
        self._fault = self._fault or "its last frame is incomplete" * broken

    def _held_by_decoder(self) -> list[av.VideoFrame]:
        try:
            return list(self._stream.decode(None))
        except av.FFmpegError:
            return []

    def _is(self, *formats: str) -> bool:
        return any(name in formats for name in self._container.format.name.split(","))

    def _is_live(self, url: str) -> bool:
        if self._container.duration and not self._is("mpjpeg"):
            return False
        streamed = self._is("mpjpeg", "hls", "dash")
        served = url.lower().startswith(("http", "ftp", "file")) and not streamed
        return not (served and ((self._container.size or 0) > 0 or self._is(*_FILE_FORMATS)))

    def _ends_early(self) -> bool:
        if self.length and self._packets >= self.length:
            return False
        if self._clockless or containers.may_restart(self._container):
            return False  # their lengths are FFmpeg's guesses
        # Matroska and FLV state when they end; MP4 states how long it is.
        stated = (self._container.duration or 0) / av.time_base + self._origin * self._is("mov")
        if self.length and self._is("avi"):  # its duration is scaled to what is left of the file
            stated = float(self.length * self._stream.time_base)
        return self._end + 1 / self.rate + (0 if self.length else _ENDS_EARLY_BY) < stated


class Camera(Clip):
    """A camera that OpenCV opens by its index."""

    live = True

    def __init__(self, index: int) -> None:
        self.name = f"camera {index}"
        self._capture = cv2.VideoCapture(index)
        if not self._capture.isOpened():
            raise ItemError(f"Cannot open {self.name}: it is missing, busy or not allowed.")
        self.rate = Fraction(max(round(self._capture.get(cv2.CAP_PROP_FPS)), 0) or 30)

    def frames(self) -> Iterator[Frame]:
        display, started = Display(), None
        for index in count():
            read, bgr = self._capture.read()
            if not read:
                raise ItemError(f"{self.name} stopped after {index} frames.")
            now = time.monotonic()
            started = started or now
            raw = av.VideoFrame.from_ndarray(bgr.astype("uint8", copy=False), format="bgr24")
            yield VideoFrame(index, round(now - started, 6), raw, display)

    def writer(self, path: Path, start: float, mute: bool) -> Encoder:
        return Encoder(path, self.rate, start, Colours(), iter(()))

    def close(self) -> None:
        self._capture.release()
