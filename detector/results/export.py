"""`--export`: which formats there are, and when their files appear."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from detector.core.errors import DetectError, ItemError
from detector.core.files import Scratch, write_whole, writing
from detector.core.guard import (
    Kind,
    keep_result,
)
from detector.results import label_files
from detector.results.label_files import Add, Names
from detector.results.records import Record

__all__ = ["FILES", "FOLDERS", "Export", "Names", "open_export"]


@dataclass(frozen=True)
class FileFormat:
    """One file for the whole run."""

    writer: Callable[[IO[str], Path, Names], AbstractContextManager[Add]]
    kind: Kind
    takes_frames: bool = False


FILES = {
    "csv": FileFormat(label_files.csv_rows, Kind("a CSV export", label_files.is_our_csv), True),
    "mot": FileFormat(
        label_files.mot_rows,
        Kind.starting("a MOT export", rb"\d+,\d+,(-?\d+\.\d\d,){4}\d\.\d{6},-1,-1,-1\n"),
        True,
    ),
    "coco": FileFormat(
        label_files.coco_set,
        Kind.starting("a COCO export", rb'\{"info": \{\}, "categories": [^\n]*\n"images": \[\n'),
    ),
    "coco-results": FileFormat(
        label_files.coco_results,
        Kind.starting("an export of COCO results", rb'\[\n(\]|[^\n]*"label": [^\n]*"file_name": )'),
    ),
}
FOLDERS: dict[str, Callable[[Path, Names], label_files.Describe]] = {
    "yolo": label_files.yolo,
    "voc": label_files.voc,
    "labelme": label_files.labelme,
}
"""One file for each image."""


class Export(ABC):
    name: str
    per_image: bool

    def takes(self, record: Record) -> bool:
        return record.frame is None or (not self.per_image and FILES[self.name].takes_frames)

    @abstractmethod
    def add(self, record: Record, name: Path) -> None:
        """`name` is the image's, below the folder that was scanned."""

    @abstractmethod
    def close(self, finished: bool) -> None: ...


def open_export(name: str, path: Path, names: Names) -> Export:
    return _File(name, path, names) if name in FILES else _Folder(name, path, names)


class _Folder(Export):
    per_image = True

    def __init__(self, name: str, folder: Path, names: Names) -> None:
        self.name, self._folder, self._describe = name, folder, FOLDERS[name](folder, names)

    def add(self, record: Record, name: Path) -> None:
        suffix, text = self._describe(record, name)
        if (path := self._folder / name.with_suffix(suffix)).exists():
            raise ItemError(f"{path} exists, and labels are never overwritten.")
        write_whole(path, text)

    def close(self, finished: bool) -> None:
        """Each file was whole when it appeared."""


class _File(Export):
    """It appears at the end, if it has any record. Part of a result never replaces a whole one."""

    per_image = False

    def __init__(self, name: str, path: Path, names: Names) -> None:
        self.name, self._path, self._names, self._format = name, path, names, FILES[name]
        self._stack, self._sound = ExitStack(), True
        self._open: tuple[Scratch, Add] | None = None

    def add(self, record: Record, name: Path) -> None:
        try:
            self._open = self._open or self._begin()
            self._open[1](record)
        except OSError as error:
            self._sound = False
            raise DetectError(f"Cannot write {self._path}: {error.strerror}.") from error

    def close(self, finished: bool) -> None:
        if not self._open:
            return
        with closing(scratch := self._open[0]), writing(self._path):
            if not self._sound:
                with suppress(OSError):
                    self._stack.close()
                return
            self._stack.close()
            keep_result(scratch, self._path, self._format.kind, finished)

    def _begin(self) -> tuple[Scratch, Add]:
        scratch = Scratch(self._path)
        file = scratch.path.open("w", encoding="utf-8", errors="replace", newline="")
        self._stack.enter_context(file)
        return scratch, self._stack.enter_context(
            self._format.writer(file, self._path, self._names)
        )
