"""LabelMe JSON, which X-AnyLabeling also writes: one file per image."""

import math
from dataclasses import replace
from typing import Any

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import flag, member, number, numbered, points
from detector.datasets.entry import EVERY_CLASS, Box, Entry, Mark, around, around_ellipse
from detector.datasets.label_file import LabelFile

_OUTLINES = ("rectangle", "polygon", "rotation", "oriented_rectangle", "quadrilateral", "cuboid")
_SIZE_KEYS = ("imageWidth", "imageHeight")


def recognises(file: LabelFile) -> bool:
    return "shapes" in file.keys


def read(file: LabelFile) -> list[Entry]:
    document, marks = file.json, dict[object, Mark]()
    entry = Entry(str(document.get("imagePath") or ""), str(file.path))
    for where, shape in numbered(document, "shapes", str(file.path)):
        label = as_label(member(shape, "label", where))
        kind = shape.get("shape_type") or "polygon"
        if kind not in (*_OUTLINES, "circle", "mask"):
            file.skip_shape(entry, where, kind)
            continue
        box, region = _box(shape, kind, where), label == "__ignore__"
        # The polygons of one group are the visible parts of one object.
        grouped = kind in ("polygon", "mask") and shape.get("group_id") is not None
        key = (label, str(shape["group_id"])) if grouped else where
        if key in marks:
            whole = around(corner for b in (box, marks[key].box) for corner in (b[:2], b[2:]))
            marks[key] = replace(marks[key], box=whole)
        else:
            flags = shape["flags"] if isinstance(shape.get("flags"), dict) else {}
            ignore = region or flag(shape.get("difficult", flags.get("difficult")), where)
            marks[key] = Mark(box, EVERY_CLASS if region else label, where, ignore, region)
    width, height = (number(document.get(k) or 0, entry.where) for k in _SIZE_KEYS)
    entry.marks, entry.stated_size = list(marks.values()), (width, height)
    return [entry]


def _box(shape: dict[str, Any], kind: str, where: str) -> Box:
    outline = points(member(shape, "points", where), where)
    if len(outline) < 2:
        raise DetectError(f"{where}: a {kind} needs two points or more.")
    if kind == "circle":
        radius = math.dist(*outline[:2])
        return around_ellipse(*outline[0], radius, radius)
    x1, y1, x2, y2 = around(outline)
    return x1, y1, x2 + (kind == "mask"), y2 + (kind == "mask")  # a mask's far edge is inclusive
