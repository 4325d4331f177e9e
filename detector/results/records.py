"""Our records: one JSON line for each image or frame."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector.core.detections import ABSENT, Detections
from detector.core.errors import DetectError
from detector.core.labels import as_label
from detector.core.parsing import (
    flag,
    four_numbers,
    lines_of,
    member,
    number,
    numbered,
    parse_json,
)

_KEYS = {
    "detected_as": "detected_as",
    "class_scores": "class_score",
    "ids": "id",
    "bridged": "bridged",
}
"""A detection's key for each optional column."""


@dataclass(frozen=True)
class Record:
    """What was found in one image or frame."""

    source: str
    width: int
    height: int
    found: Detections
    frame: int | None = None
    time: float | None = None

    def rows(self) -> Iterator[tuple[list[float], float, str, dict[str, Any]]]:
        """Each detection's box, to a hundredth of a pixel, score, label, and other values."""
        found, more = self.found, [dict[str, Any]() for _ in range(len(self.found))]
        for name, key in _KEYS.items():
            if (column := getattr(found, name)) is not None:
                for values, value in zip(more, column.tolist(), strict=True):
                    if value == value and value != ABSENT[name]:
                        values[key] = value
        columns = found.boxes.round(2).tolist(), found.scores.tolist(), found.labels.tolist()
        return zip(*columns, more, strict=True)

    def to_json(self) -> str:
        found = [
            {"box": b, "score": s, "label": label, **more} for b, s, label, more in self.rows()
        ]
        where = {"source": self.source, "frame": self.frame, "time": self.time}
        return json.dumps(where | {"width": self.width, "height": self.height, "detections": found})

    @staticmethod
    def from_json(line: bytes | str, path: Path, where: str) -> "Record":
        item = parse_json(line, path, where)
        source, listed = str(member(item, "source", where)), numbered(item, "detections", where)
        boxes = [four_numbers(one, "box", place) for place, one in listed]
        labels = [as_label(one.get("label")) for _, one in listed]
        more = {
            name: [_value(one.get(key), name, place) for place, one in listed]
            for name, key in _KEYS.items()
            if any(key in one for _, one in listed)
        }
        width, height = (int(number(item.get(key) or 0, where)) for key in ("width", "height"))
        frame = None if item.get("frame") is None else int(number(item["frame"], where))
        found = checked(boxes, listed, labels)
        time = None if item.get("time") is None else number(item["time"], where, most=1e12)
        return Record(
            source, width, height, found.with_columns(**more) if more else found, frame, time
        )


def _value(written: Any, column: str, where: str) -> Any:
    if written is None:
        return ABSENT[column]
    if column == "detected_as":
        return as_label(written)
    return flag(written, where) if column == "bridged" else number(written, where)


def checked(boxes: list[Any], listed: list[tuple[str, Any]], labels: list[str]) -> Detections:
    for (x1, y1, x2, y2), (where, _) in zip(boxes, listed, strict=True):
        if x2 < x1 or y2 < y1:
            raise DetectError(f"{where}: the box ends before it starts.")
    scores = [number(member(one, "score", where), where) for where, one in listed]
    return Detections(boxes, scores, labels)


def records_in(text: str, path: Path) -> list[Record]:
    return [Record.from_json(line, path, where) for where, line in lines_of(text, path)]
