"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from detector.core.files import replacing

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def to_cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def from_cell(text: str) -> str:
    """Remove the apostrophe that `to_cell` has added."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _write(file: IO[str], rows: Iterable[Iterable[object]]) -> None:
    csv.writer(file).writerows([x if type(x) is float else to_cell(x) for x in row] for row in rows)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    _write(text := io.StringIO(), rows)
    return text.getvalue()


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with _new_file(path) as file:
        _write(file, rows)


def write_blocks(
    path: Path, header: Sequence[str], blocks: Iterable[tuple[list[list[float]], Sequence[str]]]
) -> None:
    """Write long tables quickly. A block is columns of numbers, and the cells that end each row."""
    with _new_file(path) as file:
        _write(file, [header])
        for columns, texts in blocks:
            line = "%r," * len(columns) + csv_text([texts]).replace("%", "%%")
            file.write("".join(map(line.__mod__, zip(*columns, strict=True))))


@contextmanager
def _new_file(path: Path) -> Iterator[IO[str]]:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        yield file
