"""KITTI: one text file an image. A row is a class, three numbers, the box, and its place in 3D."""

from detector.core.errors import DetectError
from detector.core.parsing import is_number, lines, number
from detector.datasets.entry import EVERY_CLASS, Entry, Mark
from detector.datasets.label_file import LabelFile

_NUMBERS = (14, 15)  # the last may be a score


def is_row(words: list[str]) -> bool:
    """A YOLO outline of seven points is as long, but holds no pixels."""
    name, numbers = _parted(words)
    in_pixels = len(numbers) in _NUMBERS and max(map(float, numbers[3:7])) > 2
    return len(numbers) in _NUMBERS and (in_pixels or not is_number(name))


def recognises(file: LabelFile) -> bool:
    return any(map(is_row, file.rows[:1]))


def read(file: LabelFile) -> list[Entry]:
    marks = []
    for where, line in lines(file.path):
        name, numbers = _parted(line.split())
        if len(numbers) not in _NUMBERS:
            raise DetectError(f"{where}: expected a class and 14 numbers, as KITTI has.")
        x1, y1, x2, y2 = (number(word, where) for word in numbers[3:7])
        region = name.casefold() == "dontcare"
        marks.append(Mark((x1, y1, x2, y2), EVERY_CLASS if region else name, where, region, region))
    return [Entry("", str(file.path), marks)]


def _parted(words: list[str]) -> tuple[str, list[str]]:
    """A class's name may have spaces."""
    last = max((n for n, word in enumerate(words) if not is_number(word)), default=0)
    return " ".join(words[: last + 1]), words[last + 1 :]
