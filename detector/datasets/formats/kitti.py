"""KITTI: one text file an image. A row is a class, three numbers, the box, and its place in 3D."""

from detector.core.errors import DetectError
from detector.core.parsing import is_number, lines, number
from detector.datasets.entry import EVERY_CLASS, Entry, Mark
from detector.datasets.label_file import LabelFile

_NUMBERS = 14  # a score may follow them
_UNKNOWN_ANGLE = -10


def is_row(words: list[str]) -> bool:
    """A YOLO outline of seven points is as long, but holds no pixels."""
    name, numbers = _parted(words)
    if len(numbers) not in (_NUMBERS, _NUMBERS + 1) or name.endswith(":"):
        return False
    return not is_number(name) or max(map(float, numbers[3:8])) > 2


def recognises(file: LabelFile) -> bool:
    return any(map(is_row, file.rows[:1]))


def read(file: LabelFile) -> list[Entry]:
    marks = []
    for where, line in lines(file.path):
        name, numbers = _parted(line.split())
        if len(numbers) not in (_NUMBERS, _NUMBERS + 1):
            raise DetectError(f"{where}: expected a class and 14 numbers, as KITTI has.")
        x1, y1, x2, y2 = (number(word, where) for word in numbers[3:7])
        region, score = name.casefold() == "dontcare", next(map(float, numbers[_NUMBERS:]), None)
        label = EVERY_CLASS if region else name
        marks.append(Mark((x1, y1, x2, y2), label, where, region, region, score))
    return [Entry("", str(file.path), marks)]


def _parted(words: list[str]) -> tuple[str, list[str]]:
    """A class's name may have spaces, and may end in numbers, as "Route 66" does. Then the numbers
    are read in the way that fits KITTI's ranges best: with a score at their end, or without."""
    last = max((n for n, word in enumerate(words) if not is_number(word)), default=0)
    starts = [len(words) - count for count in (_NUMBERS + 1, _NUMBERS) if len(words) - count > last]
    if is_number(words[0]) or not starts:
        starts = [last + 1]
    start = max(starts, key=lambda n: _fit(words[n:]) if len(starts) > 1 else 0)
    return " ".join(words[:start]), words[start:]


def _fit(numbers: list[str]) -> int:
    """How many of the values are as KITTI's can be."""
    cut, hidden, alpha, x1, y1, x2, y2, *size = (values := list(map(float, numbers)))[:10]
    checks = [
        0 <= cut <= 1 or cut == -1,
        hidden in (-1, 0, 1, 2, 3),
        all(abs(angle) < 3.2 or angle == _UNKNOWN_ANGLE for angle in (alpha, values[13])),
        -1 <= x1 < x2 and -1 <= y1 < y2,
        len(set(size)) == 1 or min(size) > 0,
    ]
    return sum(checks)
