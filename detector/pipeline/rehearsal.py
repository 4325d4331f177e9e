"""Scans once, and then counts the same tracks for any lines and zones, as `count --draw` needs."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.core.arrays import Pixels
from detector.core.errors import DetectError, UsageError
from detector.counting.counter import Counter
from detector.counting.tally import Row
from detector.media.folders import is_image
from detector.media.image_files import require_within_limit
from detector.media.scrubbing import Scrubber
from detector.media.sources import Source, Sources, Target, shown
from detector.pipeline import recorded
from detector.pipeline.count import Counting
from detector.pipeline.options import RunOptions
from detector.pipeline.run import count, run
from detector.pipeline.sources import Sampling
from detector.results.records import Record

MOST_TRAILS, MOST_POINTS = 300, 40  # that are drawn; all are counted


class Rehearsal:
    """The picture is that of the first source. A live source is not scanned."""

    def __init__(self, names: Sequence[str], options: RunOptions, scratch: Path) -> None:
        self._names, self._options, self._stop = names, options, threading.Event()
        self._files = [name for name in names if recorded.is_records_file(name)]
        if 0 < len(self._files) < len(names):
            raise UsageError("--draw takes either videos or files of records, and not both.")
        sources = Sources(names, [options.out], but=self._files)
        self.live = sources.may_be_live
        self.title = ", ".join([*map(shown, sources.targets), *self._files])
        self._json = (
            options.json if options.json not in (None, "-") else str(scratch / "scan.jsonl")
        )
        self._thread = threading.Thread(target=self._scan, daemon=True)
        self.tracks: list[list[Record]] | None = None
        """Each source's records, once all are scanned."""
        self.scanned, self.error = 0, ""
        """The frames so far, and why the scan has failed."""
        target: Target | None
        if self._files:
            self._load(self._files, options.join)
            target = recorded.video_of(self._first(), Path(self._files[0]))
        else:
            target = next(iter(sources)).target
        self._scrubber = None if target is None else Scrubber(target, is_image(Path(str(target))))
        self._still = self._scrubber.at(0).pixels if self._scrubber else self._blank()
        self.size = self._still.shape[1::-1]
        self.seconds = self._scrubber and not self.live and self._scrubber.seconds
        if self.live and self._scrubber:  # so that the count can open the camera
            self._scrubber.close()

    def start(self) -> None:
        if not (self.live or self._files):
            self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()
        if self._scrubber and not self.live:
            self._scrubber.close()

    def pixels(self, time: float) -> Pixels:
        return self._scrubber.at(time).pixels if self._scrubber and self.seconds else self._still

    def totals(self, counter: Counter) -> list[Row]:
        """Return the rows that `count` would end with, for each source in turn."""
        rows = list[Row]()
        for outline in (each for each in counter.outlines if not each.source):
            outline.within(*self.size)
        for records in self.tracks or ():
            ours = counter.for_source(records[0], (), None, lambda _: False, None)
            for record in records:
                ours.push(record)
            ours.finish()
            for _ in ours.take_rows(finished=True):
                pass
            rows += ours.totals()
        return rows

    def trails(self) -> list[list[list[float]]]:
        """Return the paths of the first source's objects, by their feet."""
        paths = defaultdict[int | None, list[list[float]]](list)
        for record in self.tracks[0] if self.tracks else ():
            for each in record.found:
                paths[each.id].append([round((each.box[0] + each.box[2]) / 2), round(each.box[3])])
        some = list(paths.values())[:: len(paths) // MOST_TRAILS + 1]
        return [[*path[:: len(path) // MOST_POINTS + 1], path[-1]] for path in some]

    def count(self, counting: Counting) -> None:
        """Count for good, from the records if they give all that was asked for."""
        options = self._options
        if self._thread.is_alive():
            self._thread.join()
        by_source = any(outline.source for outline in counting.counter.outlines)
        scanned = self.tracks and not (self._files or self.error or options.json == "-")
        if scanned and self._json and not (options.draws or by_source or counting.started):
            count([self._json], RunOptions(threads=options.threads, track=True), counting)
        else:
            count(self._names, options, counting)

    def _scan(self) -> None:
        outputs = {"out": None, "show": False, "blur": False, "track": True, "json": self._json}
        try:
            with closing(run(self._names, replace(self._options, **outputs))) as events:  # type: ignore[arg-type]
                for event in events:
                    self.scanned += isinstance(event, Record)
                    self.error = getattr(event, "error", None) or self.error
                    if self._stop.is_set():
                        return
            self._load([str(self._json)], join=False)
        except (DetectError, OSError) as error:
            self.error = str(error)

    def _load(self, files: Sequence[str], join: bool) -> None:
        options = self._options
        holders = [Source(Path(file), Path(Path(file).name)) for file in files]
        labels = options.label if self._files else ()
        reading = recorded.Reading(Sampling(1, options.start, options.end), False, labels)
        tracks = []
        for source in recorded.sources_in(holders, reading, join):
            if source.summary.error:
                raise DetectError(source.summary.error)
            records = [getattr(result, "record", None) for result in source.read(False)]
            tracks.append(list(filter(None, records)))
        self.tracks = list(filter(None, tracks))

    def _first(self) -> Record:
        if not self.tracks:
            raise DetectError("There are no records between --start and --end.")
        return self.tracks[0][0]

    def _blank(self) -> Pixels:
        require_within_limit((first := self._first()).width, first.height, first.source)
        return np.full((first.height, first.width, 3), 128, np.uint8)
