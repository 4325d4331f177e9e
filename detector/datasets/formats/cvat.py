"""CVAT for images 1.1: one XML file per task or project."""

import math
import re

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import Element, flag, parse_xml, points
from detector.core.splits import split_named
from detector.datasets.entry import Box, Entry, Mark, around, around_ellipse, from_corner, rotated
from detector.datasets.label_file import LabelFile


def recognises(file: LabelFile) -> bool:
    return file.root_tag == "annotations"


def read(file: LabelFile) -> list[Entry]:
    root, entries = parse_xml(file.path), []
    if root.all("track"):
        raise DetectError(f"{file.path} is 'CVAT for video'. Export 'CVAT for images' instead.")
    for image in root.all("image"):
        name, subset = image.attributes.get("name", ""), image.attributes.get("subset", "")
        # A project's export has each subset's images in a folder of that name.
        if subset and (file.path.parent / "images" / subset).is_dir():
            name = f"images/{subset}/{name}"
        entry = Entry(name, image.where, stated_size=image.size(), split=split_named(subset))
        for shape in image.children:
            if box := _box(shape):
                entry.marks.append(_mark(shape, box))
            elif shape.tag != "tag":
                file.skip_shape(entry, shape.where, shape.tag)
        entries.append(entry)
    return entries


def _mark(shape: Element, box: Box) -> Mark:
    flags = {a.attributes.get("name", "").lower(): a.content for a in shape.all("attribute")}
    crowd = flag(flags.get("iscrowd", flags.get("is_crowd")), shape.where)
    ignore = any(flag(flags.get(key), shape.where) for key in ("ignore", "difficult"))
    return Mark(box, as_label(shape.attributes.get("label")), shape.where, ignore or crowd, crowd)


def _box(shape: Element) -> Box | None:
    """Return the shape's bounding box, or None for a shape that encloses no area."""
    (degrees,) = shape.numbers("rotation") if "rotation" in shape.attributes else (0,)
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = shape.numbers("xtl", "ytl", "xbr", "ybr")
            return rotated((x1, y1, x2, y2), degrees)
        case "polygon":
            return around(points(re.split("[,;]", shape.attributes.get("points", "")), shape.where))
        case "ellipse":
            x, y, rx, ry = shape.numbers("cx", "cy", "rx", "ry")
            return around_ellipse(x, y, rx, ry, math.radians(degrees))
        case "mask":
            return from_corner(*shape.numbers("left", "top", "width", "height"))
    return None
