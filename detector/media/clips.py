"""Opening any kind of clip, and reading one of its frames again later."""

import os
import threading
import weakref
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.arrays import Pixels
from detector.core.errors import ItemError
from detector.media.animation import Animation
from detector.media.frames import Clip, Frame
from detector.media.sources import Target
from detector.media.video import Camera, Video


def open_clip(target: Target, animation: bool, threads: int = 0) -> Clip:
    """Open a camera, an animation or a video. With 0 `threads`, a video's decoder chooses."""
    if isinstance(target, int):
        return Camera(target)
    return Animation(Path(target)) if animation else Video(target, threads)


class _Cursor:
    """An open clip, and the frame that it has reached."""

    def __init__(self, target: Target, animation: bool) -> None:
        # A forked process would wait for ever to stop decoder threads that it does not have.
        clip = open_clip(target, animation, threads=1)
        self.process, self.frames = os.getpid(), clip.frames()
        self.last: Frame | None = None
        weakref.finalize(self, clip.close)


class Replay:
    """Access to a file's frames by index, from any thread or process.

    Each thread opens the file when it first asks for a frame, and opens it again to go back.
    """

    def __init__(self, target: Target, animation: bool) -> None:
        self._opening, self._threads = (target, animation), threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, self._opening

    def frame(self, index: int) -> Frame:
        cursor: _Cursor | None = getattr(self._threads, "cursor", None)
        usable = cursor and cursor.process == os.getpid() and cursor.last
        if not (cursor and usable and usable.index <= index):
            cursor = self._threads.cursor = _Cursor(*self._opening)
        while cursor.last is None or cursor.last.index < index:
            cursor.last = next(cursor.frames, None)
            if cursor.last is None:
                raise ItemError(f"The video has no frame {index} any more.")
        return cursor.last


def _unpickled(target: Target, animation: bool) -> Replay:
    changed = target.stat().st_mtime_ns if isinstance(target, Path) and target.exists() else 0
    return _latest(target, animation, changed)


@lru_cache(1)
def _latest(target: Target, animation: bool, changed: int) -> Replay:
    """Cache one `Replay`, so that a process that gets a clip's records in turn decodes it once."""
    return Replay(target, animation)


class FrameReader:
    """A callable that returns a frame's pixels. It decodes again only if the frame was freed."""

    def __init__(self, replay: Replay, index: int, frame: Frame | None = None) -> None:
        self._replay, self._index = replay, index
        self._frame, self._process = frame and weakref.ref(frame), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameReader, (self._replay, self._index)

    def __call__(self) -> Pixels:
        held = self._frame() if self._frame and self._process == os.getpid() else None
        return (held or self._replay.frame(self._index)).pixels


class HeldFrame:
    """A callable that returns the pixels of a frame that cannot be reread, such as a camera's."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (np.asarray, self())

    def __call__(self) -> Pixels:
        return self._frame.pixels
