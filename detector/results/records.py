"""Detection files: our JSON Lines, and COCO results."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector.core.detections import Detections
from detector.core.errors import DetectError
from detector.core.parsing import at, number, parse_json, read_bytes
from detector.datasets.coco import Id, as_id, corners, four_numbers, member, numbered
from detector.datasets.entry import UNNAMED, as_label


@dataclass(frozen=True)
class Record:
    """What was found in one image or frame."""

    source: str
    width: int
    height: int
    found: Detections
    frame: int | None = None
    time: float | None = None
    notes: tuple[Mapping[str, Any], ...] = ()
    """More keys for each detection, such as a track's id; or empty."""

    def rows(self) -> Iterator[tuple[list[float], float, str, Mapping[str, Any]]]:
        """Each detection's box, to a hundredth of a pixel, score, label and notes."""
        found, notes = self.found, self.notes or ({},) * len(self.found)
        columns = found.boxes.round(2).tolist(), found.scores.tolist(), found.labels.tolist()
        return zip(*columns, notes, strict=True)

    def to_json(self) -> str:
        found = [
            {"box": b, "score": s, "label": label, **more} for b, s, label, more in self.rows()
        ]
        where = {"source": self.source, "frame": self.frame, "time": self.time}
        return json.dumps(where | {"width": self.width, "height": self.height, "detections": found})

    @staticmethod
    def from_json(line: bytes | str, path: Path, count: int) -> "Record":
        where, item = at(path, count), parse_json(line, path, count)
        source, listed = str(member(item, "source", where)), numbered(item, "detections", where)
        boxes = [four_numbers(one, "box", place) for place, one in listed]
        labels = [as_label(one.get("label")) for _, one in listed]
        notes = [
            {k: one[k] for k in one if k not in ("box", "score", "label")} for _, one in listed
        ]
        width, height = (int(number(item.get(key) or 0, where)) for key in ("width", "height"))
        frame = None if item.get("frame") is None else int(number(item["frame"], where))
        found = _checked(boxes, listed, labels)
        return Record(source, width, height, found, frame, item.get("time"), tuple(notes))


def _checked(boxes: list[Any], listed: list[tuple[str, Any]], labels: list[str]) -> Detections:
    for (x1, y1, x2, y2), (where, _) in zip(boxes, listed, strict=True):
        if x2 < x1 or y2 < y1:
            raise DetectError(f"{where}: the box ends before it starts.")
    scores = [number(member(one, "score", where), where) for where, one in listed]
    return Detections(boxes, scores, labels)


def read_records(
    path: Path, images: Mapping[Id, Path] | None = None, categories: Mapping[Id, str] | None = None
) -> list[Record]:
    """JSON Lines or COCO results. `images` and `categories` say what the latter's ids mean."""
    content = read_bytes(path)
    if content[:4096].strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"["):
        return _coco_results(parse_json(content, path), path, images or {}, categories or {})
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise DetectError(f"{path} is not a detections file in UTF-8.") from error
    numbered_lines = enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1)
    return [Record.from_json(line, path, count) for count, line in numbered_lines if line.strip()]


def _coco_results(
    items: list[Any], path: Path, images: Mapping[Id, Path], categories: Mapping[Id, str]
) -> list[Record]:
    by_source = defaultdict(list)
    for index, item in enumerate(items):
        where = f"{path}, result {index}"
        key = as_id(member(item, "image_id", where))
        by_source[str(item.get("file_name") or images.get(key, key))].append((where, item))
    records = []
    for source, listed in by_source.items():
        boxes = [corners(item, where) for where, item in listed]
        labels = [_category(item, categories) for _, item in listed]
        records.append(Record(source, 0, 0, _checked(boxes, listed, labels)))
    return records


def _category(item: dict[str, Any], categories: Mapping[Id, str]) -> str:
    key = as_id(item.get("category_id", UNNAMED))
    return as_label(item.get("label") or categories.get(key, key))
