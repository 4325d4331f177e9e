"""One photo's LabelMe file: read as boxes, and written back with all else that it holds."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from detector.core.detections import as_label
from detector.core.errors import DetectError, ItemError
from detector.core.files import free_name, write_whole, writing
from detector.core.guard import is_read_only
from detector.core.parsing import four_numbers, member, numbered
from detector.datasets.entry import EVERY_CLASS, Entry, Mark
from detector.datasets.formats import labelme
from detector.datasets.label_file import LabelFile
from detector.datasets.samples import marks_in_pixels
from detector.media.images import image_size
from detector.results.label_files import labelme_document, labelme_shape

ORIGINALS = ".detect-originals"  # keeps another program's file as it was before our first change
DRAFTS = "drafts"  # the key for a model's boxes that nobody has accepted. They are no shapes


class Box(NamedTuple):
    box: tuple[float, ...]
    label: str
    draft: bool = False
    ignore: bool = False
    crowd: bool = False

    @staticmethod
    def of(
        box: Any, label: str, draft: Any = False, ignore: Any = False, crowd: Any = False
    ) -> "Box":
        """It is rounded, so that it is the same again when it has been written and read."""
        corners = tuple(round(float(value), 2) for value in box)
        return Box(corners, as_label(label), bool(draft), bool(ignore), bool(crowd))

    @staticmethod
    def parsed(item: Any, where: str) -> "Box":
        x1, y1, x2, y2 = box = four_numbers(item, "box", where)
        if x2 < x1 or y2 < y1:
            raise DetectError(f"{where}: the box ends before it starts.")
        marks = (item.get(key) for key in ("draft", "ignore", "crowd"))
        return Box.of(box, member(item, "label", where), *marks)


class Labels(NamedTuple):
    """What is known of one photo."""

    boxes: tuple[Box, ...] = ()
    done: bool = False
    """Every object has its box. Only then does training use the photo."""


class LabelMeFile:
    """The file of one photo, as it is now. It need not exist."""

    def __init__(self, photo: Path, shares_stem: bool) -> None:
        """`shares_stem` says that another photo has the same name but for its suffix."""
        self._photo, self._document = photo, dict[str, Any]()
        self._entry: Entry | None = None
        self._shapes: dict[Box, list[labelme.Shape]] = {}
        usual, other = labelme.places_for(photo)
        for path in filter(os.path.isfile, (other, usual)):
            if self._is_ours(file := LabelFile(path), shares_stem and path == usual):
                self._take(file)
                return
        self.path = other if shares_stem or os.path.isfile(usual) else usual
        if os.path.lexists(self.path):
            raise ItemError(f"{self.path} is in the way of the labels of {photo.name}. Move it.")

    def labels(self, unedited: bool) -> Labels | None:
        """`unedited` says that the file is a model's export, so that its boxes are only drafts."""
        if not self._entry:
            return None
        boxes = [box._replace(draft=unedited) for box in self._shapes]
        if self._entry.unfinished and DRAFTS in self._document:
            drafts = numbered(self._document, DRAFTS, str(self.path))
            boxes += [Box.parsed(item, where)._replace(draft=True) for where, item in drafts]
        return Labels(tuple(boxes), not (unedited or self._entry.unfinished))

    def write(self, labels: Labels) -> None:
        """An outline whose box has not moved stays an outline, and so do points and lines."""
        with writing(self.path):
            if self._entry and is_read_only(self.path):
                raise ItemError(f"{self.path} is read-only, so it is left as it is.")
            if self._entry and not self._entry.corrected:
                backup = free_name(self.path.parent / ORIGINALS / self.path.name)
                write_whole(backup, self.path.read_bytes(), durable=True)
        boxed = {id(shape) for shapes in self._shapes.values() for shape in shapes}
        shapes = [shape for shape in self._document.get("shapes", ()) if id(shape) not in boxed]
        by_place = {box.box: each for box, each in self._shapes.items()}
        for box in (box for box in labels.boxes if not box.draft):
            before = self._shapes.get(box) or by_place.get(box.box)
            shapes += [each | {"label": box.label} for each in before or [_new_shape(box)]]
        new = labelme_document(shapes, self._photo.name, image_size(self._photo))
        document = (
            new | self._document | {key: new[key] for key in new if new[key] or key == "shapes"}
        )
        document["flags"] = {labelme.UNFINISHED: True} | labelme.flags_of(self._document)
        document["flags"][labelme.UNFINISHED] = not labels.done
        document[DRAFTS] = [{"box": x.box, "label": x.label} for x in labels.boxes if x.draft]
        write_whole(self.path, json.dumps(document, indent=2) + "\n", durable=True)

    def _is_ours(self, file: LabelFile, shared: bool) -> bool:
        """A file that cannot be parsed raises an error, as it may hold someone's work."""
        if not labelme.recognises(file):
            return False
        return not shared or str(file.json.get("imagePath")).endswith(self._photo.name)

    def _take(self, file: LabelFile) -> None:
        self._entry, shapes = labelme.parse(file)
        self.path, self._document = file.path, file.json
        marks = marks_in_pixels(self._entry, self._photo, image_size(self._photo))
        for mark, each in zip(marks, shapes, strict=True):
            self._shapes.setdefault(_box_of(mark), []).extend(each)


def _box_of(mark: Mark) -> Box:
    label = labelme.REGION if mark.label == EVERY_CLASS else mark.label
    return Box.of(mark.box, label, False, mark.ignore, mark.crowd)


def _new_shape(box: Box) -> labelme.Shape:
    flags = {name: True for name, on in (("difficult", box.ignore), ("crowd", box.crowd)) if on}
    return labelme_shape(box.box, box.label) | {"flags": flags}
