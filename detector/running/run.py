"""A whole run: every source, through every model, to every output."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from detector.core.boxes import as_boxes
from detector.core.errors import DetectError
from detector.core.parallel import open_workers
from detector.core.progress import log
from detector.datasets.finder import NameIndex
from detector.datasets.records import read_records
from detector.model.store import load
from detector.running.options import RunOptions
from detector.running.outputs import Outcome, Outputs, require_safe
from detector.running.search import Query, Search
from detector.running.sources import Source, expand
from detector.running.stills import scan_stills


def run(words: Sequence[str], options: RunOptions) -> Generator[Outcome]:
    """Scans the sources as the iterator is read, and yields what came of each."""
    require_safe(options, words)
    search = _search(options)
    proposals = _Proposals(options.proposals) if options.proposals else None
    with ExitStack() as stack:
        workers = stack.enter_context(open_workers(options.threads, options.scheduler))
        outputs = Outputs(options, search.labels, stack)
        if outputs.resumed:
            log.info("Resuming after %d records.", outputs.resumed)
        lone = len(words) == 1 and not Path(words[0]).is_dir() and not options.scheduler
        query = Query(threads=workers.count if lone else 1)
        sources = _unfinished(words, options, outputs)
        for still, group in groupby(sources, key=lambda source: source.still):
            if still:
                jobs = ((s, proposals.query(s) if proposals else query) for s in group)
                outcomes = scan_stills(jobs, search, outputs, workers)
            elif proposals:
                raise DetectError("--proposals is for images, not video.")
            else:
                from detector.running.clips import scan_clip  # PyAV is slow to import

                outcomes = (scan_clip(source, search, outputs, workers) for source in group)
            for outcome in outcomes:
                yield outcome
                if outputs.window and outputs.window.closed:
                    return
        if proposals and not proposals.used and not outputs.resumed:
            raise DetectError(f"No file name in {options.proposals} matches any of these images.")


def _search(options: RunOptions) -> Search:
    models = tuple(map(load, dict.fromkeys(options.models)))
    search = Search(models, options.least_score, options.min_size, options.max_size)
    if options.classify:
        from detector.classify.model import load as load_classifier

        search = replace(search, classifier=load_classifier(options.classify))
    return search


def _unfinished(words: Sequence[str], options: RunOptions, outputs: Outputs) -> Iterator[Source]:
    empty = True
    for source in expand(words, [folder for folder in (options.out, options.crops) if folder]):
        empty = False
        if not isinstance(source.target, Path):
            if options.resume:
                raise DetectError("--resume is for files. A camera or stream cannot be replayed.")
        elif outputs.journal.finished(source.target):
            continue
        yield source
    if empty:
        raise DetectError(f"There are no images or videos in {', '.join(words)}.")


class _Proposals:
    """The boxes of a detections file, by image."""

    def __init__(self, path: Path) -> None:
        self._boxes: dict[Path, list[list[float]]] = {}
        for record in read_records(path):
            self._boxes.setdefault(Path(record.source), []).extend(record.found.boxes.tolist())
        self._index, self.used = NameIndex(self._boxes), False

    def query(self, source: Source) -> Query:
        image = Path(str(source.target))
        names = [
            name
            for name in self._index.closest(image.absolute())[0]
            if not (name.is_file() and image.is_file()) or name.samefile(image)
        ]
        if len(names) > 1:
            raise DetectError(
                f"The proposals for {image} could be those of {names[0]} or {names[1]}."
            )
        self.used |= bool(names)
        return Query(proposals=as_boxes(self._boxes[names[0]] if names else []))
