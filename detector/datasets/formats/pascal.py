"""PASCAL text annotations: one file per image."""

import re

from detector.core.detections import UNNAMED
from detector.core.errors import DetectError
from detector.core.parsing import lines, number
from detector.datasets.entry import Entry, Mark
from detector.datasets.label_file import LabelFile

_POINT = r"\(([^,()]*),([^,()]*)\)"
_BOX = re.compile(rf'[^"]*(?:"([^"]*)")?[^:]*:\s*{_POINT}\s*[-\u2013]\s*{_POINT}\s*')
_KEYED = re.compile(r"[^:]*:\s*\S")
_SIGNS = re.compile(r"PASCAL\s+Annotation|Image\s+filename\s*:|Bounding\s+box\s+for")


def recognises(file: LabelFile) -> bool:
    """Check for PASCAL's keys. Reject notes that quote them, which have prose and no image."""
    rows = (line.strip() for line in file.head.splitlines()[:-1])
    prose = any(row and row[0] != "#" and not _KEYED.match(row) for row in rows)
    return bool(_SIGNS.search(file.head)) and (file.has_image or not prose)


def read(file: LabelFile) -> list[Entry]:
    name, size, origin, stated_count, exhaustive = "", None, (1.0, 1.0), None, True
    path, database, corners = file.path, "", []
    for where, line in lines(path):
        line = " ".join(line.split())
        key, value = line.lower(), line.partition(":")[2]
        exhaustive &= "there might be other objects" not in key
        if key.startswith("database"):
            database = value
        elif key.startswith("image filename"):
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
    return [Entry(name, str(path), marks, size, exhaustive=exhaustive, database=database)]


def _label(written: str | None) -> str:
    """Return the class in a PASCAL label: "PASpersonWalking" gives "person"."""
    pascal = re.match(r"PAS([a-z]+)([A-Z]|$)", written or "")
    return pascal[1] if pascal else written or UNNAMED
