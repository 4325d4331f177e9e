"""A whole run: every source, through every model, to every output."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path

from detector.core.boxes import as_boxes
from detector.core.errors import DetectError, UsageError
from detector.core.parallel import Workers, open_workers
from detector.media.sources import Source, Sources
from detector.results.records import Record
from detector.running.events import Event, Outcome
from detector.running.options import RunOptions
from detector.running.outputs import Outputs, Overlay, require_apart
from detector.running.resuming import resume
from detector.running.search import Query, Search, search_for
from detector.running.stills import Moving, scan_stills


def run(
    words: Sequence[str], options: RunOptions, overlay: Overlay | None = None
) -> Generator[Event]:
    """Scans the sources as the iterator is read. It yields each picture's record, and after a
    source's last, what came of it."""
    sources = Sources(words, [options.out, options.crops])
    _require_suitable(sources, options)
    require_apart(options, words)
    search = search_for(options, counting=overlay is not None)
    proposals = _proposals(options.proposals, sources) if options.proposals else None
    with ExitStack() as stack:
        workers = stack.enter_context(open_workers(options.threads, options.scheduler))
        outputs = Outputs(options, search.labels, sources, stack, overlay)
        resume(outputs, search)
        failed = False
        events = stack.enter_context(closing(_events(sources, search, proposals, outputs, workers)))
        for event in events:
            failed |= isinstance(event, Outcome) and event.error is not None
            yield event
            if isinstance(event, Outcome) and outputs.window and outputs.window.closed:
                return
        sources.say_left_out()
        outputs.finished = not failed


def _require_suitable(sources: Sources, options: RunOptions) -> None:
    if options.resume and sources.may_be_live:
        raise DetectError("--resume is for files. A camera or stream cannot be replayed.")
    if "mot" in dict(options.export) and len(sources.targets) > 1:
        raise UsageError("--export mot needs one video.")


def _proposals(path: Path, sources: Sources) -> dict[Path, Record]:
    from detector.datasets.detections import by_image, read_detections

    return by_image(*read_detections(path), path, sources.files())


def _events(
    sources: Sources,
    search: Search,
    proposals: dict[Path, Record] | None,
    outputs: Outputs,
    workers: Workers,
) -> Generator[Event]:
    (first, *others), journal = sources.targets, outputs.journal
    lone = not (others or outputs.options.scheduler or os.path.isdir(str(first)))
    query = Query(threads=workers.count if lone else 1)

    def job(source: Source) -> tuple[Source, Query]:
        if proposals is None:
            return source, query
        record = proposals.get(Path(str(source.target)))
        boxes = record.found.boxes if record else as_boxes([])
        return source, Query(proposals=boxes, unlisted=record is None)

    def clip(source: Source, animation: bool) -> Iterable[Event]:
        if source.fault or proposals is not None:
            fault = source.fault or f"--proposals is for single images, and {source.shown} is none."
            return [Outcome(source.shown, error=fault)]
        from detector.running.clips import scan_clip  # PyAV is slow to import

        return scan_clip(source, animation, search, outputs, workers)

    left = (s for s in sources if not (isinstance(s.target, Path) and journal.finished(s.target)))
    for still, group in groupby(left, key=lambda source: source.still):
        if not still:
            for source in group:
                yield from clip(source, animation=False)
            continue
        for event in scan_stills(map(job, group), search, outputs, workers):
            if isinstance(event, Moving):
                yield from clip(event.source, event.animation)
            else:
                yield event
