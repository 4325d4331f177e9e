"""Scanning images, many at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from detector.core.arrays import Boxes, Pixels
from detector.core.errors import ItemError
from detector.core.parallel import Workers
from detector.media.folders import is_image
from detector.media.image_files import NotAnImageError, open_image, pages_of
from detector.media.images import Picture, decode, encode_image, read_image
from detector.media.sources import Source
from detector.results.picture_folder import Original
from detector.results.records import Record
from detector.running.events import Event, Outcome, Scan
from detector.running.options import RunOptions
from detector.running.outputs import Outputs, encode_crops
from detector.running.review import Doubt, Tile
from detector.running.search import Query, Search
from detector.viz.covers import with_covers
from detector.viz.draw import annotated

SHOW_SECONDS = 3600  # in effect, until a key is pressed
_PHOTOS = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif")


@dataclass(frozen=True)
class _Scanned:
    source: Source
    record: Record
    covered: Boxes | None
    unlisted: bool
    copy: tuple[Path, bytes] | None
    crops: list[bytes]
    drawn: Pixels | None
    tile: Tile | None
    original: Picture | None
    """In place of `copy`, when there is more to draw."""


@dataclass(frozen=True)
class Moving:
    """A source that is no single image after all."""

    source: Source
    animation: bool
    """An image file with frames or pages. Otherwise it is no image, and may be a video."""


def _copy_of(name: Path, picture: Picture, drawn: Pixels) -> tuple[Path, bytes]:
    suffix = ".jpg" if name.suffix.lower() in _PHOTOS and picture.rgba is None else ".png"
    kept = name.suffix.lower().replace("e", "") == suffix and name.suffix.lower() != ".jpe"
    content = encode_image(picture.redrawn(drawn), suffix, profile=picture.profile)
    return name if kept else name.with_suffix(suffix), content


@dataclass(frozen=True)
class _Scanner:
    """Reads, scans and draws one image. It writes nothing, so it can run on any machine."""

    search: Search
    options: RunOptions
    folder: Path
    """What relative paths start from, when a cluster's workers start from elsewhere."""
    overlaid: bool

    def __call__(self, job: tuple[Source, Query]) -> _Scanned | Moving | Outcome:
        source, path = job[0], self.folder / str(job[0].target)
        if source.fault:
            return Outcome(source.shown, error=source.fault)
        try:
            with open_image(path) as image:
                if len(pages_of(image)) > 1:
                    return Moving(source, animation=True)
                picture = decode(image, path, self.search.upsampling)
            del image  # a second copy of the pixels
            return self._scan(picture, *job)
        except ItemError as error:
            if isinstance(error, NotAnImageError) and not is_image(path):
                return Moving(source, animation=False)
            return Outcome(source.shown, error=str(error))
        except MemoryError:
            return Outcome(source.shown, error=f"{path} is too large for the free memory.")

    def _scan(self, picture: Picture, source: Source, query: Query) -> _Scanned:
        options, pixels = self.options, picture.pixels
        candidates = self.search.candidates(pixels, query)
        record = self.search.record(source.shown, pixels, candidates)
        drawn = copy = tile = covered = None
        if options.blur:
            cover = self.search.cover(pixels, query, candidates, record.found)
            drawn, covered = with_covers(pixels, cover.boxes, options.blur_style), cover.boxes
            tile = Tile.of(drawn, source.name.as_posix(), Doubt.of_photo(cover))
        if (options.out or options.show) and (self.overlaid or not options.blur):
            drawn = annotated(pixels if drawn is None else drawn, record.found)
        later = self.overlaid and drawn is not None
        if options.out and drawn is not None and not later:
            copy = _copy_of(source.name, picture, drawn)
        crops = encode_crops(picture, record) if options.crops else []
        kept = drawn if options.show or later else None
        return _Scanned(
            source,
            record,
            covered,
            query.unlisted,
            copy,
            crops,
            kept,
            tile,
            picture if later else None,
        )


def scan_stills(
    jobs: Iterable[tuple[Source, Query]], search: Search, outputs: Outputs, workers: Workers
) -> Iterator[Event | Moving]:
    options, here, last = outputs.options, Path.cwd(), LastImage()
    scanner = _Scanner(
        search, options, here if options.scheduler else Path(), bool(outputs.overlay)
    )
    for result in workers.map(scanner, jobs):
        if not isinstance(result, _Scanned):
            yield result
            continue
        source, outcome = result.source, Outcome(result.record.source)
        scan = Scan(
            **vars(result.record),
            labels=outputs.labels,
            origin=source,
            read=partial(last.read, here / str(source.target)),
            covered=result.covered,
        )
        if outputs.overlay:
            yield scan
        try:
            _save(result, outputs, outcome)
        except ItemError as error:
            outcome.error = str(error)
        if not outputs.overlay:
            yield scan
        yield outcome
        if outputs.window and result.drawn is not None:
            outputs.window.show(result.drawn, SHOW_SECONDS)
            if outputs.window.closed:
                return


class LastImage:
    """Reads images for records, and keeps only the last. Any thread may use it."""

    def __init__(self) -> None:
        self._last: tuple[Path, Pixels] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LastImage, ()

    def read(self, path: Path) -> Pixels:
        if not ((last := self._last) and last[0] == path):
            last = self._last = path, np.require(read_image(path), requirements="W")
        return last[1]


def _save(result: _Scanned, outputs: Outputs, outcome: Outcome) -> None:
    source, copy, folder, tile = result.source, result.copy, outputs.pictures, result.tile
    if outputs.overlay and result.original and result.drawn is not None:
        outputs.overlay(result.drawn)
        copy = _copy_of(source.name, result.original, result.drawn)
    original = Original(source.target)
    # Boxes that mend some photos say nothing of the others, whose hidden copies must stay hidden.
    if folder and copy and not (result.unlisted and folder.has_copy_of(original)):
        outcome.written = folder.save(*copy, original, tile.rank if tile else None)
        if outputs.review and tile:
            outputs.review.add(outcome.source, outcome.written, [tile])
    outputs.add(result.record, source, result.crops, outcome)
