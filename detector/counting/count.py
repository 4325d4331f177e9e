"""A whole count: every source or records file, to the table, the totals and the pictures."""

import math
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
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
from detector.media.stamps import Stamp
from detector.running.events import Event, Outcome, Scan
from detector.running.options import RunOptions
from detector.running.replaying import is_records_file, replay
from detector.running.run import run

LEAST_INTERVAL = 0.1  # seconds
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
    table = Table(csv, may_be_live=not all(isinstance(parse_source(w), Path) for w in words))
    job, finished = _Job(places, interval, options.out, table, on_rows, on_totals), False
    try:
        with closing(_events(words, replace(options, track=True), job)) as events:
            for event in events:
                job.take(event)
        finished = not job.unreached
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
        kept = {name: getattr(options, name) for name in ("out", "show", "start", "end", "retry")}
        if options != RunOptions(**kept, track=True, threads=options.threads):
            log.warning("Records are counted as they are: the options for scanning do not apply.")
    if files:
        yield from replay(files, options, job.overlay)
    if others:
        job.live = True
        yield from run(others, options, job.overlay)


@dataclass
class _Job:
    places: Sequence[Place]
    interval: float | None
    out: Path | None
    table: Table
    on_rows: Callable[[list[Row], bool], object]
    on_totals: Callable[[Totals], object]
    live: bool = False
    """Whether records with clock times are coming in now, and not from a file."""
    unreached: bool = False
    _open: tuple[Counts, Source, Totals, Pixels | None] | None = None

    def overlay(self, canvas: Pixels) -> None:
        if self._open:
            pictures.draw_counts(canvas, self._open[0])

    def take(self, event: Event) -> None:
        if isinstance(event, Outcome):
            self.finish(event)
            return
        if isinstance(event, Scan):
            self._open = self._open or self._begin(event)
            self._open[0].push(event)
        elif self._open:
            self._open[0].wait(event.clock)
        if self._open and self.live and self._open[0].clock:
            self._hand_on(self._open[0], finished=False)

    def finish(self, outcome: Outcome | None) -> None:
        if self._open is None:
            if outcome:
                self.unreached |= outcome.frames is not None or not os.path.isfile(outcome.source)
                self.on_totals(Totals(outcome.source, error=outcome.error or _empty(outcome)))
            return
        (counts, source, totals, photo), self._open = self._open, None
        counts.finish()
        self._hand_on(counts, finished=True)
        totals.rows, total = counts.totals(), counts.tally.total
        if counts.timed:
            totals.seconds = total.end - total.start
            totals.down = totals.seconds - total.watched
        if outcome:
            totals.error = outcome.error
            totals.written += filter(None, [outcome.written])
        if photo is not None and counts.timed:
            self._save(
                source, "map.jpg", encode_image(pictures.with_map(photo, counts), ".jpg"), totals
            )
            self._save(source, "counts.png", pictures.plotted(counts), totals)
        self.on_totals(totals)

    def _begin(self, first: Scan) -> tuple[Counts, Source, Totals, Pixels | None]:
        counts = Counts(first, first.labels, self.places, self.interval)
        totals, photo = Totals(first.source), None
        if self.out:
            photo = _photo(first)
            grid = encode_image(pictures.with_grid(photo, counts), ".jpg")
            self._save(first.origin, "grid.jpg", grid, totals)
        return counts, first.origin, totals, photo

    def _hand_on(self, counts: Counts, finished: bool) -> None:
        if rows := counts.take_rows(finished):
            self.table.add(rows, live := self.live and counts.clock)
            self.on_rows(rows, live)

    def _save(self, source: Source, ending: str, content: bytes, totals: Totals) -> None:
        assert self.out is not None
        path = self.out / source.name.with_name(f"{source.name.stem}-{ending}")
        totals.written.append(Stamp.between(source.target, path.parent).save(path, content))


def _empty(outcome: Outcome) -> str:
    return f"{outcome.source} has no frames between --start and --end."


def _photo(scan: Scan) -> Pixels:
    require_within_limit(scan.width, scan.height, scan.source)
    with suppress(ItemError):
        if (image := scan.image).shape[:2] == (scan.height, scan.width):
            return image
    return np.full((scan.height, scan.width, 3), 128, np.uint8)
