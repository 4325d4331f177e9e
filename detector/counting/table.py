"""The `--csv` file. A live source's rows are added to it as they come, and never replaced."""

import sys
from pathlib import Path

from detector.core.errors import DetectError
from detector.core.files import Scratch, append_lines, writing
from detector.core.guard import (
    Kind,
    has_contents,
    has_line,
    keep_result,
    leave_receipt,
    require_changeable,
    require_replaceable,
    starts_with,
)
from detector.core.spreadsheet import csv_text
from detector.counting.tally import COLUMNS, Row
from detector.results.journal import is_stream

_HEADER = csv_text([COLUMNS]).encode()
_has_header = starts_with(rb"(\xef\xbb\xbf)?" + _HEADER.strip() + rb"\r?\n")
TABLE = Kind("a table of counts", is_live=has_line(rb",\d{4}-\d\d-\d\dT[^,]*,\d{4}-\d\d-\d\dT"))


class Table:
    """`target` is a file, "-" for standard output, or None. No row is held in memory."""

    def __init__(self, target: str | None, may_be_live: bool) -> None:
        self._stream = target if target and is_stream(target) else None
        self._path = Path(target) if target and not self._stream else None
        self._scratch: Scratch | None = None
        self._begun = self._adding = False
        if self._path:
            try:
                require_replaceable(self._path, TABLE)
            except DetectError:
                if not may_be_live:
                    raise
                require_changeable(self._path, TABLE.name, _has_header)  # adding loses nothing
                self._adding = True

    def add(self, rows: list[Row], live: bool) -> None:
        text = csv_text([row[column] for column in COLUMNS] for row in rows).encode(
            errors="replace"
        )
        self._adding |= live
        if self._stream:
            self._send(self._stream, _HEADER * (not self._begun) + text)
        elif self._path and self._adding:
            self._append(self._path, text)
        elif self._path:
            self._gather(self._path, text)

    def close(self, finished: bool) -> None:
        if self._path and self._scratch:
            try:
                keep_result(self._scratch, self._path, TABLE, finished)
            finally:
                self._discard()

    def _send(self, stream: str, text: bytes) -> None:
        self._begun = True
        with writing("standard output" if stream == "-" else stream):
            if stream == "-":
                sys.stdout.buffer.write(text)
                sys.stdout.flush()
            else:
                with Path(stream).open("ab") as file:
                    file.write(text)

    def _gather(self, path: Path, text: bytes) -> None:
        """In a scratch file, until the count is over."""
        header, self._scratch = _HEADER * (not self._scratch), self._scratch or Scratch(path)
        try:
            with writing(path), self._scratch.path.open("ab") as file:
                file.write(header + text)
        except DetectError:
            self._discard()
            raise

    def _append(self, path: Path, text: bytes) -> None:
        """It is opened each time, so that a file that was moved away is begun again."""
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            gathered = self._scratch.path.read_bytes()[len(_HEADER) :] if self._scratch else b""
        self._discard()
        if not self._begun:
            leave_receipt(path, kind=TABLE.name, live=True)
        self._begun = True
        append_lines(path, _HEADER * (not has_contents(path)) + gathered + text)

    def _discard(self) -> None:
        if self._scratch:
            self._scratch.close()
        self._scratch = None
