"""A file of detections, in any form that has scores, paired with images."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from detector.core.errors import DetectError
from detector.core.labels import UNNAMED, as_label
from detector.core.parsing import Id, as_id, corners, member, parse_json, read_text
from detector.datasets.formats import format_of
from detector.datasets.label_file import LabelFile, NotLabelsError
from detector.media.folders import is_image
from detector.results.pairing import Images, Name
from detector.results.records import Record, checked, records_in

_RECORD = re.compile(r'\{[^\r\n]*"detections"\s*:|\Z')


def read_detections(
    path: Path,
    images: Mapping[Id, Path] | None = None,
    categories: Mapping[Id, str] | None = None,
    counted_from_zero: bool = False,
) -> tuple[list[Record], Path]:
    """Our records, COCO results, or labels with scores; and what their paths start from.

    `images` and `categories` say what the ids of COCO results mean. YOLO's classes are
    `counted_from_zero`, and its results count them from 0 or from 1.
    """
    if not path.is_file():
        raise DetectError(f"There is no file {path}.")
    text = read_text(path).lstrip()
    if text.startswith("["):
        items = parse_json(text, path)
        names = _category_names(items, path, categories or {}, counted_from_zero)
        return _coco_results(items, path, images or {}, names), Path()
    if path.suffix.lower() in (".json", ".csv", ".tsv") and not _RECORD.match(text):
        return _scored_labels(path), path.parent
    return records_in(text, path), Path()


def _scored_labels(path: Path) -> list[Record]:
    file, entries = LabelFile(path, named=True), None
    with suppress(NotLabelsError):
        entries = kind.read(file) if (kind := format_of(file)) else None
    if entries is None:
        raise DetectError(
            f"{path} is not our records, COCO results, or a COCO or CSV file with scores."
        )
    records = []
    for entry in entries:
        if entry.shares:
            raise DetectError(f"{path}: detections must be in pixels, not shares of the image.")
        listed = [(mark.where, {"score": mark.score}) for mark in entry.marks]
        found = checked([m.box for m in entry.marks], listed, [m.label for m in entry.marks])
        records.append(Record(entry.name, 0, 0, found))
    return records


def _category_names(
    items: list[Any], path: Path, categories: Mapping[Id, str], counted_from_zero: bool
) -> Mapping[Id, str]:
    bare = [item for item in items if isinstance(item, dict) and not item.get("label")]
    used = {as_id(item["category_id"]) for item in bare if "category_id" in item}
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


def _coco_results(
    items: list[Any], path: Path, images: Mapping[Id, Path], categories: Mapping[Id, str]
) -> list[Record]:
    by_source = defaultdict(list)
    for index, item in enumerate(items):
        where = f"{path}, result {index}"
        key = as_id(member(item, "image_id", where))
        # Without a name, an id that the labels lack is no file's number.
        name = images.get(
            key, f"image id {key}" if images and isinstance(key, int) else item["image_id"]
        )
        by_source[str(item.get("file_name") or (key if isinstance(name, float) else name))].append(
            (where, item)
        )
    records = []
    for source, listed in by_source.items():
        boxes = [corners(item, where) for where, item in listed]
        keys = [as_id(item.get("category_id", UNNAMED)) for _, item in listed]
        labels = [
            as_label(item.get("label") or categories.get(key, key))
            for key, (_, item) in zip(keys, listed, strict=True)
        ]
        records.append(Record(source, 0, 0, checked(boxes, listed, labels)))
    return records


def by_image(
    records: Sequence[Record], base: Path, path: Path, images: Sequence[Path]
) -> dict[Path, Record]:
    """The record of each image that has one. For an animation, that of its first frame."""
    for record in records:
        if record.frame is not None and not is_image(Path(record.source)):
            raise DetectError(f"{path} holds video frames ({record.source}), not images.")
    stills = [record for record in records if not record.frame]
    matches = Images(images).pair([Name(record.source, path, base) for record in stills])
    found: dict[Path, Record] = {}
    for record, match in zip(stills, matches, strict=True):
        if match.ambiguous:
            raise DetectError(f"{path} has {record.source}, and {match.doubt}.")
        if match.image and found.setdefault(match.image, record) is not record:
            raise DetectError(
                f"{path} has two records for {match.image}: "
                f"{found[match.image].source} and {record.source}."
            )
    if stills and not found:
        doubt = next((f" {match.doubt}." for match in matches if match.doubt), "")
        raise DetectError(
            f"No file name in {path} matches any of these images: it has '{stills[0].source}', "
            f"and they have '{images[0] if images else ''}', so their detections are missing."
            f"{doubt}"
        )
    return found
