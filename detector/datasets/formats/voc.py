"""PASCAL VOC XML: one file per image."""

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import Element, flag, number, parse_xml
from detector.datasets.entry import Entry, Mark, rotated
from detector.datasets.label_file import LabelFile


def recognises(file: LabelFile) -> bool:
    return file.root_tag == "annotation" or (file.has_image and not file.head.strip())


def read(file: LabelFile) -> list[Entry]:
    root = parse_xml(file.path)
    marks = []
    for item in root.all("object"):
        boxes = item.all("bndbox")
        if len(boxes) != 1:
            raise DetectError(f"{item.where}: an <object> needs one <bndbox>.")
        x1, y1, x2, y2 = (
            number(boxes[0].text(tag), f"{boxes[0].where}, <{tag}>")
            for tag in ("xmin", "ymin", "xmax", "ymax")
        )
        label, difficult = as_label(item.text("name")), flag(item.text("difficult"), item.where)
        box = rotated((x1 - 1, y1 - 1, x2, y2), _rotation(item))
        marks.append(Mark(box, label, boxes[0].where, difficult))
    size = next((each.size() for each in root.all("size")), None)
    return [Entry(root.text("filename"), str(file.path), marks, size)]


def _rotation(item: Element) -> float:
    """Return the angle in degrees. CVAT writes a rotated box unrotated, with this attribute."""
    attributes = (each for group in item.all("attributes") for each in group.all("attribute"))
    angles = (each for each in attributes if each.text("name").lower() == "rotation")
    return next((number(each.text("value") or 0, each.where) for each in angles), 0)
