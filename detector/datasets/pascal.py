"""PASCAL text, as in the INRIA person set: one Latin-1 file an image."""

import re
from pathlib import Path

from detector.core.errors import DetectError
from detector.core.parsing import lines, number
from detector.datasets.entry import UNNAMED, Entry, Mark
from detector.datasets.finder import ImageFinder

_POINT = r"\(([^,()]*),([^,()]*)\)"
_BOX = re.compile(rf'[^"]*(?:"([^"]*)")?[^:]*:\s*{_POINT}\s*[-\x96]\s*{_POINT}\s*')
_INCOMPLETE = ("inria", "there might be other objects")


def read(path: Path, finder: ImageFinder) -> list[Entry]:
    name, size, origin, stated_count, exhaustive = "", None, (1.0, 1.0), None, True
    corners = []
    for where, line in lines(path, "latin-1"):
        line = " ".join(line.removeprefix("\xef\xbb\xbf").split())
        key, value = line.lower(), line.partition(":")[2]
        exhaustive &= not any(sign in key for sign in _INCOMPLETE)
        if key.startswith("image filename"):
            name = value.strip(' "')
        elif key.startswith("image size") and "x" in value:
            width, height = (number(side, where) for side in value.split("x")[:2])
            size = width, height
        elif key.startswith("objects with ground truth"):
            stated_count = number(value.partition("{")[0], where)
        elif "top left pixel" in key and (point := re.search(_POINT, value)):
            origin = number(point[1], where), number(point[2], where)
        elif key.startswith("bounding box"):
            if len(line) > 1000 or not (box := _BOX.fullmatch(line)):
                raise DetectError(f"{where}: expected a box such as (10, 20) - (30, 80).")
            corners.append((where, box[1], [number(value, where) for value in box.groups()[1:]]))
    if not (name or size or corners):
        raise DetectError(f"{path} is empty, or is not a PASCAL annotation.")
    if stated_count not in (None, len(corners)):
        raise DetectError(f"{path} promises {stated_count:g} objects and has {len(corners)} boxes.")
    x, y = origin
    marks = [
        Mark((x1 - x, y1 - y, x2 - x + 1, y2 - y + 1), _label(label), where)
        for where, label, (x1, y1, x2, y2) in corners
    ]
    return [Entry(finder.beside(path, name), str(path), marks, size, exhaustive)]


def _label(written: str | None) -> str:
    """PASpersonWalking -> person."""
    pascal = re.match(r"PAS([a-z]+)([A-Z]|$)", written or "")
    return pascal[1] if pascal else written or UNNAMED
