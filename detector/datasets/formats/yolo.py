"""YOLO: one text file an image, with a row of shares for each box, outline or pose."""

import re

from detector.core.errors import DetectError
from detector.core.parsing import is_number, lines, number
from detector.datasets.entry import Entry, Mark, around, centred
from detector.datasets.formats import kitti
from detector.datasets.label_file import LabelFile
from detector.datasets.yolo_project import Project

_MOST_SHARE = 2


def recognises(file: LabelFile) -> bool:
    if not file.rows or kitti.is_row(file.rows[0]):
        return False
    words = _words(" ".join(file.rows[0]))
    sound = len(words) >= 5 and all(map(is_number, words))
    return sound and max(map(float, words[1:5])) <= _MOST_SHARE


def is_faulty(file: LabelFile) -> bool:
    """Whether it starts with a row that is mostly numbers, and so may be meant for YOLO's."""
    words = _words(" ".join(file.rows[0])) if file.rows else []
    return 2 * sum(map(is_number, words[1:])) >= len(words) > 1 and not words[0].endswith(":")


def read(file: LabelFile) -> list[Entry]:
    project = file.project() if file.project else Project()
    file.categories.update(project.names.items())
    rows = [
        (where, [number(word, where) for word in _words(line)])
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
        if max(map(abs, values[:4])) > _MOST_SHARE:
            raise DetectError(f"{where}: YOLO values are shares of the image, 0 to 1, not pixels.")
        if kind != int(kind) or kind < 0 or (project.names and kind not in project.names):
            listed = f" in {project.file}" if project.file else ""
            raise DetectError(f"{where}: class {kind:g} is not in the list of classes{listed}.")
        score = values[4] if len(values) == 5 else None
        marks.append(Mark(box, project.names.get(int(kind), f"{kind:g}"), where, score=score))
    return [Entry("", str(file.path), marks, shares=True)]


def _words(line: str) -> list[str]:
    """Commas part the values, unless spaces or semicolons do: then they are decimal commas."""
    words = [word.strip(",") for word in re.split(r"[\s;]+", line)]
    words = line.split(",") if len(words) == 1 else [word.replace(",", ".") for word in words]
    return [word for word in words if word] or [line]


def _is_pose(values: list[float]) -> bool:
    """A box, then x, y and a visibility of 0, 1 or 2 for each keypoint. An outline may touch the
    image's edge at 0 or 1 too, but then not with every other point inside that box."""
    if len(values) < 6 or len(values) % 3 != 1:
        return len(values) in (4, 5)
    seen, (x1, y1, x2, y2) = (
        values[6::3],
        centred(values[0], values[1], 1.5 * values[2], 1.5 * values[3]),
    )
    keypoints = zip(values[4::3], values[5::3], seen, strict=True)
    inside = all((x1 <= x <= x2 and y1 <= y <= y2) or not (x or y or v) for x, y, v in keypoints)
    return set(seen) <= {0, 1, 2} and (2 in seen or len(values) % 2 == 1 or inside)
