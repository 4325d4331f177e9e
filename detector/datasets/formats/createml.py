"""Create ML's JSON: a list of images, with boxes in pixels about their centres."""

from typing import Any

from detector.core.detections import as_label
from detector.core.parsing import member, number, numbered
from detector.datasets.entry import Entry, Mark, centred
from detector.datasets.label_file import LabelFile

_NAMES, _BOXES = ("image", "imagefilename", "imageFileName"), ("annotations", "annotation")


def _key(item: Any, spellings: tuple[str, ...]) -> str:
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
        for place, one in numbered(item, _key(item, _BOXES), where):
            given = member(one, "coordinates", place)
            box = centred(
                *(number(member(given, k, place), place) for k in ("x", "y", "width", "height"))
            )
            marks.append(Mark(box, as_label(one.get("label")), place))
        entries.append(Entry(str(member(item, _key(item, _NAMES), where)), where, marks))
    return entries
