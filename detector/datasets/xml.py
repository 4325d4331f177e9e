"""VOC XML (one file an image) and dlib's imglab XML (one file a set)."""

from pathlib import Path

from detector.core.errors import DetectError
from detector.core.parsing import Element, flag, number, parse_xml
from detector.datasets.entry import UNNAMED, Entry, Mark
from detector.datasets.finder import ImageFinder


def read_voc(path: Path, finder: ImageFinder) -> list[Entry]:
    root = parse_xml(path)
    marks = []
    for item in root.all("object"):
        boxes = item.all("bndbox")
        if len(boxes) != 1:
            raise DetectError(f"{item.where}: an <object> needs one <bndbox>.")
        x1, y1, x2, y2 = (
            number(boxes[0].text(tag), f"{boxes[0].where}, <{tag}>")
            for tag in ("xmin", "ymin", "xmax", "ymax")
        )
        label, difficult = item.text("name") or UNNAMED, flag(item.text("difficult"), item.where)
        marks.append(Mark((x1 - 1, y1 - 1, x2, y2), label, boxes[0].where, difficult))
    size = next((_size(s.text("width"), s.text("height"), s) for s in root.all("size")), None)
    return [Entry(finder.beside(path, root.text("filename")), str(path), marks, size)]


def read_imglab(path: Path, finder: ImageFinder) -> list[Entry]:
    entries = []
    for image in (image for group in parse_xml(path).all("images") for image in group.all("image")):
        marks = []
        for box in image.all("box"):
            x, y, width, height = (
                number(box.attributes.get(key, ""), f"{box.where}, {key}")
                for key in ("left", "top", "width", "height")
            )
            ignore = any(flag(box.attributes.get(k), box.where) for k in ("ignore", "difficult"))
            label = box.text("label") or UNNAMED
            marks.append(Mark((x, y, x + width, y + height), label, box.where, ignore))
        stated = image.attributes
        size = _size(stated.get("width", ""), stated.get("height", ""), image)
        file = finder.named(stated.get("file", ""), path, image.where)
        entries.append(Entry(file, image.where, marks, size))
    return entries


def _size(width: str, height: str, element: Element) -> tuple[float, float] | None:
    return (
        (number(width, element.where), number(height, element.where)) if width and height else None
    )
