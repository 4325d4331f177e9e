"""Edge Impulse's `bounding_boxes.labels` and `info.labels`, which are JSON."""

from typing import Any

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import member, number, numbered
from detector.core.splits import split_named
from detector.datasets.entry import Entry, Mark
from detector.datasets.label_file import LabelFile


def recognises(file: LabelFile) -> bool:
    return '"boundingBoxes"' in file.head and bool({"boundingBoxes", "files"} & file.keys)


def read(file: LabelFile) -> list[Entry]:
    if "files" in file.keys:
        images = numbered(file.json, "files", str(file.path))
    elif isinstance(listed := file.json["boundingBoxes"], dict):
        images = [
            (f"{file.path}, {k[:80]}", {"path": k, "boundingBoxes": listed[k]}) for k in listed
        ]
    else:
        raise DetectError(f'{file.path}: "boundingBoxes" must map images to their boxes.')
    entries = []
    for where, image in images:
        name = str(member(image, "path", where))
        if "boundingBoxes" in image:  # or else nobody has labelled it
            marks = [_mark(box, place) for place, box in numbered(image, "boundingBoxes", where)]
            entries.append(Entry(name, where, marks, split=split_named(str(image.get("category")))))
    return entries


def _mark(box: Any, where: str) -> Mark:
    x, y, w, h = (number(member(box, key, where), where) for key in ("x", "y", "width", "height"))
    return Mark((x, y, x + w, y + h), as_label(box.get("label")), where)
