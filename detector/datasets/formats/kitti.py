"""KITTI: one text file per image. A row has a class, three numbers, the box and its 3D pose."""

from detector.core.errors import DetectError
from detector.core.parsing import is_number, lines, number
from detector.datasets.entry import EVERY_CLASS, Entry, Mark
from detector.datasets.label_file import LabelFile

_NUMBERS = 14  # a score may follow them
_UNKNOWN_ANGLE = -10


def is_row(fields: list[str]) -> bool:
    """Check for a KITTI row. A YOLO polygon of seven points is as long, but is not in pixels."""
    name, numbers = _split_row(fields)
    if len(numbers) not in (_NUMBERS, _NUMBERS + 1) or name.endswith(":"):
        return False
    return not is_number(name) or max(map(float, numbers[3:8])) > 2


def recognises(file: LabelFile) -> bool:
    return any(map(is_row, file.rows[:1]))


def read(file: LabelFile) -> list[Entry]:
    marks = []
    for where, line in lines(file.path):
        name, numbers = _split_row(line.split())
        if len(numbers) not in (_NUMBERS, _NUMBERS + 1):
            raise DetectError(f"{where}: expected a class and 14 numbers, as KITTI has.")
        x1, y1, x2, y2 = (number(field, where) for field in numbers[3:7])
        region, score = name.casefold() == "dontcare", next(map(float, numbers[_NUMBERS:]), None)
        label = EVERY_CLASS if region else name
        marks.append(Mark((x1, y1, x2, y2), label, where, region, region, score))
    return [Entry("", str(file.path), marks)]


def _split_row(fields: list[str]) -> tuple[str, list[str]]:
    """Split a row into its class name and its numbers.

    A class name may have spaces and may end in numbers, as "Route 66" does. The row is then read
    with or without a final score, whichever fits KITTI's value ranges better.
    """
    last = max((n for n, field in enumerate(fields) if not is_number(field)), default=0)
    starts = [n for n in (len(fields) - _NUMBERS - 1, len(fields) - _NUMBERS) if n > last]
    if is_number(fields[0]) or not starts:
        starts = [last + 1]
    start = max(starts, key=lambda n: _plausibility(fields[n:]) if len(starts) > 1 else 0)
    return " ".join(fields[:start]), fields[start:]


def _plausibility(numbers: list[str]) -> int:
    """Count how many of KITTI's value ranges the numbers satisfy."""
    truncated, occluded, alpha, x1, y1, x2, y2, *size = (values := list(map(float, numbers)))[:10]
    checks = [
        0 <= truncated <= 1 or truncated == -1,
        occluded in (-1, 0, 1, 2, 3),
        all(abs(angle) < 3.2 or angle == _UNKNOWN_ANGLE for angle in (alpha, values[13])),
        -1 <= x1 < x2 and -1 <= y1 < y2,
        len(set(size)) == 1 or min(size) > 0,
    ]
    return sum(checks)
