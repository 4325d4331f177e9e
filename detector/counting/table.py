"""The `--csv` file. A live source's rows are added to it as they come, and never replaced."""

import os
import re
import sys
from contextlib import closing
from pathlib import Path

from detector.core.errors import DetectError
from detector.core.files import Scratch, writing
from detector.core.guard import (
    Kind,
    keep_result,
    leave_receipt,
    require_replaceable,
)
from detector.core.spreadsheet import csv_text
from detector.counting.tally import COLUMNS, Row
from detector.results.journal import is_stream

TABLE = Kind.starting("a table of counts from detect", csv_text([COLUMNS]).encode())
_CLOCK_TIMES = re.compile(rb",\d{4}-\d\d-\d\dT[^,]*,\d{4}-\d\d-\d\dT")


def _has_live_rows(path: Path) -> bool:
    with path.open("rb") as file:
        return any(map(_CLOCK_TIMES.search, file))


class Table:
    """`target` is a file, "-" for standard output, or None."""

    def __init__(self, target: str | None, may_be_live: bool) -> None:
        self._stream = target if target and is_stream(target) else None
        self._path = Path(target) if target and not self._stream else None
        self._waiting: list[Row] = []
        self._headed = self._adding = False
        if self._path:
            require_replaceable(self._path, TABLE)
            self._adding = os.path.isfile(self._path) and _has_live_rows(self._path)
            if self._adding and not may_be_live:
                raise DetectError(
                    f"{self._path} has the counts of a live source, so it is not replaced. "
                    "Choose another name."
                )

    def add(self, rows: list[Row], live: bool) -> None:
        self._waiting += rows
        self._adding |= live
        if self._stream == "-":
            with writing("standard output"):
                sys.stdout.buffer.write(self._text(not self._headed))
                sys.stdout.flush()
        elif self._stream or (self._path and self._adding):
            self._append(Path(self._stream or self._path or ""))
        elif self._path:
            return
        self._waiting, self._headed = [], True

    def close(self, finished: bool) -> None:
        if self._path and self._waiting and not self._adding:
            with closing(Scratch(self._path)) as scratch, writing(self._path):
                scratch.path.write_bytes(self._text(header=True))
                keep_result(scratch, self._path, TABLE, finished)

    def _append(self, path: Path) -> None:
        """It is opened each time, so that a file that was moved away is begun again."""
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(self._text(not (self._headed if self._stream else file.tell())))
        if self._path and not self._headed:
            leave_receipt(path)  # it changes from now on

    def _text(self, header: bool) -> bytes:
        rows = [[row[column] for column in COLUMNS] for row in self._waiting]
        return csv_text([COLUMNS] * header + rows).encode(errors="replace")
