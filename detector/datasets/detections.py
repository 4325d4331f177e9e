"""Reading a file of detections, in any format that has scores, and pairing it with images."""

import re
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.detections import UNNAMED, Detections, as_label
from detector.core.errors import DetectError
from detector.core.parsing import Id, as_id, corners, member, number, parse_json, read_text
from detector.core.progress import log
from detector.datasets.formats import format_of
from detector.datasets.label_file import LabelFile, NotLabelsError
from detector.media.folders import is_image
from detector.results.pairing import OTHER_FOLDER, Images, Name
from detector.results.records import Record, backwards, checked, records_in

_RECORD = re.compile(r'\{[^\r\n]*"detections"\s*:|\Z')


def read_detections(
    path: Path,
    images: Mapping[Id, Path] | None = None,
    categories: Mapping[Id, str] | None = None,
    counted_from_zero: bool = False,
) -> tuple[list[Record], Path]:
    """Read our records, COCO results, or a label file with scores.

    Return the records, and the folder that their paths are relative to. `images` and `categories`
    give the meaning of the ids in COCO results. Set `counted_from_zero` for a YOLO data set: its
    classes count from 0, while its results may count from 0 or from 1.
    """
    if not path.is_file():
        raise DetectError(f"There is no file {path}.")
    text = read_text(path).lstrip()
    if text.startswith("["):
        results = _CocoResults(path, images or {})
        for index, item in enumerate(parse_json(text, path, hook=results.take)):
            if item is not results:
                member(item, "image_id", f"{path}, result {index}")
        del text
        names = _category_names(results.ids_to_name, path, categories or {}, counted_from_zero)
        return results.records(names), Path()
    if path.suffix.lower() in (".json", ".csv", ".tsv") and not _RECORD.match(text):
        return _scored_labels(path), path.parent
    return records_in(text, path), Path()


def _scored_labels(path: Path) -> list[Record]:
    """Read a label file whose boxes have scores, such as a COCO or CSV export."""
    file, entries = LabelFile(path, named=True), None
    with suppress(NotLabelsError):
        entries = kind.read(file) if (kind := format_of(file)) else None
    if entries is None:
        raise DetectError(
            f"{path} is not our records, COCO results, or a COCO or CSV file with scores."
        )
    records = []
    for entry in entries:
        if entry.normalised:
            raise DetectError(f"{path}: detections must be in pixels, not shares of the image.")
        listed = [(mark.where, {"score": mark.score}) for mark in entry.marks]
        found = checked([m.box for m in entry.marks], listed, [m.label for m in entry.marks])
        records.append(Record(entry.name, 0, 0, found))
    return records


def _category_names(
    used: set[Id], path: Path, categories: Mapping[Id, str], counted_from_zero: bool
) -> Mapping[Id, str]:
    """Return the class name of each category id, allowing for results that count from 1."""
    if not categories:
        return {}
    shifted = {key + 1 if isinstance(key, int) else key: name for key, name in categories.items()}
    if counted_from_zero and used and used <= shifted.keys():
        if used <= categories.keys():
            raise DetectError(
                f"{path}: its category ids could count the classes from 0 or from 1. "
                'Give each result a "label".'
            )
        return shifted
    if unknown := sorted(used - categories.keys(), key=str):
        hint = " They may count from 1 where the labels count from 0." * (used <= shifted.keys())
        raise DetectError(
            f"{path} has the category id {unknown[0]}, and the labels have no such category: "
            f"theirs are {', '.join(map(str, list(categories)[:20]))}.{hint}"
        )
    return categories


class _CocoResults:
    """COCO results, packed into arrays during parsing: a million dicts would take a gigabyte."""

    def __init__(self, path: Path, images: Mapping[Id, Path]) -> None:
        self._name, self._images, self._count = str(path), images, 0
        self._rows: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self._classes: dict[tuple[str | None, Id], int] = {}
        self._sources: dict[Id, str] = {}
        self.ids_to_name: set[Id] = set()
        """The category ids of the results that have no label."""

    def take(self, item: dict[str, Any]) -> object:
        """Pack a parsed result and return `self` to stand for it. Return other objects as is."""
        if item.get("image_id") is None:
            return item
        where, self._count = f"{self._name}, result {self._count}", self._count + 1
        x1, y1, x2, y2 = box = corners(item, where)
        if x2 < x1 or y2 < y1:
            raise backwards(where)
        label, category = item.get("label"), as_id(item.get("category_id", UNNAMED))
        if not label and "category_id" in item:
            self.ids_to_name.add(category)
        key = str(label) if label else None, category
        kind = self._classes.setdefault(key, len(self._classes))
        source = str(item.get("file_name") or self._source(item["image_id"]))
        self._rows[source].extend((*box, number(member(item, "score", where), where), kind))
        return self

    def records(self, categories: Mapping[Id, str]) -> list[Record]:
        """Return one record per image."""
        labels = np.array([as_label(label or categories.get(k, k)) for label, k in self._classes])
        records = []
        for source, packed in self._rows.items():
            rows = np.reshape(packed, (-1, 6))
            found = Detections(rows[:, :4], rows[:, 4], labels[rows[:, 5].astype(int)])
            records.append(Record(source, 0, 0, found))
        return records

    def _source(self, written: Any) -> str:
        """Return the name of the image that has this id."""
        if (key := as_id(written)) not in self._sources:
            # An id that the labels lack must not be matched to a file named with that number.
            unknown = f"image id {key}" if self._images and isinstance(key, int) else written
            name = self._images.get(key, unknown)
            self._sources[key] = str(key if isinstance(name, float) else name)
        return self._sources[key]


def by_image(
    records: Sequence[Record], base: Path, path: Path, images: Sequence[Path]
) -> dict[Path, Record]:
    """Return the record of each image that has one. An animation gets that of its first frame."""
    for record in records:
        if record.frame is not None and not is_image(Path(record.source)):
            raise DetectError(f"{path} holds video frames ({record.source}), not images.")
    stills = [record for record in records if not record.frame]
    matches = Images(images).pair([Name(record.source, path, base) for record in stills])
    found: dict[Path, Record] = {}
    for record, match in zip(stills, matches, strict=True):
        if match.ambiguous:
            raise DetectError(f"{path} has {record.source}, and {match.reason}.")
        if match.image and found.setdefault(match.image, record) is not record:
            raise DetectError(
                f"{path} has two records for {match.image}: "
                f"{found[match.image].source} and {record.source}."
            )
    if uncertain := [match.reason for match in matches if match.image and match.reason]:
        log.warning("%s: %d in %s, such as %s.", OTHER_FOLDER, len(uncertain), path, uncertain[0])
    if stills and not found:
        hint = next((f" {match.reason}." for match in matches if match.reason), "")
        raise DetectError(
            f"No file name in {path} matches any of these images: it has '{stills[0].source}', "
            f"and they have '{images[0] if images else ''}', so their detections are missing."
            f"{hint}"
        )
    return found
