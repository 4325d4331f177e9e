"""Where a run's results go. No picture or label file replaces a file that exists."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from detector.core.arrays import Pixels
from detector.core.errors import DetectError, ItemError
from detector.core.files import require_writable
from detector.core.guard import require_replaceable
from detector.core.progress import log
from detector.media.folders import is_picture
from detector.media.images import Picture, encode_image
from detector.media.sources import Source, Sources
from detector.media.stamps import Stamp
from detector.results.journal import RECORDS_FILE, Journal, is_stream
from detector.results.records import Record
from detector.running.events import Outcome
from detector.running.hiding import require_no_hidden, require_unmixed
from detector.running.options import RunOptions
from detector.running.review import Review, Tile
from detector.viz.draw import region

if TYPE_CHECKING:
    from detector.media.live import Viewer
    from detector.results.export import Export

SHEET = "contact_sheet.jpg"


Overlay = Callable[[Pixels], None]
"""Draws on the annotated copy of the picture whose `Scan` was yielded last."""


def encode_crops(picture: Picture, record: Record) -> list[bytes]:
    crops = (region(picture.pixels, box) for box in record.found.boxes)
    return [encode_image(crop, ".jpg", 95, picture.profile) if crop.size else b"" for crop in crops]


def require_safe(options: RunOptions, sources: Sequence[str]) -> None:
    """Refuse, before any work, an output that cannot be written, or must not be."""
    files = [(Path(j), RECORDS_FILE) for j in [options.json] if j and not is_stream(j)]
    folders = [options.out, options.crops]
    if options.export:
        from detector.results.export import FILES

        files += [(path, FILES[name].kind) for name, path in options.export if name in FILES]
        folders += [path for name, path in options.export if name not in FILES]
    inputs = [*sources, *options.models, options.proposals, options.classify, options.coco_ids]
    taken = {os.path.realpath(path) for path in inputs if isinstance(path, str | os.PathLike)}
    for path, kind in files:
        if os.path.realpath(path) in taken or is_picture(path) or path.suffix == ".npz":
            raise DetectError(f"Writing {path} would overwrite an input or another result.")
        taken.add(os.path.realpath(path))
        require_replaceable(path, kind)
    for folder in filter(None, folders):
        require_writable(folder / "picture")
    require_unmixed(options)


class Outputs:
    """They are closed with `stack`. Unless `finished` is set by then, they replace nothing."""

    def __init__(
        self,
        options: RunOptions,
        labels: Sequence[str],
        sources: Sources,
        stack: ExitStack,
        overlay: Overlay | None = None,
    ) -> None:
        self.options, self.labels, self.overlay = options, tuple(labels), overlay
        self.finished = False
        self.window: Viewer | None = None
        if options.show:
            from detector.media import live

            self.window = live.Viewer()
            stack.callback(self.window.close)
        self.journal = Journal(
            options.json, options.resume, options.settings() if options.json else {}
        )
        stack.callback(self._close, self.journal)
        self._exports = self._open_exports(labels, sources) if options.export else []
        for export in self._exports:
            stack.callback(self._close, export)
        self._require_no_hidden = cache(require_no_hidden)
        self._review = Review()
        self._reviewed: Source | None = None
        stack.callback(self._save_sheets)

    def carry_over(self, record: Record) -> None:
        """An earlier record goes into each file of the whole run. Its own files exist already."""
        for export in self._exports:
            if not export.per_image and export.takes(record):
                export.add(record, Path())

    def add(self, record: Record, source: Source, crops: list[bytes], outcome: Outcome) -> None:
        """The journal comes last: a record there means that its other outputs are written."""
        if self.options.crops:
            self._save_crops(self.options.crops, record, source, crops)
        for export in self._exports:
            try:
                if export.takes(record):
                    export.add(record, source.name)
                else:
                    outcome.error = f"{record.source} has frames, and {export.name} takes none."
            except ItemError as error:
                outcome.error = str(error)
        self.journal.write(record.to_json())
        counts = Counter[str](record.found.labels.tolist())
        outcome.counts.update(counts)
        outcome.peaks |= counts
        outcome.last = record

    def stamp(self, source: Source, path: Path, hidden: bool) -> Stamp:
        """For a picture at `path` that is made from `source`."""
        if not hidden:
            self._require_no_hidden(path.parent)
        return Stamp.between(source.target, path.parent, hidden)

    def save_picture(
        self, source: Source, path: Path, content: bytes, hidden: bool = False
    ) -> Path:
        return self.stamp(source, path, hidden).save(path, content)

    def review(self, source: Source, tiles: Sequence[Tile]) -> None:
        """For the contact sheets of hidden copies."""
        self._reviewed = source
        for tile in tiles:
            self._review.add(tile)

    def _save_sheets(self) -> None:
        review, source, folder = self._review, self._reviewed, self.options.out
        if source and folder and review.tiles:
            paths = [
                self.save_picture(source, folder / SHEET, encode_image(each, ".jpg"), hidden=True)
                for each in review.sheets()
            ]
            some = f"the {len(review.tiles)} most doubtful of " * (
                review.offered > len(review.tiles)
            )
            log.info(
                "Review %sthe copies, doubtful ones first: %s", some, ", ".join(map(str, paths))
            )

    def _close(self, output: "Journal | Export") -> None:
        output.close(self.finished or self.journal.live)

    def _open_exports(self, labels: Sequence[str], sources: Sources) -> "list[Export]":
        from detector.datasets.loading import read_dataset
        from detector.datasets.yolo_project import numbers_for
        from detector.results.export import Names, open_export
        from detector.results.pairing import Images, Name

        names = Names(labels, numbers_for)
        if path := self.options.coco_ids:
            known = read_dataset(path).require_sound()
            listed = [Name(str(image), path, Path()) for image in known.image_ids.values()]
            matches = zip(known.image_ids, Images(sources.files()).pair(listed), strict=True)
            ids = {str(match.image): key for key, match in matches if match.image}
            names = Names(labels, numbers_for, known.categories, ids)
        return [open_export(*item, names) for item in self.options.export]

    def _save_crops(self, folder: Path, record: Record, source: Source, crops: list[bytes]) -> None:
        stem = os.fsencode("_".join(source.name.with_suffix("").parts))[-150:].decode(
            errors="ignore"
        )
        stem += "" if record.frame is None else f"_{record.frame:06d}"
        for number, (crop, label) in enumerate(zip(crops, record.found.labels, strict=True), 1):
            plain = re.sub(r"[^\w -]", "_", label)[:60] or "_"
            if crop:
                self.save_picture(source, folder / plain / f"{stem}_{number}.jpg", crop)
