"""What a run yields."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from detector.core.arrays import Pixels
from detector.media.frames import Outage
from detector.media.sources import Source
from detector.results.records import Record


@dataclass(frozen=True, kw_only=True)
class Scan(Record):
    """A record, with the way back to its picture."""

    labels: tuple[str, ...] = field(repr=False)
    """All that the run can find, in the order of `class_ids`."""
    origin: Source = field(repr=False)
    read: Callable[[], Pixels] = field(repr=False, compare=False)

    @staticmethod
    def of(
        record: Record, origin: Source, labels: tuple[str, ...], read: Callable[[], Pixels]
    ) -> "Scan":
        return Scan(**vars(record), labels=labels, origin=origin, read=read)

    @property
    def image(self) -> Pixels:
        """RGB. A file's is read again when it is needed, so that kept records stay small."""
        return self.read()


@dataclass
class Outcome:
    """What came of one source."""

    source: str
    frames: int | None = None
    """None for a still."""
    counts: Counter[str] = field(default_factory=Counter)
    peaks: Counter[str] = field(default_factory=Counter)
    """Detections of each label: in all, and the most in one frame."""
    last: Record | None = None
    tracks: int = 0
    hid: bool = False
    written: Path | None = None
    error: str | None = None


Event = Scan | Outage | Outcome
