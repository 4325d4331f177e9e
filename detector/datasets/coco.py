"""COCO JSON: a set of labels. Classes go by name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector.core.errors import DetectError
from detector.core.parsing import flag, number, parse_json, read_bytes
from detector.datasets.entry import UNNAMED, Entry, Mark, as_label
from detector.datasets.finder import ImageFinder

Id = int | str


@dataclass(frozen=True)
class CocoFile:
    entries: list[Entry]
    categories: dict[Id, str]


def as_id(value: Any) -> Id:
    """7, 7.0 and "7" are one id."""
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 40 else text


def member(item: Any, key: str, where: str) -> Any:
    if not isinstance(item, dict) or item.get(key) is None:
        raise DetectError(f'{where}: "{key}" is missing.')
    return item[key]


def four_numbers(item: Any, key: str, where: str) -> list[float]:
    values = member(item, key, where)
    if not isinstance(values, list) or len(values) != 4:
        raise DetectError(f'{where}: "{key}" must be a list of four numbers.')
    return [number(value, where) for value in values]


def corners(item: Any, where: str) -> tuple[float, float, float, float]:
    x, y, width, height = four_numbers(item, "bbox", where)
    return x, y, x + width, y + height


def numbered(document: Any, key: str, where: str) -> list[tuple[str, Any]]:
    """The items of a list in `document`, each after its place for messages."""
    items = member(document, key, where)
    if not isinstance(items, list):
        raise DetectError(f'{where}: "{key}" must be a list.')
    return [(f"{where}, {key}[{index}]", item) for index, item in enumerate(items)]


def read(path: Path, finder: ImageFinder) -> CocoFile:
    document = parse_json(read_bytes(path), path)
    if isinstance(document, list):
        raise DetectError(f"{path} is a list of results, not labels. Give it to --detections.")
    images: dict[Id, Entry] = {}
    for where, image in numbered(document, "images", str(path)):
        key = as_id(member(image, "id", where))
        if key in images:
            raise DetectError(f"{where}: the image id {key} is used twice.")
        file = finder.named(str(member(image, "file_name", where)), path, where)
        size = number(image.get("width") or 0, where), number(image.get("height") or 0, where)
        images[key] = Entry(file, where, stated_size=size, image_id=key)
    categories = {
        as_id(member(item, "id", where)): as_label(member(item, "name", where))
        for where, item in numbered({"categories": []} | document, "categories", str(path))
    }
    for where, item in numbered(document, "annotations", str(path)):
        key = as_id(member(item, "image_id", where))
        category = as_id(item.get("category_id"))
        if key not in images:
            raise DetectError(f"{where}: no image has the id {key}.")
        if categories and category not in categories:
            raise DetectError(f"{where}: no category has the id {category}.")
        crowd = flag(item.get("iscrowd"), where)
        ignore = crowd or any(flag(item.get(name), where) for name in ("ignore", "difficult"))
        label = categories.get(category, UNNAMED if category == "None" else str(category))
        images[key].marks.append(Mark(corners(item, where), label, where, ignore, crowd))
    # By id, because that order breaks ties of score in pycocotools.
    order = sorted(images, key=lambda key: (isinstance(key, str), key))
    return CocoFile([images[key] for key in order], categories)
