"""YOLO: one text file per image, with a row of normalised values per box, polygon or pose."""

import re

from detector.core.errors import DetectError
from detector.core.parsing import is_number, lines, number
from detector.datasets.entry import Entry, Mark, around, centred
from detector.datasets.formats import kitti
from detector.datasets.label_file import LabelFile
from detector.datasets.yolo_project import Project

_MAX_NORMALISED = 2


def recognises(file: LabelFile) -> bool:
    if not file.rows or kitti.is_row(file.rows[0]):
        return False
    fields = _fields(" ".join(file.rows[0]))
    numeric = len(fields) >= 5 and all(map(is_number, fields))
    return numeric and max(map(float, fields[1:5])) <= _MAX_NORMALISED


def looks_numeric(file: LabelFile) -> bool:
    """Check whether the first row is mostly numbers, so that the file may be malformed YOLO."""
    fields = _fields(" ".join(file.rows[0])) if file.rows else []
    return 2 * sum(map(is_number, fields[1:])) >= len(fields) > 1 and not fields[0].endswith(":")


def read(file: LabelFile) -> list[Entry]:
    project = file.project() if file.project else Project()
    file.categories.update(project.names.items())
    rows = [
        (where, [number(field, where) for field in _fields(line)])
        for where, line in lines(file.path)
        if not line.startswith("#")
    ]
    poses = project.keypoints or (bool(rows) and all(_is_pose(row[1:]) for _, row in rows))
    marks = []
    for where, (kind, *values) in rows:
        if len(values) in (4, 5) or (poses and len(values) > 4):
            box = centred(*values[:4])
        elif len(values) >= 6 and len(values) % 2 == 0:
            box = around(zip(values[::2], values[1::2], strict=True))
        else:
            raise DetectError(f"{where}: expected `class x y width height`.")
        if max(map(abs, values[:4])) > _MAX_NORMALISED:
            raise DetectError(f"{where}: YOLO values are shares of the image, 0 to 1, not pixels.")
        if kind != int(kind) or kind < 0 or (project.names and kind not in project.names):
            listed = f" in {project.file}" if project.file else ""
            raise DetectError(f"{where}: class {kind:g} is not in the list of classes{listed}.")
        score = values[4] if len(values) == 5 else None
        marks.append(Mark(box, project.names.get(int(kind), f"{kind:g}"), where, score=score))
    return [Entry("", str(file.path), marks, normalised=True)]


def _fields(line: str) -> list[str]:
    """Split a row at spaces or semicolons, allowing decimal commas, or else at commas."""
    fields = [field.strip(",") for field in re.split(r"[\s;]+", line)]
    fields = line.split(",") if len(fields) == 1 else [field.replace(",", ".") for field in fields]
    return [field for field in fields if field] or [line]


def _is_pose(values: list[float]) -> bool:
    """Check for a box followed by x, y and a visibility of 0, 1 or 2 per keypoint.

    A polygon that touches the image's edge has values of 0 or 1 too, but its other points are then
    not all inside that box.
    """
    if len(values) < 6 or len(values) % 3 != 1:
        return len(values) in (4, 5)
    seen = values[6::3]
    x1, y1, x2, y2 = centred(values[0], values[1], 1.5 * values[2], 1.5 * values[3])
    keypoints = zip(values[4::3], values[5::3], seen, strict=True)
    inside = all((x1 <= x <= x2 and y1 <= y <= y2) or not (x or y or v) for x, y, v in keypoints)
    return set(seen) <= {0, 1, 2} and (2 in seen or len(values) % 2 == 1 or inside)
