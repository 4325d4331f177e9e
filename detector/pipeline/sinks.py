"""The interface of the pipeline's sinks, and the sink for records and exports, with `--resume`."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detector.core.errors import DetectError, ItemError
from detector.core.progress import log
from detector.media.frames import Outage
from detector.media.images import read_image
from detector.media.sources import Sources
from detector.pipeline.detect import Search
from detector.pipeline.frames import FrameResult
from detector.pipeline.sources import FrameSource
from detector.results.journal import Journal
from detector.results.records import Record

if TYPE_CHECKING:
    from detector.results.export import Export

_SAME_SCORE = 1e-3  # other CPUs round differently
_SAME_EDGE = 0.5  # pixels


class Sink:
    """A sink takes the finished frames of each source in turn, in the main thread.

    To open one refuses any output that must not be written.
    """

    finished = False
    """Every source went well. Until this is set, the sink replaces no earlier result."""

    def add(self, source: FrameSource, result: FrameResult) -> None:
        """Take the source's next frame."""

    def wait(self, source: FrameSource, outage: Outage) -> None:
        """Note that a live source is still down."""

    def end(self, source: FrameSource) -> None:
        """Finish the source's outputs. This is called however it ended, also after Ctrl-C."""


class RecordSink(Sink):
    """It writes `--export` and `--json`, and closes them with `stack`."""

    def __init__(self, journal: Journal, stack: ExitStack) -> None:
        self.journal, self._stack = journal, stack
        self._exports: list[Export] = []
        stack.callback(lambda: journal.close(self.finished or journal.live))

    def open_exports(
        self,
        wanted: Sequence[tuple[str, Path]],
        coco_ids: Path | None,
        labels: Sequence[str],
        sources: Sources,
    ) -> None:
        from detector.datasets.loading import read_dataset
        from detector.datasets.yolo_project import class_ids_for
        from detector.results.export import open_export
        from detector.results.label_files import Names
        from detector.results.pairing import Images, Name

        names = Names(labels, class_ids_for)
        if path := coco_ids:
            known = read_dataset(path).require_valid()
            listed = [Name(str(image), path, Path()) for image in known.image_ids.values()]
            matches = zip(known.image_ids, Images(sources.files()).pair(listed), strict=True)
            ids = {str(match.image): key for key, match in matches if match.image}
            names = Names(labels, class_ids_for, known.categories, ids)
        self._exports = [open_export(*item, names, sources) for item in wanted]
        for export in self._exports:
            self._stack.callback(lambda each=export: each.close(self.finished, self.journal.live))  # type: ignore[misc]

    def carry_over(self, record: Record) -> None:
        """Put an earlier run's record into each file of the whole run. Its own files exist."""
        for export in self._exports:
            if not export.per_image and export.takes(record):
                export.add(record, Path())

    def add(self, source: FrameSource, result: FrameResult) -> None:
        """The journal comes last: a record there means that its other outputs are written."""
        if not (record := result.record) or result.repeated or source.recorded:
            return
        summary = source.summary
        for export in self._exports:
            try:
                if export.takes(record):
                    export.add(record, source.origin.name)
                else:
                    summary.error = f"{record.source} has frames, and {export.name} takes none."
            except ItemError as error:
                summary.error = str(error)
        self.journal.live |= source.live
        self.journal.write(record.to_json())
        counts = Counter[str](record.found.labels.tolist())
        summary.counts.update(counts)
        summary.peaks |= counts
        summary.last = record
        summary.frames = summary.frames if summary.frames is None else summary.frames + 1


def resume(sink: RecordSink, search: Search, can_repeat: bool) -> None:
    """Take over the records of the `--json` file, or refuse if they are of another search.

    If the file has no receipt and the search `can_repeat`, one photo is scanned again to compare.
    """
    count, photo, journal = 0, None, sink.journal
    for record in journal.earlier():
        if not journal.same_settings:
            _require_possible(record, search)
        if record.frame is None and (len(record.found) or not (photo and len(photo.found))):
            photo = record
        sink.carry_over(record)
        count += 1
    if photo and can_repeat and not journal.same_settings:
        _require_repeatable(photo, search)
    if count:
        log.info("Resuming after %d records. Their pictures are not written again.", count)


def _require_possible(record: Record, search: Search) -> None:
    """A file that was moved out of its folder has no receipt, so its records must speak for it."""
    if strangers := set(record.found.labels.tolist()) - set(search.labels):
        raise _refusal(f"it has '{min(strangers)}', which this --model does not find")
    tracked = record.found.ids is not None  # weak detections continue a track
    if not tracked and (record.found.scores < (least := min(search.thresholds))).any():
        raise _refusal(f"it has scores under this --threshold, {least:g}")


def _require_repeatable(record: Record, search: Search) -> None:
    with suppress(ItemError):
        pixels = read_image(Path(record.source), search.upsampling)
        again = search.detections(pixels, search.only_wanted(search.candidates(pixels)))
        if not (
            len(again) == len(record.found)
            and np.allclose(again.scores, record.found.scores, atol=_SAME_SCORE)
            and np.allclose(again.boxes, record.found.boxes, atol=_SAME_EDGE)
        ):
            raise _refusal(
                f"{record.source} gives other detections now, so the --model, --threshold, "
                "--min-size or --max-size differs"
            )


def _refusal(reason: str) -> DetectError:
    return DetectError(
        f"The --json file is from a run with other settings: {reason}. "
        "Repeat the first command with --resume, or start again without it."
    )
