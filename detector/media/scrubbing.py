"""Gives the frame of a file at any time, as a slider asks for it."""

import threading
from collections.abc import Iterator
from contextlib import suppress

from detector.core.errors import ItemError
from detector.media.clips import open_clip
from detector.media.frames import Clip, Frame
from detector.media.sources import Target

NEAR = 2.0  # seconds: to decode this far is as quick as to seek
SAME = 5e-4  # seconds, as times are rounded


class Scrubber:
    """It seeks where the file allows that, and otherwise decodes from the start."""

    def __init__(self, target: Target, animation: bool) -> None:
        self._opening, self._lock = (target, animation), threading.Lock()
        self._clip: Clip | None = None
        self._frames: Iterator[Frame] = iter(())
        self._last: Frame | None = None

    @property
    def seconds(self) -> float | None:
        """The length that the file states, once a frame has been asked for."""
        return self._clip.seconds if self._clip else None

    def at(self, seconds: float) -> Frame:
        """Return the first frame from this time on, or else the last of all."""
        with self._lock:
            last = self._last
            if not last or not last.time - SAME <= seconds <= last.time + NEAR:
                sought = self._clip and self._clip.seek(seconds) and self._first()
                reached = sought or last
                if not reached or reached.time > seconds + SAME:
                    self._reopen()
            assert self._last is not None
            with suppress(ItemError, StopIteration):
                while self._last.time < seconds - SAME:
                    self._last = next(self._frames)
            return self._last

    def close(self) -> None:
        if self._clip:
            self._clip.close()

    def _reopen(self) -> None:
        self.close()
        self._clip = self._last = None
        self._clip = open_clip(*self._opening)
        self._last = next(frames := self._clip.frames())
        self._frames = frames

    def _first(self) -> Frame | None:
        assert self._clip is not None
        self._frames = self._clip.frames()
        with suppress(ItemError, StopIteration):
            self._last = next(self._frames)
            return self._last
        return None
