"""`--export`: which formats there are, and when their files appear."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from detector.core.errors import DetectError
from detector.core.files import Scratch, writing
from detector.core.guard import Kind, has_contents, keep_result, receipt_of, require_replaceable
from detector.media.sources import Sources
from detector.results import label_files
from detector.results.drafts import Drafts
from detector.results.label_files import Add, Names
from detector.results.records import Record


@dataclass(frozen=True)
class FileFormat:
    """One file for the whole run."""

    writer: Callable[[IO[str], Path, Names], AbstractContextManager[Add]]
    kind: Kind
    takes_frames: bool = False
    grows: bool = False
    """A live source's rows can follow those of an earlier run."""


FILES = {
    "csv": FileFormat(label_files.csv_rows, Kind("a CSV export"), takes_frames=True, grows=True),
    "mot": FileFormat(label_files.mot_rows, Kind("a MOT export"), takes_frames=True),
    "coco": FileFormat(label_files.coco_set, Kind("a COCO export")),
    "coco-results": FileFormat(label_files.coco_results, Kind("an export of COCO results")),
}


class FileExport:
    """It appears at the end, if it has any record. Part of a result never replaces a whole one."""

    per_image = False

    def __init__(self, name: str, path: Path, names: Names, may_be_live: bool) -> None:
        self.name, self._path, self._names, self._format = name, path, names, FILES[name]
        self._stack, self._sound = ExitStack(), True
        self._open: tuple[Scratch, Add] | None = None
        earlier_live = has_contents(path) and bool(receipt_of(path).get("live"))
        self._adding = may_be_live and self._format.grows and earlier_live
        require_replaceable(path, self._format.kind, self._adding)

    def takes(self, record: Record) -> bool:
        return record.frame is None or self._format.takes_frames

    def add(self, record: Record, name: Path) -> None:
        try:
            self._open = self._open or self._begin()
            self._open[1](record)
        except OSError as error:
            self._sound = False
            raise DetectError(f"Cannot write {self._path}: {error.strerror}.") from error

    def close(self, finished: bool, live: bool) -> None:
        if not self._open:
            return
        with closing(scratch := self._open[0]), writing(self._path):
            if not self._sound:
                with suppress(OSError):
                    self._stack.close()
                return
            self._stack.close()
            live |= self._adding
            keep_result(scratch, self._path, self._format.kind, finished or live, live)

    def _begin(self) -> tuple[Scratch, Add]:
        scratch = Scratch(self._path)
        if self._adding:
            shutil.copyfile(self._path, scratch.path)
        file = scratch.path.open("a", encoding="utf-8", errors="replace", newline="")
        self._stack.enter_context(file)
        return scratch, self._stack.enter_context(
            self._format.writer(file, self._path, self._names)
        )


Export = FileExport | Drafts


def open_export(name: str, path: Path, names: Names, sources: Sources) -> Export:
    if name in FILES:
        return FileExport(name, path, names, sources.may_be_live)
    return Drafts(name, path, names, sources)
