"""The interface of the pipeline's sinks, and the sink for records and exports."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from detector.core.errors import ItemError
from detector.media.frames import Outage
from detector.media.sources import Sources
from detector.pipeline.frames import FrameResult
from detector.pipeline.sources import FrameSource
from detector.results.journal import Journal
from detector.results.records import Record

if TYPE_CHECKING:
    from detector.results.export import Export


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
        from detector.datasets.yolo_project import numbers_for
        from detector.results.export import open_export
        from detector.results.label_files import Names
        from detector.results.pairing import Images, Name

        names = Names(labels, numbers_for)
        if path := coco_ids:
            known = read_dataset(path).require_sound()
            listed = [Name(str(image), path, Path()) for image in known.image_ids.values()]
            matches = zip(known.image_ids, Images(sources.files()).pair(listed), strict=True)
            ids = {str(match.image): key for key, match in matches if match.image}
            names = Names(labels, numbers_for, known.categories, ids)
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
        summary.last, summary.frames = (
            record,
            summary.frames if summary.frames is None else summary.frames + 1,
        )
