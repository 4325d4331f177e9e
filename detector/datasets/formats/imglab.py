"""dlib's imglab XML: one file per data set."""

from detector.core.detections import as_label
from detector.core.parsing import flag, parse_xml
from detector.datasets.entry import Entry, Mark, from_corner
from detector.datasets.label_file import LabelFile


def recognises(file: LabelFile) -> bool:
    return file.root_tag == "dataset"


def read(file: LabelFile) -> list[Entry]:
    entries = []
    for image in (i for group in parse_xml(file.path).all("images") for i in group.all("image")):
        marks = []
        for box in image.all("box"):
            corners = from_corner(*box.numbers("left", "top", "width", "height"))
            ignore = any(flag(box.attributes.get(k), box.where) for k in ("ignore", "difficult"))
            marks.append(Mark(corners, as_label(box.text("label")), box.where, ignore))
        entries.append(Entry(image.attributes.get("file", ""), image.where, marks, image.size()))
    return entries
