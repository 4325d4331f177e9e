"""COCO JSON: one file per data set. Classes are identified by name, not by id."""

import re
from typing import Any

from detector.core.detections import UNNAMED, as_label
from detector.core.errors import DetectError
from detector.core.parsing import Id, as_id, corners, flag, member, number, numbered, points
from detector.datasets.entry import Box, Entry, Mark, around, rotated
from detector.datasets.label_file import LabelFile, NotLabelsError

_OTHER_TASK = re.compile(r"^(person_keypoints|stuff|panoptic)_")


def recognises(file: LabelFile) -> bool:
    return "images" in file.keys and bool({"annotations", "categories"} & file.keys)


def read(file: LabelFile) -> list[Entry]:
    path, document = file.path, file.json
    _require_boxes(file)
    images: dict[Id, Entry] = {}
    for where, image in numbered(document, "images", str(path)):
        key = as_id(member(image, "id", where))
        if key in images:
            raise DetectError(f"{where}: the image id {key} is used twice.")
        size = number(image.get("width") or 0, where), number(image.get("height") or 0, where)
        name = image.get("file_name") or image.get("coco_url") or member(image, "file_name", where)
        images[key] = Entry(str(name), where, stated_size=size, image_id=key)
    categories = file.categories
    for where, item in numbered({"categories": []} | document, "categories", str(path)):
        key, name = as_id(member(item, "id", where)), as_label(member(item, "name", where))
        if categories.setdefault(key, name) != name:
            raise DetectError(f"{where}: the category id {key} is used twice.")
    for where, item in numbered(document, "annotations", str(path)):
        key = as_id(member(item, "image_id", where))
        category = as_id(item.get("category_id"))
        if key not in images:
            raise DetectError(f"{where}: no image has the id {key}.")
        if categories and category not in categories:
            raise DetectError(f"{where}: no category has the id {category}.")
        more = item["attributes"] if isinstance(item.get("attributes"), dict) else {}
        crowd = flag(item.get("iscrowd"), where)
        ignore = any(flag(item.get(k, more.get(k)), where) for k in ("ignore", "difficult"))
        label = categories.get(category, UNNAMED if category == "None" else str(category))
        score = None if item.get("score") is None else number(item["score"], where)
        box = rotated(_box(item, where), number(more.get("rotation") or 0, where))  # CVAT writes it
        images[key].marks.append(Mark(box, label, where, ignore or crowd, crowd, score))
    # The images are sorted by id, because pycocotools breaks ties of score in that order.
    return [images[key] for key in sorted(images, key=lambda key: (isinstance(key, str), key))]


def _require_boxes(file: LabelFile) -> None:
    """Reject a file that is for another task. COCO's own folder has one file per task."""
    listed = file.json.get("annotations")
    if listed is None:
        raise NotLabelsError('a COCO file with no "annotations"')
    shapes = {"bbox", "segmentation"}
    items = listed if isinstance(listed, list) else []
    if items and all(isinstance(item, dict) and not shapes & item.keys() for item in items):
        raise NotLabelsError("a COCO file with no boxes")
    instances = file.path.with_name(_OTHER_TASK.sub("instances_", file.path.name))
    if not file.named and instances != file.path and instances.exists():
        raise NotLabelsError(f"for another task than {instances.name}")


def _box(item: dict[str, Any], where: str) -> Box:
    """Return the annotation's `bbox`, or the bounding box of its polygons if it has none."""
    outlines = item.get("segmentation")
    if item.get("bbox") in (None, [], [0, 0, 0, 0]) and outlines and isinstance(outlines, list):
        outlines = outlines if isinstance(outlines[0], list) else [outlines]
        return around(point for outline in outlines for point in points(outline, where))
    return corners(item, where)
