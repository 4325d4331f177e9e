"""A whole count: every source or records file, to the table, the totals and the pictures."""

import math
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from numbers import Real
from pathlib import Path

import numpy as np

from detector.core.arrays import Pixels
from detector.core.errors import ItemError, UsageError
from detector.core.progress import log
from detector.counting import pictures
from detector.counting.counter import Counts
from detector.counting.places import Place
from detector.counting.table import Table
from detector.counting.tally import Row
from detector.media.image_files import require_within_limit
from detector.media.images import encode_image
from detector.media.sources import Source, parse_source
from detector.results.picture_folder import Original, PictureFolder
from detector.running.events import Event, Outcome, Scan
from detector.running.options import RunOptions
from detector.running.replaying import REPLAY_OPTIONS, has_several_sources, is_records_file, replay
from detector.running.run import run
from detector.viz.covers import with_covers

LEAST_INTERVAL = 0.1  # seconds
ROWS_AT_ONCE = 1000
RETRY_SECONDS = math.inf  # the table shows a gap, however long


@dataclass
class Totals:
    """What came of one source."""

    source: str
    rows: list[Row] = field(default_factory=list)
    seconds: float | None = None
    """None for a still."""
    down: float = 0.0
    """Of those seconds, while a live source was."""
    written: list[Path] = field(default_factory=list)
    error: str | None = None


def count(
    words: Sequence[str],
    options: RunOptions,
    places: Sequence[Place],
    interval: float | None,
    csv: str | None,
    on_rows: Callable[[list[Row], bool], object],
    on_totals: Callable[[Totals], object],
) -> None:
    """`on_rows` gets rows of the table as they are final, and whether their source is live. However
    this ends, what was counted is handed on."""
    if interval is not None and not (isinstance(interval, Real) and interval >= LEAST_INTERVAL):
        raise UsageError(f"The interval is at least {LEAST_INTERVAL} seconds, not {interval!r}.")
    if csv and options.json and os.path.realpath(csv) == os.path.realpath(options.json):
        raise UsageError("--csv and --json cannot go to the same place.")
    targets = [parse_source(word) for word in words]
    may_be_live = not all(isinstance(target, Path) for target in targets)
    folder = PictureFolder(options.out, options.blur) if options.out else None
    table, finished = Table(csv, may_be_live), False
    job = _Job(places, interval, options, folder, table, on_rows, on_totals)
    job.alone = len(words) == 1 and not (os.path.isdir(words[0]) or has_several_sources(words[0]))
    try:
        with closing(_events(words, replace(options, track=True), job)) as events:
            for event in events:
                job.take(event)
        finished = not job.failed
    finally:
        try:
            job.finish(None)
        finally:
            table.close(finished)


def _events(words: Sequence[str], options: RunOptions, job: "_Job") -> Generator[Event]:
    files = [word for word in words if is_records_file(word)]
    others = [word for word in words if word not in files]
    if files and not others:
        if options.json:
            raise UsageError("--json is for a scan. A records file holds the records already.")
        kept = {name: getattr(options, name) for name in REPLAY_OPTIONS}
        if options != RunOptions(**kept, track=True):
            log.warning("Records are counted as they are: the options for scanning do not apply.")
    if files:
        yield from replay(files, options, job.overlay)
    if others:
        job.live = True
        yield from run(others, options, job.overlay)


@dataclass
class _Open:
    """The source that is being counted."""

    counts: Counts
    source: Source
    totals: Totals
    photo: Pixels | None = None


@dataclass
class _Job:
    places: Sequence[Place]
    interval: float | None
    options: RunOptions
    folder: PictureFolder | None
    table: Table
    on_rows: Callable[[list[Row], bool], object]
    on_totals: Callable[[Totals], object]
    alone: bool = False
    """There is one source, so a line or zone that does not fit it is wrong usage."""
    live: bool = False
    """Whether records with clock times are coming in now, and not from a file."""
    failed: bool = False
    _open: _Open | None = None
    _unfit: str | None = None
    """Why the present source is not counted."""

    def overlay(self, canvas: Pixels) -> None:
        if self._open:
            pictures.draw_counts(canvas, self._open.counts)

    def take(self, event: Event) -> None:
        if isinstance(event, Outcome):
            self.finish(event)
        elif isinstance(event, Scan):
            self._push(event)
        elif self._open:
            self._open.counts.wait(event.clock)
        if self._open and self.live and self._open.counts.clock:
            self._hand_on(self._open.counts, finished=False)

    def finish(self, outcome: Outcome | None) -> None:
        opened, unfit, self._open, self._unfit = self._open, self._unfit, None, None
        if opened is None:
            if outcome:
                self.failed = True
                self.on_totals(
                    Totals(outcome.source, error=unfit or outcome.error or _empty(outcome))
                )
            return
        counts, totals = opened.counts, opened.totals
        counts.finish()
        self._hand_on(counts, finished=True)
        totals.rows, total = counts.totals(), counts.tally.total
        if counts.timed:
            totals.seconds = total.end - total.start
            totals.down = totals.seconds - total.watched
        if outcome:
            totals.error, self.failed = outcome.error, self.failed or bool(outcome.error)
            totals.written += filter(None, [outcome.written])
        if opened.photo is not None and counts.timed:
            heat = pictures.with_map(opened.photo, counts)
            self._save(opened, "map.jpg", encode_image(heat, ".jpg"))
            self._save(opened, "counts.png", pictures.plotted(counts))
        self.on_totals(totals)

    def _push(self, scan: Scan) -> None:
        if self._unfit:
            return
        try:
            self._open = self._open or self._begin(scan)
            self._open.counts.push(scan)
        except UsageError as error:
            self._open, self._unfit = None, f"{scan.source}: {error}"
            if self.alone or (self.live and scan.clock):
                raise UsageError(self._unfit) from error

    def _begin(self, first: Scan) -> _Open:
        counts = Counts(first, first.labels, self.places, self.interval, first.until)
        opened = _Open(counts, first.origin, Totals(first.source))
        if self.folder:
            opened.photo = _photo(first, self.options)
            grid = pictures.with_grid(opened.photo, counts)
            self._save(opened, "grid.jpg", encode_image(grid, ".jpg"))
        return opened

    def _hand_on(self, counts: Counts, finished: bool) -> None:
        rows, live = counts.take_rows(finished), self.live and counts.clock
        while batch := list(islice(rows, ROWS_AT_ONCE)):
            self.table.add(batch, live)
            self.on_rows(batch, live)

    def _save(self, opened: _Open, ending: str, content: bytes) -> None:
        assert self.folder is not None
        name = opened.source.name.with_name(f"{opened.source.name.stem}-{ending}")
        original = Original(opened.source.target, ending)
        opened.totals.written.append(self.folder.save(name, content, original))


def _empty(outcome: Outcome) -> str:
    return f"{outcome.source} has no frames between --start and --end."


def _photo(scan: Scan, options: RunOptions) -> Pixels:
    """The picture to draw on. It is plain grey if it is not at hand, or could not be hidden."""
    require_within_limit(scan.width, scan.height, scan.source)
    with suppress(ItemError):
        if (image := scan.image).shape[:2] == (scan.height, scan.width):
            if scan.covered is not None:
                return with_covers(image, scan.covered, options.blur_style)
            if not options.blur:
                return image
    return np.full((scan.height, scan.width, 3), 128, np.uint8)
