"""Create ML JSON: a list of images, with each box given by its centre and size in pixels."""

from typing import Any

from detector.core.detections import as_label
from detector.core.parsing import member, numbered
from detector.datasets.entry import Entry, Mark, centred
from detector.datasets.label_file import LabelFile, numbers_at

_NAMES, _BOXES = ("image", "imagefilename", "imageFileName"), ("annotations", "annotation")


def _key(item: Any, spellings: tuple[str, ...]) -> str:
    """Return the spelling of a key that `item` uses, or else the first spelling."""
    return next((key for key in spellings if isinstance(item, dict) and key in item), spellings[0])


def recognises(file: LabelFile) -> bool:
    return any(
        isinstance(item.get(_key(item, _NAMES)), str)
        and isinstance(item.get(_key(item, _BOXES)), list)
        for item in file.items[:1]
    )


def read(file: LabelFile) -> list[Entry]:
    entries = []
    for index, item in enumerate(file.items):
        where, marks = f"{file.path}, image {index}", []
        for box_at, one in numbered(item, _key(item, _BOXES), where):
            given = member(one, "coordinates", box_at)
            box = centred(*numbers_at(given, box_at, "x", "y", "width", "height"))
            marks.append(Mark(box, as_label(one.get("label")), box_at))
        entries.append(Entry(str(member(item, _key(item, _NAMES), where)), where, marks))
    return entries
