"""Writing records as label files, for a labelling tool or another scorer."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from xml.etree import ElementTree

from detector.core.errors import ItemError
from detector.core.files import seen_from, write_whole
from detector.core.parsing import Id
from detector.core.spreadsheet import to_cell
from detector.results.records import Record

Add = Callable[[Record], None]
Describe = Callable[[Record, Path], str]
"""A function from a record and its image's name to the text of that image's label file."""

_LABELME_VERSION = "5.5.0"
_LABELME_SHAPE = dict[str, Any](group_id=None, description="", shape_type="rectangle", flags={})
_CSV_HEADER = ["image", "x1", "y1", "x2", "y2", "label", "score", "frame", "time", "id"]
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Names:
    """The classes, and the ids that an existing COCO set gives to them and to its images."""

    labels: Sequence[str]
    class_ids_for: Callable[[Path, list[str]], tuple[dict[str, int], str | None]]
    """A function that gives a YOLO folder's class numbers, and any new text for `classes.txt`."""
    categories: Mapping[Id, str] = field(default_factory=dict)
    image_ids: Mapping[str, Id] | None = None
    """The COCO id of each image, keyed by a record's source."""

    def category_ids(self) -> dict[str, Id]:
        """Return each label's COCO id: its existing one, or else the next that is unused."""
        known = {name: key for key, name in self.categories.items()}
        unused = (number for number in count(1) if number not in self.categories)
        return {label: known[label] if label in known else next(unused) for label in self.labels}


def yolo(folder: Path, names: Names) -> Describe:
    numbers, listed = names.class_ids_for(folder, [" ".join(k.split()) for k in names.labels])
    new = [] if listed is None else [listed]

    def describe(record: Record, _: Path) -> str:
        while new:  # only now, so that a run that finds no image changes nothing
            write_whole(folder / "classes.txt", new.pop())
        w, h = record.width, record.height
        rows = [
            f"{numbers[' '.join(label.split())]} "
            f"{(x1 + x2) / 2 / w:.6f} {(y1 + y2) / 2 / h:.6f} "
            f"{(x2 - x1) / w:.6f} {(y2 - y1) / h:.6f}\n"
            for (x1, y1, x2, y2), _, label, _ in record.rows()
        ]
        return "".join(rows)

    return describe


def voc(_folder: Path, _names: Names) -> Describe:
    def put(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for key, value in children.items():
            ElementTree.SubElement(element, key).text = _NOT_XML.sub("?", str(value))
        return element

    def describe(record: Record, name: Path) -> str:
        root = put(ElementTree.Element("top"), "annotation", filename=name.name)
        put(root, "size", width=record.width, height=record.height, depth=3)
        for box, _, label, _ in record.rows():
            x1, y1, x2, y2 = map(round, box)
            item = put(root, "object", name=label, pose="Unspecified", truncated=0, difficult=0)
            put(item, "bndbox", xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
        ElementTree.indent(root)
        return ElementTree.tostring(root, "unicode") + "\n"

    return describe


def labelme_shape(box: Sequence[float], label: str) -> dict[str, Any]:
    return {"label": label, "points": [list(box[:2]), list(box[2:])], **_LABELME_SHAPE}


def labelme_document(shapes: list[Any], image: str, size: tuple[int, int]) -> dict[str, Any]:
    return {
        "version": _LABELME_VERSION,
        "flags": {},
        "shapes": shapes,
        "imagePath": image,
        "imageData": None,
        "imageHeight": size[1],
        "imageWidth": size[0],
    }


def labelme(folder: Path, _names: Names) -> Describe:
    def describe(record: Record, name: Path) -> str:
        shapes = [labelme_shape(box, label) for box, _, label, _ in record.rows()]
        image = seen_from((folder / name).parent, record.source)
        document = labelme_document(shapes, image, (record.width, record.height))
        return json.dumps(document, indent=2) + "\n"

    return describe


@contextmanager
def csv_rows(file: IO[str], path: Path, _: Names) -> Iterator[Add]:
    writer = csv.writer(file)
    if not file.tell():
        writer.writerow(_CSV_HEADER)

    def add(record: Record) -> None:
        image = seen_from(path.parent, record.source) if record.frame is None else record.source
        rows = [(*box, label, score, more.get("id")) for box, score, label, more in record.rows()]
        for *cells, track in rows or [(None,) * 7]:
            writer.writerow(map(to_cell, [image, *cells, record.frame, record.time, track]))

    yield add


@contextmanager
def mot_rows(file: IO[str], *_: object) -> Iterator[Add]:
    def add(record: Record) -> None:
        frame = (record.frame or 0) + 1
        for (x1, y1, x2, y2), score, _label, more in record.rows():
            box = f"{x1 + 1:.2f},{y1 + 1:.2f},{x2 - x1:.2f},{y2 - y1:.2f}"
            file.write(f"{frame},{more.get('id', -1)},{box},{score:.6f},-1,-1,-1\n")

    yield add


class _JsonList:
    """A JSON list, written an item at a time."""

    def __init__(self, file: IO[str]) -> None:
        self.file, self.length = file, 0
        file.write("[")

    def add(self, item: dict[str, Any]) -> None:
        self.file.write(("," if self.length else "") + "\n" + json.dumps(item))
        self.length += 1

    def close(self) -> None:
        self.file.write("\n]")


def _coco_boxes(record: Record, image_id: Id, ids: Mapping[str, Id]) -> Iterator[dict[str, Any]]:
    for (x1, y1, x2, y2), score, label, _ in record.rows():
        box = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
        keys = {"image_id": image_id, "category_id": ids[label]}
        yield {**keys, "bbox": box, "score": score, "label": label}


@contextmanager
def coco_results(file: IO[str], _: Path, names: Names) -> Iterator[Add]:
    """Write COCO's results format, which is a flat list of scored boxes."""
    results, numbers, ids = _JsonList(file), count(1), names.category_ids()

    def add(record: Record) -> None:
        if names.image_ids is not None and record.source not in names.image_ids:
            raise ItemError(f"{record.source} is not one of the images of --coco-ids.")
        key = next(numbers) if names.image_ids is None else names.image_ids[record.source]
        for item in _coco_boxes(record, key, ids):
            results.add(item | {"file_name": record.source})

    yield add
    results.close()


@contextmanager
def coco_set(file: IO[str], path: Path, names: Names) -> Iterator[Add]:
    """Write a COCO dataset. The annotations wait on disk until all images are listed."""
    ids = names.category_ids()
    categories = json.dumps([{"id": key, "name": label} for label, key in ids.items()])
    file.write(f'{{"info": {{}}, "categories": {categories},\n"images": ')
    with TemporaryFile("w+") as spool:
        images, boxes = _JsonList(file), _JsonList(spool)

        def add(record: Record) -> None:
            size = {"width": record.width, "height": record.height}
            name = seen_from(path.parent, record.source)
            images.add({"id": images.length + 1, "file_name": name, **size})
            for item in _coco_boxes(record, images.length, ids):
                area = round(item["bbox"][2] * item["bbox"][3], 2)
                boxes.add({"id": boxes.length + 1, **item, "area": area, "iscrowd": 0})

        yield add
        images.close()
        boxes.close()
        file.write(',\n"annotations": ')
        spool.seek(0)
        file.writelines(spool)
    file.write("}\n")
