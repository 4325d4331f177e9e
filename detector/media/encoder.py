"""Writing H.264 MP4 with the source's timing, colours and sound, but none of its metadata."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from detector.core.arrays import Pixels
from detector.media.containers import Splicer, open_container
from detector.media.frames import Frame
from detector.media.https import reason_of

Sound = Iterator[av.AudioFrame]

_TICK = Fraction(1, 90000)
_SOUND_RATE = 48000
_BT709, _UNSTATED, _BT601, _BT2020 = 1, 2, 6, 9


@dataclass(frozen=True)
class Colours:
    """A video's colour description, in the codes of H.273.

    Given the source's own, a player shows the copy as it shows the source, HDR included.
    """

    matrix: int = _BT601
    primaries: int = _UNSTATED
    transfer: int = _UNSTATED

    @staticmethod
    def of(raw: av.VideoFrame) -> "Colours":
        kept = raw.colorspace in (_BT709, _UNSTATED, _BT2020) and not raw.format.is_rgb
        primaries, transfer = raw.color_primaries or _UNSTATED, raw.color_trc or _UNSTATED
        return Colours(raw.colorspace if kept else _BT601, primaries, transfer)


class Encoder:
    """The writer of a video's copy from `start` seconds on, at the size of its first frame."""

    def __init__(
        self, path: Path, rate: Fraction, start: float, colours: Colours, sound: Sound
    ) -> None:
        self._start, self._colours = start, colours
        self._frame_ticks, self._last_tick = round(1 / rate / _TICK), -1
        self._converter = VideoReformatter()
        self._output = av.open(f"file:{path}", "w", format="mp4", options={"movflags": "faststart"})
        # No B-frames: with them, MP4 loses the lengths of a variable rate's last frames.
        options = {"preset": "veryfast", "crf": "20", "bf": "0"}
        self._video = self._output.add_stream("libx264", rate, options)
        self._video.codec_context.pix_fmt = "yuv420p"
        self._video.time_base = self._video.codec_context.time_base = _TICK
        self._sound, self._next_sound = sound, next(sound, None)
        if self._next_sound:
            self._audio = self._output.add_stream("aac", _SOUND_RATE, layout="stereo")

    def write(self, frame: Frame, drawn: Pixels) -> None:
        height, width = drawn.shape[:2]
        if height % 2 or width % 2:  # browsers play only 4:2:0, which needs even sides
            drawn = np.pad(drawn, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        codec, first = self._video.codec_context, self._last_tick < 0
        if first:
            codec.height, codec.width = drawn.shape[:2]
        yuv = self._converter.reformat(
            av.VideoFrame.from_numpy_buffer(drawn, format="rgb24"),
            codec.width,
            codec.height,
            "yuv420p",
            dst_colorspace=self._colours.matrix,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        if first:
            self._state_colours(yuv)
        self._last_tick = max(round((frame.time - self._start) / _TICK), self._last_tick + 1)
        yuv.pts, yuv.time_base = self._last_tick, _TICK
        self._mux(yuv, self._last_tick)

    def close(self) -> None:
        with _as_os_error(), self._output:
            self._mux(None, self._last_tick + self._frame_ticks)
            if self._output.streams.audio:
                self._output.mux(self._audio.encode(None))

    def _state_colours(self, yuv: av.VideoFrame) -> None:
        codec, colours = self._video.codec_context, self._colours
        # A converter that lacks the matrix (PyAV 17's has no BT.2020) has used BT.601.
        codec.colorspace = colours.matrix if yuv.colorspace == colours.matrix else _BT601
        codec.color_primaries, codec.color_trc = colours.primaries, colours.transfer
        codec.color_range = ColorRange.MPEG

    def _mux(self, frame: av.VideoFrame | None, tick: int) -> None:
        """Encode and write a frame, and the sound up to `tick`. None flushes the encoder."""
        with _as_os_error():
            for packet in self._video.encode(frame):
                packet.duration = self._frame_ticks  # only the last one's is used
                self._output.mux(packet)
            while self._next_sound and (self._next_sound.pts or 0) < tick * _TICK * _SOUND_RATE:
                self._output.mux(self._audio.encode(self._next_sound))
                self._next_sound = next(self._sound, None)


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise OSError(error.errno, reason_of(error)) from error


def sound_of(source: Path | str, origin: float) -> Sound:
    """Yield the main sound track from `origin` on, in stereo. Its own layout may change midway."""
    position = 0
    for _, part in groupby(_sound(source), lambda f: (f.format.name, f.layout.name, f.rate)):
        resampler = av.AudioResampler("fltp", "stereo", _SOUND_RATE)
        with suppress(av.FFmpegError, ValueError):
            for frame in chain.from_iterable(map(resampler.resample, chain(part, [None]))):
                stated = position if frame.time is None else (frame.time - origin) * _SOUND_RATE
                if stated > -1:
                    frame.pts = max(round(stated), position)
                    frame.time_base = Fraction(1, _SOUND_RATE)
                    position = frame.pts + frame.samples
                    yield frame


def _sound(source: Path | str) -> Sound:
    """Yield as much sound as can be read. The video's reader is what reports a damaged file."""
    with suppress(av.FFmpegError, ConnectionError, IndexError), open_container(source) as container:
        splice = Splicer(container)
        for stream in [each for each in container.streams.audio if each.codec_context][:1]:
            for packet in container.demux(stream):
                splice(packet)
                with suppress(av.FFmpegError):
                    yield from stream.decode(packet)
