"""Scanning images, many at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from detector.core.arrays import Pixels
from detector.core.files import free_name, write_whole
from detector.core.parallel import Workers
from detector.datasets.records import Record
from detector.media.images import UnreadableError, encode_image, read_image
from detector.running.options import RunOptions
from detector.running.outputs import Outcome, Outputs, encode_crops
from detector.running.search import Query, Search
from detector.running.sources import Source
from detector.viz.draw import with_blur

SHOW_SECONDS = 3600  # in effect, until a key is pressed


@dataclass(frozen=True)
class _Scanned:
    source: Source
    record: Record
    copy: bytes | None
    crops: list[bytes]
    picture: Pixels | None


def _copy_name(name: Path) -> Path:
    kept = name.suffix.lower() in (".jpg", ".jpeg", ".png")
    return name if kept else name.with_suffix(".png")


@dataclass(frozen=True)
class _Scanner:
    """Reads, scans and draws one image. It writes nothing, so it can run on any machine."""

    search: Search
    options: RunOptions
    folder: Path
    """What relative paths start from, when a cluster's workers start from elsewhere."""

    def __call__(self, job: tuple[Source, Query]) -> _Scanned | Outcome:
        source, query = job
        options, name = self.options, str(source.target)
        try:
            pixels = read_image(self.folder / name, self.search.upsampling)
        except UnreadableError as error:
            return Outcome(name, error=str(error))
        record = self.search.record(name, pixels, self.search.candidates(pixels, query))
        picture = copy = None
        if options.out or options.show:
            picture = (
                with_blur(pixels, record.found.boxes)
                if options.blur
                else self.search.annotated(pixels, record)
            )
            copy = encode_image(picture, _copy_name(source.name).suffix) if options.out else None
        crops = encode_crops(pixels, record) if options.crops else []
        return _Scanned(source, record, copy, crops, picture if options.show else None)


def scan_stills(
    jobs: Iterable[tuple[Source, Query]], search: Search, outputs: Outputs, workers: Workers
) -> Iterator[Outcome]:
    options = outputs.options
    scanner = _Scanner(search, options, Path.cwd() if options.scheduler else Path())
    for result in workers.map(scanner, jobs):
        if isinstance(result, Outcome):
            yield result
            continue
        outcome = Outcome(result.record.source)
        if options.out and result.copy:
            outcome.written = free_name(options.out / _copy_name(result.source.name))
            write_whole(outcome.written, result.copy)
        outputs.add(result.record, result.source.name, result.crops, outcome)
        yield outcome
        if outputs.window and result.picture is not None:
            outputs.window.show(result.picture, SHOW_SECONDS)
            if outputs.window.closed:
                return
