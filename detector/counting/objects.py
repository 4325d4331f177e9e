"""What a count knows of one tracked object."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from detector.counting.passages import Crossing, Visit
from detector.counting.places import Line, Zone
from detector.counting.tally import Key


@dataclass(slots=True)
class Votes:
    """How often an object was called each thing."""

    counts: Counter[str] = field(default_factory=Counter)
    label: str = ""
    """The one that it had most often."""

    def add(self, label: str) -> None:
        self.counts[label] += 1
        if self.counts[label] > self.counts[self.label]:
            self.label = label


@dataclass(slots=True, eq=False)
class Visitor:
    """One object at one line or zone."""

    place: str
    votes: Votes
    counted_as: str | None = None

    def settled_key(self) -> Key:
        """Its class is fixed when it is first tallied, so what came in as a car goes out as one.
        For a file, that is after all its votes are in."""
        if self.counted_as is None:
            self.counted_as = self.votes.label
        return self.place, self.counted_as


class TrackedObject:
    def __init__(self, shapes: Sequence[Line | Zone], there_before: bool) -> None:
        self.votes = Votes()
        self.visitors = [Visitor(shape.name, self.votes) for shape in shapes]
        self.progress = [
            Crossing(s) if isinstance(s, Line) else Visit(s, there_before) for s in shapes
        ]
        self.passages = Counter[tuple[str, bool]]()
        """So far, by the place's name and whether they were inward."""
        self.touched: dict[str, float] = {}
        """The places that its box has reached, each with its height there."""
        self.seen, self.at_edge = 0.0, False
        self.cut_off = False
        """It was last seen as the source went down."""
