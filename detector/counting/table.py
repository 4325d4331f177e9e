"""The files of `--csv` and `--visits`. A live source's rows are added, and never replaced."""

import sys
from collections.abc import Iterable, Iterator, Sequence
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
from detector.counting.lines_and_zones import WHOLE
from detector.counting.tally import COLUMNS, Row, photo_row
from detector.results.journal import is_stream

_is_live = has_line(rb",\d{4}-\d\d-\d\dT[^,]*,\d{4}-\d\d-\d\dT")
TABLE, VISITS = (Kind(f"a table of {rows}", is_live=_is_live) for rows in ("counts", "visits"))


class Table:
    """`target` is a file, "-" for standard output, or None. No row is held in memory.

    The `columns` may be changed until the first rows are added.
    """

    def __init__(
        self,
        target: str | None,
        may_be_live: bool,
        kind: Kind = TABLE,
        columns: Sequence[str] = COLUMNS,
    ) -> None:
        self.columns, self._kind = columns, kind
        self._stream = target if target and is_stream(target) else None
        self._path = Path(target) if target and not self._stream else None
        self._scratch: Scratch | None = None
        self._begun = self._adding = False
        if self._path:
            try:
                require_replaceable(self._path, self._kind)
            except DetectError:
                if not may_be_live:
                    raise
                has_header = starts_with(rb"(\xef\xbb\xbf)?" + self._header.strip() + rb"\r?\n")
                require_changeable(self._path, kind.name, has_header)  # adding loses nothing
                self._adding = True

    def add(self, rows: list[Row], live: bool) -> None:
        text = csv_text([row[column] for column in self.columns] for row in rows).encode(
            errors="replace"
        )
        self._adding |= live
        if self._stream:
            self._send(self._stream, self._header * (not self._begun) + text)
        elif self._path and self._adding:
            self._append(self._path, text)
        elif self._path:
            self._gather(self._path, text)

    def close(self, finished: bool) -> None:
        if self._path and self._scratch:
            try:
                keep_result(self._scratch, self._path, self._kind, finished)
            finally:
                self._discard()

    @property
    def _header(self) -> bytes:
        return csv_text([self.columns]).encode(errors="replace")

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
        """Keep the rows in a scratch file until the count is over."""
        header, self._scratch = self._header * (not self._scratch), self._scratch or Scratch(path)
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
            gathered = (
                self._scratch.path.read_bytes()[len(self._header) :] if self._scratch else b""
            )
        self._discard()
        if not self._begun:
            leave_receipt(path, kind=self._kind.name, live=True)
        self._begun = True
        append_lines(path, self._header * (not has_contents(path)) + gathered + text)

    def _discard(self) -> None:
        if self._scratch:
            self._scratch.close()
        self._scratch = None


class PhotoCounts:
    """It holds photos' counts back, until it is known whether the table is of photos alone."""

    def __init__(self) -> None:
        self._labels: dict[str, None] = {}
        self._entries: list[tuple[str, str, dict[str, int] | None]] = []
        """A photo, a zone, and the numbers in it that are not 0. A line has None."""

    def add(self, rows: Iterable[Row]) -> None:
        """Take the rows of one source, in which each page starts again with the first class."""
        name, seen = None, set[str]()
        for row in rows:
            if row["name"] != name or row["label"] in seen:
                name, seen = row["name"], set()
                self._entries.append(
                    (row["source"], row["name"], None if row["peak"] is None else {})
                )
            seen.add(row["label"])
            self._labels |= dict.fromkeys(filter(None, [row["label"]]))
            if row["peak"] and (numbers := self._entries[-1][2]) is not None:
                numbers[row["label"]] = row["peak"]

    def usual_rows(self) -> Iterator[Row]:
        for source, name, numbers in self._entries:
            for label in self._labels or [""]:
                yield photo_row(
                    source, name, label, None if numbers is None else numbers.get(label, 0)
                )

    def plain_table(self) -> tuple[list[str], Iterator[Row]]:
        """Return the columns and the rows of a table with a column for each class."""
        zones = any(name != WHOLE for _, name, _ in self._entries)
        titles = {x: x + " (class)" * (x in ("source", "name")) for x in self._labels}
        rows = (
            {"source": source, "name": name} | {t: numbers.get(x, 0) for x, t in titles.items()}
            for source, name, numbers in self._entries
            if numbers is not None
        )
        return ["source", *["name"] * zones, *titles.values()], rows
