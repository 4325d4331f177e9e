"""FDDB ellipse lists and WIDER FACE lists: an image's name, a count, then that many rows."""

from collections.abc import Callable
from pathlib import Path

from detector.core.errors import DetectError
from detector.core.parsing import is_number, lines, number
from detector.datasets.entry import Entry, Mark, around_ellipse
from detector.datasets.label_file import LabelFile
from detector.media.folders import is_image

_WIDER_INVALID = 7  # the column of the `invalid` flag


def _is_list(rows: list[list[str]]) -> bool:
    """Check whether the file starts with an image's name and then a count."""
    counted = len(rows) > 1 and len(rows[1]) == 1 and rows[1][0].isdecimal()
    return counted and (len(rows[0]) == 1 or not is_number(rows[0][0]))


def is_wider(file: LabelFile) -> bool:
    rows = file.rows
    columns = len(rows[2]) if len(rows) > 2 else 0
    if not _is_list(rows):
        return False
    return columns in (4, 10) or (columns not in (5, 6) and is_image(Path(rows[0][-1])))


def is_fddb(file: LabelFile) -> bool:
    return _is_list(file.rows) and not is_wider(file)


def read_fddb(file: LabelFile) -> list[Entry]:
    return _read(file.path, _fddb_mark, clip=True)


def read_wider(file: LabelFile) -> list[Entry]:
    return _read(file.path, _wider_mark, clip=False)


def _fddb_mark(row: list[float], where: str) -> Mark:
    if len(row) not in (5, 6):
        raise DetectError(f"{where}: expected `major minor angle x y 1`.")
    major, minor, angle, x, y = row[:5]
    return Mark(around_ellipse(x, y, major, minor, angle), "face", where)


def _wider_mark(row: list[float], where: str) -> Mark:
    if len(row) not in (4, 10):
        raise DetectError(f"{where}: expected `x y width height` and six flags.")
    x, y, width, height = row[:4]
    invalid = min(width, height) <= 0 or (len(row) > _WIDER_INVALID and row[_WIDER_INVALID] != 0)
    return Mark((x, y, x + max(width, 0), y + max(height, 0)), "face", where, invalid)


def _read(path: Path, mark: Callable[[list[float], str], Mark], clip: bool) -> list[Entry]:
    """Read either kind of list. `mark` converts one row of numbers."""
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
        if not rows and rest and set(rest[-1][1].split()) == {"0"}:  # WIDER pads with a zero row
            rest.pop()
        marks = [mark([number(field, at) for field in row.split()], at) for at, row in rows]
        entries.append(Entry(name, where, marks, clip=clip))
    return entries
