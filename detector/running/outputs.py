"""Where a run's results go."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from detector.core.arrays import Pixels
from detector.core.errors import DetectError, ItemError
from detector.core.files import require_writable
from detector.media.folders import is_picture
from detector.media.images import Picture, encode_image
from detector.media.sources import Source, Sources
from detector.results.journal import Journal, is_stream
from detector.results.picture_folder import NEVER_MIXED, Original, PictureFolder
from detector.results.records import Record
from detector.running.events import Outcome
from detector.running.options import RunOptions
from detector.running.review import Review
from detector.viz.draw import region

if TYPE_CHECKING:
    from detector.media.viewer import Viewer
    from detector.results.export import Export

Overlay = Callable[[Pixels], None]
"""Draws on the annotated copy of the picture whose `Scan` was yielded last."""


def encode_crops(picture: Picture, record: Record) -> list[bytes]:
    crops = (region(picture.pixels, box) for box in record.found.boxes)
    return [encode_image(crop, ".jpg", 95, picture.profile) if crop.size else b"" for crop in crops]


def require_apart(options: RunOptions, sources: Sequence[str]) -> None:
    """Refuse outputs that would land on an input, or on each other."""
    files = [Path(j) for j in [options.json] if j and not is_stream(j)]
    if options.export:
        from detector.results.export import FILES

        files += [path for name, path in options.export if name in FILES]
        for folder in (path for name, path in options.export if name not in FILES):
            require_writable(folder / "labels")
    inputs = [*sources, *options.models, options.proposals, options.classify, options.coco_ids]
    taken = {os.path.realpath(path) for path in inputs if isinstance(path, str | os.PathLike)}
    for path in files:
        if os.path.realpath(path) in taken or is_picture(path) or path.suffix == ".npz":
            raise DetectError(f"Writing {path} would overwrite an input or another result.")
        taken.add(os.path.realpath(path))
    if options.blur and options.out and options.crops:
        out, crops = (Path(os.path.realpath(each)) for each in (options.out, options.crops))
        if crops.is_relative_to(out) or out.parent == crops:
            raise DetectError(f"--crops would put sharp faces in {options.out}. {NEVER_MIXED}")


class Outputs:
    """To open them refuses any that must not be written. They are closed with `stack`, and unless
    `finished` is set by then, they replace no earlier result."""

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
        self.pictures = PictureFolder(options.out, options.blur) if options.out else None
        self._crops = PictureFolder(options.crops) if options.crops else None
        self.window: Viewer | None = None
        if options.show:
            from detector.media import viewer

            self.window = viewer.Viewer()
            stack.callback(self.window.close)
        settings = options.settings() if options.json else {}
        self.journal = Journal(options.json, options.resume, settings, sources.may_be_live)
        stack.callback(lambda: self.journal.close(self.finished or self.journal.live))
        self._exports = self._open_exports(labels, sources) if options.export else []
        for export in self._exports:
            stack.callback(self._close, export)
        self.review: Review | None = None
        if self.pictures and options.blur:
            self.review = Review(self.pictures, options.resume)
            stack.callback(self.review.finish)

    def carry_over(self, record: Record) -> None:
        """An earlier record goes into each file of the whole run. Its own files exist already."""
        for export in self._exports:
            if not export.per_image and export.takes(record):
                export.add(record, Path())

    def add(self, record: Record, source: Source, crops: list[bytes], outcome: Outcome) -> None:
        """The journal comes last: a record there means that its other outputs are written."""
        if self._crops:
            _save_crops(self._crops, record, source, crops)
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

    def _close(self, export: "Export") -> None:
        export.close(self.finished, self.journal.live)

    def _open_exports(self, labels: Sequence[str], sources: Sources) -> "list[Export]":
        from detector.datasets.loading import read_dataset
        from detector.datasets.yolo_project import numbers_for
        from detector.results.export import open_export
        from detector.results.label_files import Names
        from detector.results.pairing import Images, Name

        names = Names(labels, numbers_for)
        if path := self.options.coco_ids:
            known = read_dataset(path).require_sound()
            listed = [Name(str(image), path, Path()) for image in known.image_ids.values()]
            matches = zip(known.image_ids, Images(sources.files()).pair(listed), strict=True)
            ids = {str(match.image): key for key, match in matches if match.image}
            names = Names(labels, numbers_for, known.categories, ids)
        return [open_export(*item, names, sources) for item in self.options.export]


def _save_crops(folder: PictureFolder, record: Record, source: Source, crops: list[bytes]) -> None:
    stem = os.fsencode("_".join(source.name.with_suffix("").parts))[-150:].decode(errors="ignore")
    stem += "" if record.frame is None else f"_{record.frame:06d}"
    for number, (crop, label) in enumerate(zip(crops, record.found.labels, strict=True), 1):
        plain = re.sub(r"[^\w -]", "_", label)[:60] or "_"
        if crop:
            folder.save(Path(plain, f"{stem}_{number}.jpg"), crop, Original(source.target))
