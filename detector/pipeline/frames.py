"""What flows through the pipeline, and what comes out of it."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from detector.core.arrays import Pixels
from detector.core.detections import Detections
from detector.media.frames import Frame
from detector.results.records import Record

if TYPE_CHECKING:
    from detector.media.sources import Source
    from detector.pipeline.hide import Cover
    from detector.pipeline.review import SourceReview
    from detector.tracking.matching import Observed

T = TypeVar("T")

NOTHING = Detections()


class Canvas(NamedTuple):
    """A picture on its way out."""

    pixels: Pixels
    hidden: bool = False
    """Only the step `hide` sets this. With `--blur`, the sink takes no other picture."""
    file: tuple[Path, bytes] | None = None
    """A photo's copy, with its name, once that has been encoded."""


@dataclass(slots=True)
class FrameResult:
    """One frame or photo. Its source fills in the first fields, and each step adds another."""

    index: int
    record: Record | None
    """None for a frame that is only copied, such as one that `--every` skips."""
    frame: Frame | None
    """None while the pixels are not needed, or if they are not at hand."""
    repeated: bool = False
    """An interrupted run has written its record already."""
    observed: "Observed | None" = None
    cover: "Cover | None" = None
    unwanted: Sequence[str] = ()
    """If `--label` has left nothing, the labels of what it left out."""
    crops: list[bytes] = field(default_factory=list)
    canvas: Canvas | None = None
    shown: Detections = NOTHING
    """What to draw on the canvas: this frame's detections, or else those of the last scan."""


Results = Iterator[FrameResult]


@dataclass(frozen=True, kw_only=True)
class RecordWithImage(Record):
    """What `detector.run` yields for each photo or frame."""

    labels: tuple[str, ...] = field(repr=False)
    """All that the run can find, in the order of `class_ids`."""
    read: Callable[[], Pixels] = field(repr=False, compare=False)
    """It can be pickled, and called from any thread."""

    @property
    def image(self) -> Pixels:
        """The RGB pixels. A file is read again when they are needed, so kept records stay small."""
        return self.read()


@dataclass
class Summary:
    """What came of one source."""

    source: str
    frames: int | None = None
    """None for a photo."""
    counts: Counter[str] = field(default_factory=Counter)
    peaks: Counter[str] = field(default_factory=Counter)
    """These two count each label's detections: in all, and the most in one frame."""
    last: Record | None = None
    tracks: int = 0
    written: list[Path] = field(default_factory=list)
    error: str | None = None
    origin: "Source | None" = None
    review: "SourceReview | None" = None


def delayed(
    results: Results,
    takes: Callable[[FrameResult], object],
    push: Callable[[FrameResult], Iterable[T]],
    flush: Callable[[], Iterable[T]],
) -> Iterator[tuple[FrameResult, T | None]]:
    """Pair each frame with its answer from a filter that has a delay, such as the tracker.

    A frame that the filter does not take keeps its turn, and is paired with None.
    """
    held: deque[FrameResult] = deque()

    def ready(given: Iterable[T]) -> Iterator[tuple[FrameResult, T | None]]:
        answers = deque(given)
        while held and (answers or not takes(held[0])):
            result = held.popleft()
            yield result, answers.popleft() if takes(result) else None

    for result in results:
        held.append(result)
        yield from ready(push(result) if takes(result) else ())
    yield from ready(flush())
