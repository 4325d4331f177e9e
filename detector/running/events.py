"""What a run yields."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from detector.core.arrays import Boxes, Pixels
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
    """It can be pickled, and called from any thread."""
    covered: Boxes | None = field(default=None, repr=False, compare=False)
    """With `blur`: the boxes that every picture of it must hide."""
    until: float | None = field(default=None, repr=False)
    """The time at which its clip will end, if that is known."""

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
    written: Path | None = None
    error: str | None = None


Event = Scan | Outage | Outcome
