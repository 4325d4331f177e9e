"""Records as label files, for a labelling tool or another scorer."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from xml.etree import ElementTree

from detector.core.errors import DetectError
from detector.core.files import replacing, write_whole
from detector.core.spreadsheet import to_cell
from detector.datasets.coco import Id
from detector.datasets.finder import NameIndex
from detector.datasets.parsing import lines
from detector.datasets.records import Record
from detector.media.images import UnreadableError

Add = Callable[[Record, Path], None]
"""Takes a record, and its image's name below the folder that was scanned."""

PER_IMAGE = ("yolo", "voc")
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Names:
    """The classes, and the ids that an existing COCO set gives to them and to its images."""

    labels: Sequence[str]
    categories: Mapping[Id, str] = field(default_factory=dict)
    images: Mapping[Id, Path] = field(default_factory=dict)

    def category_ids(self) -> dict[str, Id]:
        known = {name: key for key, name in self.categories.items()}
        unused = (number for number in count(1) if number not in self.categories)
        return {label: known[label] if label in known else next(unused) for label in self.labels}


@contextmanager
def open_export(kind: str, path: Path, names: Names) -> Iterator[Add]:
    """A single file appears when the block ends, with what was added even if the block failed."""
    if kind in PER_IMAGE:
        yield _yolo(path, names.labels) if kind == "yolo" else _voc(path)
        return
    failure = None
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="replace", newline="") as file,
        _STREAMS[kind](file, path, names) as add,
    ):
        try:
            yield add
        except (KeyboardInterrupt, DetectError) as error:
            if path.exists():  # part of a result must not replace a whole one
                raise
            failure = error
    if failure:
        raise failure


def _write_new(path: Path, text: str) -> None:
    if path.exists():
        raise UnreadableError(f"{path} exists, and labels are never overwritten.")
    write_whole(path, text)


def _yolo(folder: Path, labels: Sequence[str]) -> Add:
    listed = folder / "classes.txt"
    classes = [line for _, line in lines(listed)] if listed.exists() else []
    classes += [name for label in labels if (name := " ".join(label.split())) not in classes]
    write_whole(listed, "".join(f"{name}\n" for name in classes))

    def add(record: Record, name: Path) -> None:
        w, h = record.width, record.height
        rows = [
            f"{classes.index(' '.join(label.split()))} "
            f"{(x1 + x2) / 2 / w:.6f} {(y1 + y2) / 2 / h:.6f} "
            f"{(x2 - x1) / w:.6f} {(y2 - y1) / h:.6f}\n"
            for (x1, y1, x2, y2), _, label, _ in record.rows()
        ]
        _write_new(folder / name.with_suffix(".txt"), "".join(rows))

    return add


def _voc(folder: Path) -> Add:
    def put(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for key, value in children.items():
            ElementTree.SubElement(element, key).text = _NOT_XML.sub("?", str(value))
        return element

    def add(record: Record, name: Path) -> None:
        root = put(ElementTree.Element("top"), "annotation", filename=name.name)
        put(root, "size", width=record.width, height=record.height, depth=3)
        for box, _, label, _ in record.rows():
            x1, y1, x2, y2 = map(round, box)
            item = put(root, "object", name=label, pose="Unspecified", truncated=0, difficult=0)
            put(item, "bndbox", xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
        ElementTree.indent(root)
        _write_new(folder / name.with_suffix(".xml"), ElementTree.tostring(root, "unicode") + "\n")

    return add


def _seen_from(path: Path, record: Record) -> str:
    """The record's source as a path from the label file's folder."""
    return Path(os.path.relpath(record.source, path.parent)).as_posix()


@contextmanager
def _csv(file: IO[str], path: Path, _: Names) -> Iterator[Add]:
    writer = csv.writer(file)
    writer.writerow(["image", "x1", "y1", "x2", "y2", "label", "score", "frame", "time", "id"])

    def add(record: Record, _: Path) -> None:
        image = _seen_from(path, record) if record.frame is None else record.source
        rows = [(*box, label, score, more.get("id")) for box, score, label, more in record.rows()]
        for *cells, track in rows or [(None,) * 7]:
            writer.writerow(map(to_cell, [image, *cells, record.frame, record.time, track]))

    yield add


@contextmanager
def _mot(file: IO[str], *_: object) -> Iterator[Add]:
    def add(record: Record, _: Path) -> None:
        for (x1, y1, x2, y2), score, _label, more in record.rows():
            place = f"{x1 + 1:.2f},{y1 + 1:.2f},{x2 - x1:.2f},{y2 - y1:.2f}"
            file.write(
                f"{(record.frame or 0) + 1},{more.get('id', -1)},{place},{score:.6f},-1,-1,-1\n"
            )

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
        yield {
            "image_id": image_id,
            "category_id": ids[label],
            "bbox": box,
            "score": score,
            "label": label,
        }


@contextmanager
def _coco_results(file: IO[str], _: Path, names: Names) -> Iterator[Add]:
    results, numbers, ids = _JsonList(file), count(1), names.category_ids()
    index, by_path = NameIndex(names.images.values()), {p: key for key, p in names.images.items()}

    def add(record: Record, _: Path) -> None:
        known, _length = index.closest(Path(record.source).absolute())
        if names.images and len(known) != 1:
            raise UnreadableError(f"{record.source} is not one of the images of --coco-ids.")
        for item in _coco_boxes(record, by_path[known[0]] if known else next(numbers), ids):
            results.add(item | {"file_name": record.source})

    yield add
    results.close()


@contextmanager
def _coco(file: IO[str], path: Path, names: Names) -> Iterator[Add]:
    ids = names.category_ids()
    categories = json.dumps([{"id": key, "name": label} for label, key in ids.items()])
    file.write(f'{{"info": {{}}, "categories": {categories},\n"images": ')
    with TemporaryFile("w+") as spool:
        images, boxes = _JsonList(file), _JsonList(spool)

        def add(record: Record, _: Path) -> None:
            size = {"width": record.width, "height": record.height}
            images.add({"id": images.length + 1, "file_name": _seen_from(path, record), **size})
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


_STREAMS: dict[str, Callable[[IO[str], Path, Names], AbstractContextManager[Add]]] = {
    "csv": _csv,
    "mot": _mot,
    "coco": _coco,
    "coco-results": _coco_results,
}
