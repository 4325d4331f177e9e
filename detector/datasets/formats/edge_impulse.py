"""Edge Impulse's `bounding_boxes.labels` and `info.labels`, which are JSON."""

from typing import Any

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import member, numbered
from detector.core.splits import split_named
from detector.datasets.entry import Entry, Mark, from_corner
from detector.datasets.label_file import LabelFile, numbers_at


def recognises(file: LabelFile) -> bool:
    return '"boundingBoxes"' in file.head and bool({"boundingBoxes", "files"} & file.keys)


def read(file: LabelFile) -> list[Entry]:
    if "files" in file.keys:
        images = numbered(file.json, "files", str(file.path))
    elif isinstance(listed := file.json["boundingBoxes"], dict):
        records = {name: {"path": name, "boundingBoxes": boxes} for name, boxes in listed.items()}
        images = [(f"{file.path}, {name[:80]}", image) for name, image in records.items()]
    else:
        raise DetectError(f'{file.path}: "boundingBoxes" must map images to their boxes.')
    entries = []
    for where, image in images:
        name = str(member(image, "path", where))
        if "boundingBoxes" in image:  # an image without the key is unlabelled, not a negative
            marks = [_mark(box, at) for at, box in numbered(image, "boundingBoxes", where)]
            entries.append(Entry(name, where, marks, split=split_named(str(image.get("category")))))
    return entries


def _mark(box: Any, where: str) -> Mark:
    corners = from_corner(*numbers_at(box, where, "x", "y", "width", "height"))
    return Mark(corners, as_label(box.get("label")), where)
