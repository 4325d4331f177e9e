"""The step and the sink that `detect count` adds to the pipeline."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.core.errors import UsageError
from detector.counting import pictures
from detector.counting.counter import Counter
from detector.counting.table import Table
from detector.counting.tally import Row
from detector.media.frames import Outage
from detector.media.image_files import require_within_limit
from detector.pipeline.frames import Canvas, FrameResult, Results
from detector.pipeline.pictures import PictureSink
from detector.pipeline.recorded import has_several_sources
from detector.pipeline.sinks import Sink
from detector.pipeline.sources import FrameSource

ROWS_AT_ONCE = 1000
RETRY_SECONDS = math.inf  # the table shows a gap, however long


@dataclass
class Totals:
    """What came of counting one source."""

    source: str
    error: str | None = None
    rows: list[Row] = field(default_factory=list)
    seconds: float | None = None
    """None for a photo."""
    down: float = 0.0
    """The part of those seconds for which a live source was down."""
    written: list[Path] = field(default_factory=list)


class Counting(NamedTuple):
    """What to count, and where the counts go."""

    counter: Counter
    """It has the lines, the zones and the interval. Each source gets a new one like it."""
    csv: str | None
    on_rows: Callable[[list[Row], bool], object]
    """It gets rows of the table as they become final, and whether their source is live."""
    on_totals: Callable[[Totals], object]

    def step(self, names: Sequence[str]) -> "CountStep":
        several = len(names) > 1 or os.path.isdir(names[0]) or has_several_sources(names[0])
        return CountStep(self.counter, alone=not several)

    def sink(self, may_be_live: bool, pictures: PictureSink, stack: ExitStack) -> "CountSink":
        return CountSink(self, may_be_live, pictures, stack)


@dataclass(frozen=True)
class CountStep:
    """It passes each record to its source's counter."""

    counter: Counter
    alone: bool
    """There is only one source, so a line or zone that does not fit it is wrong usage."""

    def __call__(self, results: Results, source: FrameSource, labels: Sequence[str]) -> Results:
        for result in results:
            try:
                if result.record and not (source.counter or source.uncounted):
                    seconds = source.clip and source.clip.seconds
                    until = min(seconds, source.sampling.end) if seconds else None
                    source.counter = self.counter.for_source(result.record, labels, until)
                    source.background = result.canvas
                if result.record and source.counter:
                    source.counter.push(result.record)
            except UsageError as error:
                source.counter, source.uncounted = None, f"{source.summary.source}: {error}"
                if self.alone or source.live:
                    raise UsageError(source.uncounted) from error
            yield result


class CountSink(Sink):
    """It writes the table, and draws the grid, the map and the plot. `stack` closes it."""

    def __init__(
        self, counting: Counting, may_be_live: bool, picture_sink: PictureSink, stack: ExitStack
    ) -> None:
        self._counting, self._pictures = counting, picture_sink
        self._table, self._failed = Table(counting.csv, may_be_live), False
        self._backgrounds: dict[FrameSource, Canvas] = {}
        stack.callback(lambda: self._table.close(self.finished and not self._failed))

    def add(self, source: FrameSource, result: FrameResult) -> None:
        if source.counter and self._pictures.folder and source not in self._backgrounds:
            self._backgrounds[source] = canvas = source.background or _grey(source.counter)
            grid = pictures.with_grid(canvas.pixels, source.counter)
            self._pictures.save(source, "grid.jpg", canvas._replace(pixels=grid))
        if source.counter and source.live:
            self._hand_on(source, source.counter, finished=False)

    def wait(self, source: FrameSource, outage: Outage) -> None:
        if source.counter:
            source.counter.wait(outage.clock)
            self._hand_on(source, source.counter, finished=False)

    def end(self, source: FrameSource) -> None:
        """However the source ended, what was counted is handed on."""
        canvas, summary = self._backgrounds.pop(source, None), source.summary
        totals = Totals(summary.source, source.uncounted or summary.error, written=summary.written)
        if counter := source.counter:
            counter.finish()
            self._hand_on(source, counter, finished=True)
            totals.rows, total = counter.totals(), counter.tally.total
            if counter.timed:
                totals.seconds = total.end - total.start
                totals.down = totals.seconds - total.watched
            if canvas and counter.timed:
                heat = pictures.with_map(canvas.pixels, counter)
                self._pictures.save(source, "map.jpg", canvas._replace(pixels=heat))
                self._pictures.save(source, "counts.png", pictures.plotted(counter))
        elif source.ended or summary.error:
            totals.error = (
                totals.error or f"{summary.source} has no frames between --start and --end."
            )
        else:
            return
        self._failed |= bool(totals.error)
        self._counting.on_totals(totals)

    def _hand_on(self, source: FrameSource, counter: Counter, finished: bool) -> None:
        rows = counter.take_rows(finished)
        while batch := list(islice(rows, ROWS_AT_ONCE)):
            self._table.add(batch, source.live)
            self._counting.on_rows(batch, source.live)
            if source.live:
                counter.warn()
        if finished:
            counter.warn()


def _grey(counter: Counter) -> Canvas:
    """Return a blank to draw on, for records whose video is not at hand. It shows nobody."""
    require_within_limit(*counter.size, counter.source)
    return Canvas(np.full((*counter.size[::-1], 3), 128, np.uint8), hidden=True)
