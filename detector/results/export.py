"""The formats of `--export`, and the rules for when their files appear or are replaced."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

from detector.core import guard
from detector.core.errors import DetectError, ItemError, counted, listing
from detector.core.files import Scratch, seen_from, write_whole, writing
from detector.core.guard import Kind
from detector.core.progress import log
from detector.media.images import is_stored_turned
from detector.media.sources import Source, Sources
from detector.results import label_files
from detector.results.label_files import Add, Describe, Names
from detector.results.records import Record


@dataclass(frozen=True)
class FileFormat:
    """An export format with one file for the whole run."""

    writer: Callable[[IO[str], Path, Names], AbstractContextManager[Add]]
    kind: Kind
    takes_frames: bool = False
    grows: bool = False
    """Whether a live source's rows can be appended to those of an earlier run."""


FILES = {
    "csv": FileFormat(label_files.csv_rows, Kind("a CSV export"), takes_frames=True, grows=True),
    "mot": FileFormat(label_files.mot_rows, Kind("a MOT export"), takes_frames=True),
    "coco": FileFormat(label_files.coco_set, Kind("a COCO export")),
    "coco-results": FileFormat(label_files.coco_results, Kind("an export of COCO results")),
}


@dataclass(frozen=True)
class DraftFormat:
    """An export format with one file per image."""

    suffix: str
    describer: Callable[[Path, Names], Describe]


FOLDERS = {
    "yolo": DraftFormat(".txt", label_files.yolo),
    "voc": DraftFormat(".xml", label_files.voc),
    "labelme": DraftFormat(".json", label_files.labelme),
}


class FileExport:
    """An export to one file, which appears at the end of the run if there is any record.

    A partial result never replaces a whole one.
    """

    per_image = False

    def __init__(self, name: str, path: Path, names: Names, may_be_live: bool) -> None:
        self.name, self._path, self._names, self._format = name, path, names, FILES[name]
        self._stack, self._intact = ExitStack(), True
        self._open: tuple[Scratch, Add] | None = None
        earlier_live = guard.has_contents(path) and bool(guard.receipt_of(path).get("live"))
        self._adding = may_be_live and self._format.grows and earlier_live
        guard.require_replaceable(path, self._format.kind, self._adding)

    def takes(self, record: Record) -> bool:
        return record.frame is None or self._format.takes_frames

    def add(self, record: Record, name: Path) -> None:
        try:
            self._open = self._open or self._begin()
            self._open[1](record)
        except OSError as error:
            self._intact = False
            raise DetectError(f"Cannot write {self._path}: {error.strerror}.") from error

    def close(self, finished: bool, live: bool) -> None:
        if not self._open:
            return
        with closing(scratch := self._open[0]), writing(self._path):
            if not self._intact:
                with suppress(OSError):
                    self._stack.close()
                return
            self._stack.close()
            live |= self._adding
            guard.keep_result(scratch, self._path, self._format.kind, finished or live, live)

    def _begin(self) -> tuple[Scratch, Add]:
        scratch = Scratch(self._path)
        if self._adding:
            shutil.copyfile(self._path, scratch.path)
        file = scratch.path.open("a", encoding="utf-8", errors="replace", newline="")
        self._stack.enter_context(file)
        writer = self._format.writer(file, self._path, self._names)
        return scratch, self._stack.enter_context(writer)


class Drafts:
    """An export with one label file per image. The files are drafts, which people then correct.

    A label file is replaced only if it is our own draft of that image, and nobody has edited it.
    The others are listed before `sources` are scanned, and are kept.
    """

    per_image = True

    def __init__(self, name: str, folder: Path, names: Names, sources: Iterable[Source]) -> None:
        self.name, self._folder, self._format = name, folder, FOLDERS[name]
        self._describe = self._format.describer(folder, names)
        self._receipts_in = lru_cache(guard.Receipts)
        self._unopenable = list[str]()
        stills = (source for source in sources if source.still) if folder.is_dir() else ()
        drafts = ((self._label_path(source.name), source.shown) for source in stills)
        self._kept = {path: None for path, image in drafts if not self._is_free(path, image)}
        if self._kept:
            log.warning(
                "Keeping %s that detect did not draft, or that someone has edited:\n%s",
                counted(len(self._kept), "label file"),
                listing([f"  {path}" for path in self._kept]),
            )

    def takes(self, record: Record) -> bool:
        return record.frame is None

    def add(self, record: Record, name: Path) -> None:
        """Write an image's draft. `name` is the image's path below the scanned folder."""
        path = self._label_path(name)
        if not self._is_free(path, record.source):  # it may have been edited during the scan
            if path in self._kept:
                return
            raise ItemError(f"{path} is another image's, or was edited meanwhile, so it is kept.")
        write_whole(path, content := self._describe(record, name).encode(errors="replace"))
        digest, image = hashlib.sha256(content).hexdigest(), seen_from(path.parent, record.source)
        self._receipts_in(path.parent).leave(path.name, digest=digest, image=image)
        if self.name == "labelme" and not _labelme_opens(Path(record.source)):
            self._unopenable.append(f"  {record.source}")

    def close(self, finished: bool, live: bool) -> None:
        if self._unopenable:
            log.warning(
                "labelme cannot open HEIC photos, or turned AVIF ones. To correct their drafts, "
                "save these as JPEG and export again:\n%s",
                listing(self._unopenable),
            )

    def _label_path(self, name: Path) -> Path:
        return self._folder / name.with_suffix(self._format.suffix)

    def _is_free(self, path: Path, image: str) -> bool:
        """Tell whether `path` is unused, or holds our unedited draft of `image`."""
        if not os.path.lexists(path):
            return True
        receipts = self._receipts_in(path.parent)
        ours = receipts.of(path.name).get("image") == seen_from(path.parent, image)
        return ours and receipts.is_unedited(path.name) and not guard.is_read_only(path)


def _labelme_opens(image: Path) -> bool:
    if (suffix := image.suffix.lower()) == ".avif":
        return not is_stored_turned(image)
    return suffix not in (".heic", ".heif", ".hif")


Export = FileExport | Drafts


def open_export(name: str, path: Path, names: Names, sources: Sources) -> Export:
    """Start the export in the format called `name`, to the file or folder `path`."""
    if name in FILES:
        return FileExport(name, path, names, sources.may_be_live)
    return Drafts(name, path, names, sources)
