"""Opening any source of moving pictures, and coming back to one of its frames."""

import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from detector.core.errors import ItemError
from detector.media.animation import Animation
from detector.media.frames import Clip, Frame
from detector.media.live import Camera
from detector.media.sources import Target
from detector.media.video import Video


def open_clip(target: Target, animation: bool) -> Clip:
    if isinstance(target, int):
        return Camera(target)
    return Animation(Path(target)) if animation else Video(target)


class Replay:
    """A file's frames by index. It is opened when one is asked for, and again to go back."""

    def __init__(self, reopen: Callable[[], Clip]) -> None:
        self._reopen = reopen
        self._frames: Iterator[Frame] = iter(())
        self._last: Frame | None = None
        self._close: Callable[[], object] = tuple

    def frame(self, index: int) -> Frame:
        if self._last is None or self._last.index > index:
            self._close()
            clip = self._reopen()
            self._frames, self._close = clip.frames(), weakref.finalize(self, clip.close)
            self._last = None
        while self._last is None or self._last.index < index:
            self._last = next(self._frames, None)
            if self._last is None:
                raise ItemError(f"The video has no frame {index} any more.")
        return self._last
