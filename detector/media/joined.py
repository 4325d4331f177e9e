"""Plays a recorder's files one after another, as one clip."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from detector.core.errors import ItemError, listing
from detector.media.frames import Clip, Frame, Writer
from detector.media.video import Video

T = TypeVar("T")


def in_recording_order(parts: Sequence[T], name_of: Callable[[T], str]) -> list[T]:
    """Keep the order given, unless it is that of a folder or of `*`, which puts 10 before 2."""
    names = [name_of(part) for part in parts]
    if names not in (sorted(names), sorted(names, key=lambda name: Path(name).parts)):
        return list(parts)

    def key(part: T) -> tuple[str, ...]:
        return Path(re.sub(r"\d+", lambda number: number[0].zfill(20), name_of(part))).parts

    return sorted(parts, key=key)


class Joined(Clip):
    """Each file starts where the one before it ends. One that is damaged gives what it has, and is
    named at the end. The copy has no sound."""

    def __init__(self, paths: Sequence[Path], name: str) -> None:
        self.name, self._paths, self._first = name, paths, Video(paths[0])
        self.rate, self._first.has_sound = self._first.rate, False

    def frames(self) -> Iterator[Frame]:
        index, start, faults = 0, 0.0, []
        for number, path in enumerate(self._paths):
            end, stated = start, 0.0
            try:
                with closing(Video(path) if number else self._first) as video:
                    stated, first, step = video.seconds or 0, None, float(1 / video.rate)
                    for frame in video.frames():
                        first = frame.time if first is None else first
                        frame.index, frame.time = index, round(start + frame.time - first, 6)
                        index, end = index + 1, frame.time + step
                        yield frame
            except ItemError as error:
                faults.append(str(error))
                end = max(end, start + stated)
            start = end
        if faults:
            raise ItemError(listing(faults))

    def writer(self, path: Path, start: float, mute: bool) -> Writer:
        return self._first.writer(path, start, mute)

    def close(self) -> None:
        self._first.close()
