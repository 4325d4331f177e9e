"""H.264 MP4 with the source's timing and sound, and none of its metadata."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from detector.core.arrays import Pixels
from detector.core.errors import DetectError
from detector.media.live import Camera
from detector.media.video import Video, open_file

_TICK = Fraction(1, 90000)
_SOUND_RATE = 48000
_BT601 = 6  # SMPTE 170M: what the conversion from RGB uses


class Encoder:
    """The copy of `source` from `start` seconds on, for frames of `size`."""

    def __init__(
        self, path: Path, source: Video | Camera, size: tuple[int, int], start: float
    ) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self._start, self._last_tick = path, start, -1
        self._frame_seconds = float(1 / source.rate)
        self._output = av.open(f"file:{path}", "w", format="mp4", options={"movflags": "faststart"})
        # No B-frames: with them, MP4 loses the lengths of a variable rate's last frames.
        options = {"preset": "veryfast", "crf": "20", "bf": "0"}
        self._video = self._output.add_stream("libx264", source.rate, options)
        self._video.width, self._video.height = (side + side % 2 for side in size)
        self._video.pix_fmt = "yuv420p"
        self._video.time_base = self._video.codec_context.time_base = _TICK
        self._video.codec_context.colorspace = _BT601
        self._video.codec_context.sample_aspect_ratio = source.pixel_aspect
        self._sound = _sound(source.file, source.origin + start) if source.file else iter(())
        self._next_sound = next(self._sound, None)
        if self._next_sound:
            self._audio = self._output.add_stream("aac", _SOUND_RATE, layout="stereo")

    def write(self, pixels: Pixels, time: float) -> None:
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:  # browsers play only 4:2:0, which needs even sides
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        self._last_tick = max(round((time - self._start) / _TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        try:
            self._mux_video(frame)
            self._sound_until(float(self._last_tick * _TICK))
        except av.FFmpegError as error:
            raise DetectError(f"Cannot write {self.path}: {error.strerror}.") from error

    def close(self) -> None:
        try:
            with self._output:
                self._mux_video(None)
                self._sound_until(float(self._last_tick * _TICK) + self._frame_seconds)
                if self._output.streams.audio:
                    self._output.mux(self._audio.encode(None))
        except av.FFmpegError as error:
            raise DetectError(f"Cannot write {self.path}: {error.strerror}.") from error

    def _mux_video(self, frame: av.VideoFrame | None) -> None:
        for packet in self._video.encode(frame):
            packet.duration = round(self._frame_seconds / _TICK)  # only the last one's is used
            self._output.mux(packet)

    def _sound_until(self, time: float) -> None:
        while self._next_sound and (self._next_sound.pts or 0) < time * _SOUND_RATE:
            self._output.mux(self._audio.encode(self._next_sound))
            self._next_sound = next(self._sound, None)


def _sound(path: Path, origin: float) -> Iterator[av.AudioFrame]:
    """The file's first sound track from `origin` on, as far as it can be read."""
    resampler, position = av.AudioResampler("fltp", "stereo", _SOUND_RATE), 0
    with open_file(path) as container:
        try:
            for decoded in container.decode(audio=0) if container.streams.audio else ():
                for frame in resampler.resample(decoded):
                    stated = (
                        position
                        if frame.time is None
                        else round((frame.time - origin) * _SOUND_RATE)
                    )
                    if stated >= 0:
                        frame.pts, frame.time_base = max(stated, position), Fraction(1, _SOUND_RATE)
                        position = frame.pts + frame.samples
                        yield frame
        except av.FFmpegError:
            return  # the reader of the pictures reports a damaged file
