"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from detector.core.files import write_whole

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def to_cell(value: object) -> object:
    """Text that would run as a formula gets a leading apostrophe."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def from_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO()).writerows(map(to_cell, row) for row in rows)
    return text.getvalue()


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    write_whole(path, csv_text(rows))
