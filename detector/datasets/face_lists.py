"""FDDB ellipse lists and WIDER FACE lists: an image's name, a count, then that many rows."""

import math
from collections.abc import Callable
from pathlib import Path

from detector.core.errors import DetectError
from detector.core.parsing import lines, number
from detector.datasets.entry import Entry, Mark
from detector.datasets.finder import ImageFinder

_WIDER_INVALID = 7  # the column of the flag


def read_fddb(path: Path, finder: ImageFinder) -> list[Entry]:
    return _read(path, finder, _around_ellipse, clip=True)


def read_wider(path: Path, finder: ImageFinder) -> list[Entry]:
    return _read(path, finder, _wider_box, clip=False)


def _around_ellipse(row: list[float], where: str) -> Mark:
    if len(row) not in (5, 6):
        raise DetectError(f"{where}: expected `major minor angle x y 1`.")
    major, minor, angle, x, y = row[:5]
    across = math.hypot(major * math.cos(angle), minor * math.sin(angle))
    down = math.hypot(major * math.sin(angle), minor * math.cos(angle))
    return Mark((x - across, y - down, x + across, y + down), "face", where)


def _wider_box(row: list[float], where: str) -> Mark:
    if len(row) not in (4, 10):
        raise DetectError(f"{where}: expected `x y width height` and six flags.")
    x, y, width, height = row[:4]
    invalid = min(width, height) <= 0 or (len(row) > _WIDER_INVALID and row[_WIDER_INVALID] != 0)
    return Mark((x, y, x + max(width, 0), y + max(height, 0)), "face", where, invalid)


def _read(
    path: Path, finder: ImageFinder, mark: Callable[[list[float], str], Mark], clip: bool
) -> list[Entry]:
    rest = list(lines(path))[::-1]
    entries = []
    while rest:
        where, name = rest.pop()
        count_at, count = rest.pop() if rest else (where, "")
        if not count.isdecimal() or len(count) > 9:
            raise DetectError(f"{count_at}: expected the number of faces in {name[:80]}.")
        if int(count) > len(rest):
            raise DetectError(f"{count_at}: the file ends before these {count} faces.")
        rows = [rest.pop() for _ in range(int(count))]
        if not rows and rest and set(rest[-1][1].split()) == {"0"}:  # WIDER's row for no face
            rest.pop()
        marks = [mark([number(word, place) for word in row.split()], place) for place, row in rows]
        entries.append(Entry(finder.named(name, path, where), where, marks, clip=clip))
    return entries
