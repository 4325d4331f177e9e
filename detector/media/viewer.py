"""The window of `--show`."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import cv2

from detector.core.arrays import Pixels
from detector.core.errors import DetectError
from detector.media.images import swapped

_ESCAPE = 27
_POLL_SECONDS = 0.1  # closing the window does not interrupt a wait for a key
_PROBE_SECONDS = 20


class Viewer:
    """OpenCV's window. Use it from the main thread."""

    TITLE = "detect (q to quit)"

    def __init__(self) -> None:
        if sys.platform == "linux":
            _require_screen()
        try:
            cv2.namedWindow(self.TITLE, cv2.WINDOW_NORMAL | cv2.WINDOW_KEEPRATIO)
        except cv2.error as error:
            raise DetectError(
                "--show needs opencv-python; the headless build has no window."
            ) from error
        self.closed, self._shape = False, (0, 0)

    def show(self, pixels: Pixels, seconds: float) -> None:
        """Show a picture for that long, or until a key is pressed or the window is closed."""
        height, width = pixels.shape[:2]
        if (height, width) != self._shape:
            self._shape, fit = (height, width), min(1, 1280 / width, 800 / height)
            with suppress(cv2.error):  # it was closed, as `wait` will find
                cv2.resizeWindow(self.TITLE, round(width * fit), round(height * fit))
        cv2.imshow(self.TITLE, swapped(pixels))
        self.wait(seconds)

    def wait(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while True:
            pause = min(until - time.monotonic(), _POLL_SECONDS)
            key = cv2.waitKey(max(round(pause * 1000), 1))
            self.closed = key & 0xFF in (ord("q"), _ESCAPE) or not self._is_open()
            if self.closed or key != -1 or time.monotonic() >= until:
                return

    def close(self) -> None:
        with suppress(cv2.error):
            cv2.destroyAllWindows()

    def _is_open(self) -> bool:
        with suppress(cv2.error):  # Qt's way to say that its last window is gone
            return cv2.getWindowProperty(self.TITLE, cv2.WND_PROP_VISIBLE) != 0
        return False


def _require_screen() -> None:
    """Check in a subprocess that a window can open, since Qt aborts the process if it cannot."""
    if not (screen := os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise DetectError("--show needs a screen, and DISPLAY is not set. Use --out instead.")
    probe = [sys.executable, "-P", "-c", "import cv2; cv2.namedWindow('probe')"]
    with suppress(subprocess.TimeoutExpired):
        if subprocess.run(probe, capture_output=True, timeout=_PROBE_SECONDS).returncode >= 0:
            return
    raise DetectError(
        f"--show cannot open a window on the screen {screen}. Check DISPLAY, or use --out instead."
    )
