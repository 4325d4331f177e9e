"""Records, which are detect's own output format: one JSON line per image or frame."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.detections import ABSENT, SINGULAR, Detections, as_label
from detector.core.errors import DetectError
from detector.core.parsing import flag, four_numbers, lines_of, member, number, numbered, parse_json

UNKNOWN_SIDE = 100_000
"""A stand-in for an unknown width or height. It is larger than that of any real picture."""
_KEYS = {name: SINGULAR[name] for name in ABSENT if name != "class_ids"}
"""A detection's key for each optional column that is stored."""


def require_frame(found: object, time: object, last: float) -> None:
    """Check what a user's loop gives to a tracker or counter. `last` is the previous time."""
    if not (isinstance(found, Detections) and np.isfinite(found.boxes).all()):
        raise DetectError("update takes one frame's Detections, with finite boxes.")
    if not (isinstance(time, Real) and abs(float(time)) < 1e12):
        raise DetectError(f"time is a number of seconds, not {time!r}.")
    if float(time) <= last:
        raise DetectError(f"time must rise from frame to frame, and {time} is not after {last}.")


def clock_text(clock: float) -> str:
    """Format a `time.time()` value as local time in ISO 8601, with its offset."""
    return datetime.fromtimestamp(clock).astimezone().isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Record:
    """The detections of one image or frame."""

    source: str
    width: int
    height: int
    found: Detections
    frame: int | None = None
    time: float | None = None
    clock: float | None = None
    """The `time.time()` at which a live source's frame arrived."""
    gap: bool = False
    """True if the live source was down just before this frame."""

    def rows(self) -> Iterator[tuple[list[float], float, str, dict[str, Any]]]:
        """Yield each detection's box (rounded to 0.01 pixel), score, label and other values."""
        for box, more in zip(self.found.boxes.round(2).tolist(), self.found.rows(), strict=True):
            more.pop("class_id", None)
            yield box, more.pop("score"), more.pop("label"), more

    def to_json(self) -> str:
        rows = self.rows()
        found = [{"box": b, "score": s, "label": label, **more} for b, s, label, more in rows]
        where = {"source": self.source, "frame": self.frame, "time": self.time}
        where |= {} if self.clock is None else {"clock": clock_text(self.clock)}
        where |= {"gap": True} if self.gap else {}
        return json.dumps(where | {"width": self.width, "height": self.height, "detections": found})

    @staticmethod
    def from_json(line: bytes | str, path: Path, where: str) -> "Record":
        item = parse_json(line, path, where)
        source, listed = str(member(item, "source", where)), numbered(item, "detections", where)
        boxes = [four_numbers(one, "box", location) for location, one in listed]
        labels = [as_label(one.get("label")) for _, one in listed]
        more = {
            name: [_value(one.get(key), name, location) for location, one in listed]
            for name, key in _KEYS.items()
            if any(key in one for _, one in listed)
        }
        width, height = (int(number(item.get(key) or 0, where)) for key in ("width", "height"))
        frame = None if item.get("frame") is None else int(number(item["frame"], where))
        found = checked(boxes, listed, labels)
        time = None if item.get("time") is None else number(item["time"], where, most=1e12)
        found = found.with_columns(**more) if more else found
        live = _clock(item.get("clock"), where), flag(item.get("gap"), where)
        return Record(source, width, height, found, frame, time, *live)


def _clock(written: Any, where: str) -> float | None:
    try:
        return None if written is None else datetime.fromisoformat(written).timestamp()
    except (TypeError, ValueError, OverflowError) as error:
        raise DetectError(f'{where}: "clock" is not a time in ISO 8601.') from error


def _value(written: Any, column: str, where: str) -> Any:
    if written is None:
        return ABSENT[column]
    if isinstance(ABSENT[column], str):
        return as_label(written)
    return flag(written, where) if column == "bridged" else number(written, where)


def backwards(where: str) -> DetectError:
    """Return the error for a box whose corners are in the wrong order."""
    return DetectError(f"{where}: the box ends before it starts.")


def checked(boxes: list[Any], listed: list[tuple[str, Any]], labels: list[str]) -> Detections:
    """Check parsed boxes, read each one's score from `listed`, and return the detections."""
    for (x1, y1, x2, y2), (where, _) in zip(boxes, listed, strict=True):
        if x2 < x1 or y2 < y1:
            raise backwards(where)
    scores = [number(member(one, "score", where), where) for where, one in listed]
    return Detections(boxes, scores, labels)


def records_in(text: str, path: Path) -> list[Record]:
    return [Record.from_json(line, path, where) for where, line in lines_of(text, path)]
