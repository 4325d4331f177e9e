"""Where a run's results go. No picture or label file replaces a file that exists."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from detector.core.arrays import Pixels
from detector.core.errors import DetectError
from detector.core.files import free_name, require_writable, write_whole
from detector.datasets.records import Record
from detector.media.folders import is_image, is_video
from detector.media.images import UnreadableError, encode_image
from detector.running.journal import Journal
from detector.running.options import RunOptions
from detector.viz.draw import region

if TYPE_CHECKING:
    from detector.datasets.export import Add
    from detector.media.live import Window


@dataclass
class Outcome:
    """What came of one source."""

    source: str
    frames: int | None = None
    """None for a still."""
    counts: Counter[str] = field(default_factory=Counter)
    last: Record | None = None
    tracks: int = 0
    written: Path | None = None
    error: str | None = None


def encode_crops(pixels: Pixels, record: Record) -> list[bytes]:
    crops = (region(pixels, box) for box in record.found.boxes)
    return [encode_image(crop, ".jpg", 95) if crop.size else b"" for crop in crops]


def require_safe(options: RunOptions, sources: Sequence[str]) -> None:
    """Refuse, before any work, an output that cannot be written or that names an input."""
    inputs = [*sources, *options.models, options.proposals, options.classify, options.coco_ids]
    taken = {Path(path).resolve() for path in inputs if path}
    files = [path for kind, path in options.export if kind not in ("yolo", "voc")]
    files += [Path(options.json)] if options.json and options.json != "-" else []
    for path in files:
        if path.resolve() in taken or is_image(path) or is_video(path) or path.suffix == ".npz":
            raise DetectError(f"Writing {path} would overwrite an input or another result.")
        taken.add(path.resolve())
        if not path.exists() or path.is_dir():
            require_writable(path)
    for folder in (options.out, options.crops, *(p for _, p in options.export if p not in files)):
        if folder:
            require_writable(folder / "picture")


class Outputs:
    def __init__(self, options: RunOptions, labels: Sequence[str], stack: ExitStack) -> None:
        self.options = options
        self.window: Window | None = None
        if options.show:
            from detector.media import live

            self.window = live.Window()
            stack.callback(self.window.close)
        self.journal = Journal(options.json, options.resume)
        stack.callback(self.journal.close)
        self._exports = self._open_exports(labels, stack) if options.export else {}
        self.resumed = 0
        for record in self.journal.earlier():
            self.resumed += 1
            self._export(record, None)

    def add(self, record: Record, name: Path, crops: list[bytes], outcome: Outcome) -> None:
        """The journal comes last: a record there means that its other outputs are written."""
        if self.options.crops:
            self._save_crops(self.options.crops, record, name, crops)
        try:
            self._export(record, name)
        except UnreadableError as error:
            outcome.error = str(error)
        self.journal.write(record.to_json())
        outcome.counts.update(record.found.labels.tolist())
        outcome.last = record

    def _export(self, record: Record, name: Path | None) -> None:
        """With no `name`, an earlier run's record: its own label files exist already."""
        for (kind, _), add in self._exports.items():
            if record.frame is not None and kind not in ("csv", "mot"):
                raise UnreadableError(
                    f"{kind} labels are for images, and {record.source} is a video."
                )
            if name or kind not in ("yolo", "voc"):
                add(record, name or Path())

    def _open_exports(
        self, labels: Sequence[str], stack: ExitStack
    ) -> "dict[tuple[str, Path], Add]":
        from detector.datasets.dataset import read_dataset
        from detector.datasets.export import Names, open_export

        names = Names(labels)
        if self.options.coco_ids:
            known = read_dataset(self.options.coco_ids).require_sound()
            names = Names(labels, known.categories, known.image_ids)
        return {
            item: stack.enter_context(open_export(*item, names)) for item in self.options.export
        }

    @staticmethod
    def _save_crops(folder: Path, record: Record, name: Path, crops: list[bytes]) -> None:
        stem = "_".join(name.with_suffix("").parts)[-100:]
        stem += "" if record.frame is None else f"_{record.frame:06d}"
        for number, (crop, label) in enumerate(zip(crops, record.found.labels, strict=True), 1):
            plain = re.sub(r"[^\w -]", "_", label)[:60] or "_"
            if crop:
                write_whole(free_name(folder / plain / f"{stem}_{number}.jpg"), crop)
