"""Cameras."""

import time
from collections.abc import Iterator
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
import cv2

from detector.core.errors import ItemError
from detector.media.encoder import Colours, Encoder
from detector.media.frames import Clip, Frame
from detector.media.video import Display, VideoFrame


class Camera(Clip):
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
