"""VGG Image Annotator (VIA) JSON, versions 1 and 2: an export or a saved project."""

from typing import Any

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import member, number, points
from detector.datasets.entry import Box, Entry, Mark, around, around_ellipse, from_corner
from detector.datasets.label_file import LabelFile, numbers_at

_CLASS_KEYS = ("class", "label", "name", "type", "category", "object")


def _images(file: LabelFile) -> list[Any]:
    if not isinstance(file.json, dict):
        return file.items
    images = file.json.get("_via_img_metadata", file.json)
    return list(images.values()) if isinstance(images, dict) else []


def recognises(file: LabelFile) -> bool:
    first = _images(file)[:1]
    return any(isinstance(x, dict) and {"filename", "regions"} <= x.keys() for x in first)


def read(file: LabelFile) -> list[Entry]:
    """Read the images that have regions. VIA lists unlabelled ones too, which are not negatives."""
    entries = []
    for index, image in enumerate(_images(file)):
        name = str(member(image, "filename", f"{file.path}, image {index}"))
        entry, regions = Entry(name, f"{file.path}, {name[:80]}"), image.get("regions") or []
        if not isinstance(regions, list | dict):
            raise DetectError(f'{entry.where}: "regions" must be a list.')
        for count, region in enumerate(regions.values() if isinstance(regions, dict) else regions):
            shape = member(region, "shape_attributes", where := f"{entry.where}, region {count}")
            if box := _box(shape, where):
                entry.marks.append(Mark(box, _class_of(region, where), where))
            else:
                file.skip_shape(entry, where, shape["name"])
        entries += [entry] * bool(regions)
    return entries


def _box(shape: Any, where: str) -> Box | None:
    """Return the shape's bounding box, or None for a shape that encloses no area."""
    match str(member(shape, "name", where)).strip().lower():
        case "rect":
            return from_corner(*numbers_at(shape, where, "x", "y", "width", "height"))
        case "circle":
            return around_ellipse(*numbers_at(shape, where, "cx", "cy", "r", "r"))
        case "ellipse":
            x, y, rx, ry = numbers_at(shape, where, "cx", "cy", "rx", "ry")
            return around_ellipse(x, y, rx, ry, number(shape.get("theta") or 0, where))
        case "polygon":
            xs, ys = (member(shape, f"all_points_{axis}", where) for axis in "xy")
            paired = isinstance(xs, list) and isinstance(ys, list) and len(xs) == len(ys)
            outline = list(map(list, zip(xs, ys, strict=True))) if paired else []
            return around(points(outline, where))
    return None


def _class_of(region: dict[str, Any], where: str) -> str:
    """Return the region's class, from an attribute with a usual name or from its only one."""
    given = region.get("region_attributes")
    given = {k.lower(): v for k, v in given.items() if v != ""} if isinstance(given, dict) else {}
    keys = [key for key in _CLASS_KEYS if key in given][:1] or list(given)
    if len(keys) > 1:
        raise DetectError(
            f"{where}: its class could be '{keys[0][:40]}' or '{keys[1][:40]}'. "
            "Call that attribute `class`."
        )
    value = given[keys[0]] if keys else None
    if isinstance(value, dict):  # check boxes
        value = next((option for option, ticked in value.items() if ticked), None)
    return as_label(value)
