"""LabelMe JSON, which X-AnyLabeling also writes: one file per image."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import flag, member, number, numbered, points
from detector.datasets.entry import EVERY_CLASS, Box, Entry, Mark, around, around_ellipse
from detector.datasets.label_file import LabelFile

REGION = "__ignore__"  # the label of a region in which nothing counts
UNFINISHED = "unfinished"  # a flag that every file of `detect label` has, set or not

_OUTLINES = ("rectangle", "polygon", "rotation", "oriented_rectangle", "quadrilateral", "cuboid")
_SIZE_KEYS = ("imageWidth", "imageHeight")

Shape = dict[str, Any]


def recognises(file: LabelFile) -> bool:
    return "shapes" in file.keys


def is_corrected(path: Path) -> bool:
    """Tell quickly whether `detect label` wrote this file."""
    with suppress(OSError):
        return path.suffix == ".json" and f'"{UNFINISHED}"' in LabelFile(path).head
    return False


def places_for(image: Path) -> tuple[Path, Path]:
    """Return the usual name of an image's file, and the one to use if that is another's."""
    return image.with_suffix(".json"), image.with_name(f"{image.name}.json")


def read(file: LabelFile) -> list[Entry]:
    return [parse(file)[0]]


def parse(file: LabelFile) -> tuple[Entry, list[list[Shape]]]:
    """Return the file's entry, and the shapes from which each of its marks is made."""
    document, marks, shapes = file.json, dict[object, Mark](), dict[object, list[Shape]]()
    entry = Entry(str(document.get("imagePath") or ""), str(file.path))
    for where, shape in numbered(document, "shapes", str(file.path)):
        label = as_label(member(shape, "label", where))
        kind = shape.get("shape_type") or "polygon"
        if kind not in (*_OUTLINES, "circle", "mask"):
            file.skip_shape(entry, where, kind)
            continue
        box, region = _box(shape, kind, where), label == REGION
        # The polygons of one group are the visible parts of one object.
        grouped = kind in ("polygon", "mask") and shape.get("group_id") is not None
        key = (label, str(shape["group_id"])) if grouped else where
        shapes.setdefault(key, []).append(shape)
        if key in marks:
            whole = around(corner for b in (box, marks[key].box) for corner in (b[:2], b[2:]))
            marks[key] = replace(marks[key], box=whole)
        else:
            crowd = region or flag(flags_of(shape).get("crowd"), where)
            ignore = crowd or flag(shape.get("difficult", flags_of(shape).get("difficult")), where)
            marks[key] = Mark(box, EVERY_CLASS if region else label, where, ignore, crowd)
    width, height = (number(document.get(k) or 0, entry.where) for k in _SIZE_KEYS)
    entry.marks, entry.stated_size = list(marks.values()), (width, height)
    entry.corrected = UNFINISHED in flags_of(document)
    entry.unfinished = flag(flags_of(document).get(UNFINISHED), entry.where)
    return entry, list(shapes.values())


def flags_of(item: dict[str, Any]) -> dict[str, Any]:
    return item["flags"] if isinstance(item.get("flags"), dict) else {}


def _box(shape: dict[str, Any], kind: str, where: str) -> Box:
    outline = points(member(shape, "points", where), where)
    if len(outline) < 2:
        raise DetectError(f"{where}: a {kind} needs two points or more.")
    if kind == "circle":
        radius = math.dist(*outline[:2])
        return around_ellipse(*outline[0], radius, radius)
    x1, y1, x2, y2 = around(outline)
    return x1, y1, x2 + (kind == "mask"), y2 + (kind == "mask")  # a mask's far edge is inclusive
