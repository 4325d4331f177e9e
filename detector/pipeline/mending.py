"""The hidden copies of one run, for `--review` to show, correct and write again."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detector.core.arrays import Pixels
from detector.core.detections import Detections
from detector.core.errors import DetectError, listing
from detector.core.merging import merged
from detector.pipeline.edits import Edit, Edits, EditsFile, edits_path, read_edits
from detector.pipeline.frames import Summary
from detector.pipeline.keeping import keeping
from detector.pipeline.options import RunOptions
from detector.pipeline.review import Patches
from detector.pipeline.run import run
from detector.results.records import Record
from detector.viz.covers import with_covers


@dataclass(frozen=True, eq=False)
class Copy:
    """One photo or clip, and what the models would hide in each of its frames."""

    source: Path
    name: str
    rank: float
    frames: list[Patches]
    is_clip: bool

    @staticmethod
    def of(summary: Summary) -> "Copy | None":
        origin, review = summary.origin, summary.review
        if not (origin and review and review.patches):
            return None
        rank, is_clip = max(review.tiles()).rank, summary.frames is not None
        return Copy(Path(str(origin.target)), origin.name.as_posix(), rank, review.patches, is_clip)


class Mending:
    """Edits go to the file beside the hidden folder, which is read afresh each time."""

    def __init__(self, names: Sequence[str], options: RunOptions, copies: list[Copy]) -> None:
        assert options.out is not None
        self._names, self._options, self._lock = names, options, threading.Lock()
        self.path = edits_path(options.out)
        self.copies = sorted(copies, key=lambda copy: -copy.rank)
        """The most doubtful come first."""
        self.stale: set[Path] = set()
        """The sources whose copies lack some edits."""
        others = [path for path in options.edit_files if path.resolve() != self.path.resolve()]
        self._given = read_edits(others, [copy.source for copy in self.copies])
        self._people: dict[Copy, dict[float, Detections]] = {}
        self._latest: dict[Copy, Edits] = {}

    def edits(self, copy: Copy) -> tuple[Edit, ...]:
        with self._lock:
            return self._noted(copy, EditsFile(self.path).of(copy.source))

    def save(self, copy: Copy, base: Sequence[Edit], mine: Sequence[Edit]) -> tuple[Edit, ...]:
        """Write the changes that made `mine` of `base`, and return what is now on disk."""
        with self._lock:
            file = EditsFile(self.path)
            file.save(copy.source, edits := merged(base, mine, file.of(copy.source)))
            self.stale.add(copy.source)
            return self._noted(copy, edits)

    def keeping(self, copy: Copy, frame: int, row: int) -> Edit:
        """Return the edit that takes away a patch. In a clip, people are first tracked for that."""
        if copy.frames[frame].trails is not None and copy not in self._people:
            options = RunOptions(start=self._options.start, end=self._options.end, track=True)
            events = run([str(copy.source.absolute())], options)
            self._people[copy] = {e.time or 0: e.found for e in events if isinstance(e, Record)}
        return keeping(copy.frames, frame, row, self._people.get(copy, {}))

    def in_force(self, copy: Copy) -> Edits:
        """Return the page's edits, with those of `--boxes`."""
        if copy not in self._latest:
            self.edits(copy)
        return self._latest[copy]

    def hidden(self, copy: Copy, frame: int, pixels: Pixels) -> Pixels:
        """Cover a frame's pixels, which may be at another size, as its copy will be."""
        patches, edits = copy.frames[frame], self.in_force(copy)
        boxes = patches.boxes[~edits.is_kept(patches.boxes, patches.time)]
        boxes = np.vstack([boxes, edits.hidden_at(patches.time)])
        return with_covers(
            pixels, boxes * pixels.shape[1] / patches.size[0], self._options.blur_style
        )

    def write(self) -> int:
        """Write the stale copies again. Return how many there were."""
        with self._lock:
            only, self.stale = frozenset(self.stale), set()
        options = replace(self._options, json=None, export=(), crops=None, review=False, only=only)
        try:
            events = run(self._names, options) if only else ()
            if errors := [e.error for e in events if isinstance(e, Summary) and e.error]:
                raise DetectError(listing(errors))
        except BaseException:
            self.stale |= only
            raise
        return len(only)

    def _noted(self, copy: Copy, edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
        given = self._given[copy.source].each if copy.source in self._given else ()
        self._latest[copy] = Edits([*edits, *given])
        return edits
