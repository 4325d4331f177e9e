"""Label Studio's JSON and JSON-MIN: a list of tasks, with regions in percent of the image."""

import math
import re
from collections import Counter
from typing import Any
from urllib.parse import parse_qs

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import member, number, numbered, points
from detector.datasets.entry import Box, Entry, Mark, around, around_ellipse, rotated
from detector.datasets.label_file import LabelFile, numbers_at
from detector.media.image_files import IMAGE_SUFFIXES

_IMAGE = re.compile(rf".*({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(\?.*)?", re.IGNORECASE)
_NO_BOX = re.compile(r"(keypoint|brush|bitmask|vector|magicwand).*")
_GEOMETRY = ("x", "y", "width", "height", "radiusX", "radiusY", "points", "rle", "imageDataURL")
_CHOICE_KEY = re.compile(r".*(choice|class|label|type|kind|categor).*", re.IGNORECASE)
_REPLACED = "Annotations that a later one, or the ground truth, replaces"

Region = dict[str, Any]


def recognises(file: LabelFile) -> bool:
    return any(
        isinstance(task.get("data"), dict) or "annotation_id" in task or _json_min_regions(task)
        for task in file.items
    )


def read(file: LabelFile) -> list[Entry]:
    entries = []
    for where, task in _tasks(file):
        full = isinstance(task.get("data"), dict)
        regions = _regions(task, where, file) if full else _json_min_regions(task)
        if regions is None or not (full or regions or task.get("annotation_id")):
            continue  # nobody has annotated the image, so it is not a negative
        entry = Entry(_image_of(task["data"] if full else task, where), where, normalised=True)
        for region in regions:
            if _NO_BOX.fullmatch(str(region.get("type"))) or not _has_outline(region):
                file.skip_shape(entry, where, region.get("type") or "a region")
            else:
                entry.marks.append(_mark(region, entry))
        entries.append(entry)
    return entries


def _has_outline(region: Region) -> bool:
    """Check whether the region encloses an area. A keypoint has a width but no height."""
    return "points" in region or ("x" in region and not {"height", "radiusX"}.isdisjoint(region))


def _precedence(annotation: dict[str, Any]) -> tuple[bool, str]:
    """Rank an annotation: the ground truth wins, and then the most recent."""
    return bool(annotation.get("ground_truth")), str(annotation.get("updated_at"))


def _tasks(file: LabelFile) -> list[tuple[str, dict[str, Any]]]:
    """Return each task with its location.

    JSON-MIN repeats a task for each of its annotations, and only one of those is kept.
    """
    tasks: dict[object, tuple[str, dict[str, Any]]] = {}
    for index, task in enumerate(file.items):
        where = f"{file.path}, task {task.get('id', index)}"
        repeats = "annotation_id" in task and not isinstance(task.get("data"), dict)
        key = (str(task.get("id")), _image_of(task, where)) if repeats else index
        if key in tasks:
            replaced, task = sorted([tasks[key][1], task], key=_precedence)
            file.left_out.append((_REPLACED, f"{where}, annotation {replaced['annotation_id']}"))
        tasks[key] = where, task
    return list(tasks.values())


def _image_of(data: dict[str, Any], where: str) -> str:
    """Return the name of the task's image."""
    images = (text for text in data.values() if isinstance(text, str) and _IMAGE.fullmatch(text))
    names = [data["image"]] if isinstance(data.get("image"), str) else list(images)
    if len(names) != 1:
        raise DetectError(f"{where}: expected the name of one image, and found {len(names)}.")
    path, _, query = names[0].partition("?")
    return str(parse_qs(query).get("d", [path])[0])  # /data/local-files/?d=folder/a.jpg


def _json_min_regions(task: dict[str, Any]) -> list[Region]:
    """Return a JSON-MIN task's regions, merging the lists of shapes, labels and taxonomies."""
    regions: dict[object, Region] = {}
    for items in (value for value in task.values() if isinstance(value, list)):
        repeats = Counter[str]()
        for item in items:
            if isinstance(item, dict) and "original_width" in item and "value" not in item:
                repeats[shape := str([item.get(key) for key in _GEOMETRY])] += 1
                kind = next((key for key in item if key.endswith("labels")), None)
                known = regions.get((shape, repeats[shape]), {})
                regions[shape, repeats[shape]] = item | known | {"type": known.get("type") or kind}
    # JSON-MIN keeps only the text of each region's choice, in the order of the regions.
    for key, value in task.items():
        choices = [value] if isinstance(value, str) and _CHOICE_KEY.fullmatch(key) else value
        if isinstance(choices, list) and list(map(type, choices)) == [str] * len(regions):
            for region, choice in zip(regions.values(), choices, strict=True):
                region.setdefault("choices", [choice])
    return list(regions.values())


def _regions(task: dict[str, Any], where: str, file: LabelFile) -> list[Region] | None:
    """Return the regions of the ground-truth or latest annotation, or None if there is none."""
    listed = {"annotations": task.get("annotations") or task.get("completions") or []}
    done = [
        (at, item)
        for at, item in numbered(listed, "annotations", where)
        if member(item, "result", at) is not None and not item.get("was_cancelled")
    ]
    if not done:
        return None
    done.sort(key=lambda pair: _precedence(pair[1]))
    file.left_out += [(_REPLACED, at) for at, _ in done[:-1]]
    regions: dict[object, Region] = {}
    for at, result in numbered(done[-1][1], "result", done[-1][0]):
        value = result.get("value") if isinstance(result, dict) else None
        if not isinstance(value, dict):
            continue
        if value.keys() & _GEOMETRY or _NO_BOX.fullmatch(str(result.get("type"))):
            key = str(result.get("id") or at)  # a shape and its label may be two results
            regions[key] = result | value | regions.get(key, {})
    return list(regions.values())


def _mark(region: Region, entry: Entry) -> Mark:
    """Convert a region to a normalised box, and note the image's stated size in `entry`."""
    where = entry.where
    width, height = (number(region.get(f"original_{s}") or 0, where) for s in ("width", "height"))
    degrees = number(region.get("rotation") or 0, where)
    if width > 0 < height:
        entry.stated_size = width, height
    elif degrees:
        raise DetectError(f'{where}: a turned box needs "original_width" and "original_height".')
    aspect = width / height if degrees else 1.0  # rotation is in pixels, not in percent
    x1, y1, x2, y2 = _box(region, aspect, degrees, where)
    box = x1 / aspect / 100, y1 / 100, x2 / aspect / 100, y2 / 100
    return Mark(box, as_label(_class_of(region)), where)


def _class_of(region: Region) -> object:
    """Return the region's label, or else its choice, or the last item of its taxonomy path."""
    keys = [*(key for key in region if key.endswith("labels")), "choices", "taxonomy"]
    first = next((v[0] for key in keys if isinstance(v := region.get(key), list) and v), None)
    return first[-1] if isinstance(first, list) and first else first


def _box(region: Region, aspect: float, degrees: float, where: str) -> Box:
    """Return the region's bounding box in percent, with x multiplied by `aspect`."""
    if "points" in region:
        return around((x * aspect, y) for x, y in points(region["points"], where))
    sides = ("radiusX", "radiusY") if "radiusX" in region else ("width", "height")
    x, y, across, down = numbers_at(region, where, "x", "y", *sides)
    x, across = x * aspect, across * aspect
    if "radiusX" in region:
        return around_ellipse(x, y, across, down, math.radians(degrees))
    return rotated((x, y, x + across, y + down), degrees, pivot=(x, y))
