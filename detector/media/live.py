"""Cameras, and the live window."""

import os
import sys
import time
from collections.abc import Iterator
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
import cv2

from detector.core.arrays import Pixels
from detector.core.errors import DetectError, ItemError
from detector.media.encoder import Colours, Encoder
from detector.media.frames import Clip, Frame
from detector.media.images import swapped
from detector.media.stamps import Stamp
from detector.media.video import Display, VideoFrame

_ESCAPE = 27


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

    def writer(self, path: Path, start: float, stamp: Stamp) -> Encoder:
        return Encoder(path, self.rate, start, stamp, Colours(), iter(()))

    def close(self) -> None:
        self._capture.release()


class Viewer:
    """OpenCV's window. Use it from the main thread."""

    TITLE = "detect (q to quit)"

    def __init__(self) -> None:
        if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
            raise DetectError("--show needs a screen, and DISPLAY is not set. Use --out instead.")
        try:
            cv2.namedWindow(self.TITLE, cv2.WINDOW_NORMAL | cv2.WINDOW_KEEPRATIO)
        except cv2.error as error:
            raise DetectError(
                "--show needs opencv-python; the headless build has no window."
            ) from error
        self.closed, self._shape = False, (0, 0)

    def show(self, pixels: Pixels, seconds: float) -> None:
        """For that long, or until a key is pressed."""
        height, width = pixels.shape[:2]
        if (height, width) != self._shape:
            self._shape, fit = (height, width), min(1, 1280 / width, 800 / height)
            cv2.resizeWindow(self.TITLE, round(width * fit), round(height * fit))
        cv2.imshow(self.TITLE, swapped(pixels))
        self.wait(seconds)

    def wait(self, seconds: float) -> None:
        key = cv2.waitKey(max(round(seconds * 1000), 1)) & 0xFF
        self.closed = key in (ord("q"), _ESCAPE) or not cv2.getWindowProperty(
            self.TITLE, cv2.WND_PROP_VISIBLE
        )

    def close(self) -> None:
        cv2.destroyAllWindows()
