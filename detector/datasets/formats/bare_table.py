"""A CSV with no header: Google AutoML's, or an image's name with four numbers and a class.

Four bare numbers may be two corners, a corner and a size, or a centre and a size. They are read
only if just one of those puts every box inside its image.
"""

import csv
import io
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import at, is_number, read_text
from detector.core.splits import split_named
from detector.datasets.entry import Box, Entry, Mark, around, centred
from detector.datasets.formats import table
from detector.datasets.label_file import LabelFile, UnclearError
from detector.media.folders import is_image

_AUTOML_SETS = {"train", "training", "validate", "validation", "test", "unassigned", ""}
_READINGS: dict[str, Callable[[float, float, float, float], Box]] = {
    "x1,y1,x2,y2": lambda *corners: corners,
    "x,y,width,height": lambda x, y, width, height: (x, y, x + width, y + height),
    "cx,cy,width,height": centred,
}
_TITLE_BYTES = 1 << 16
_SLACK = 0.02  # of an image's side, by which a box may pass its edge


def _first_row(text: str) -> tuple[int, str] | None:
    """The number of lines above the first row of boxes, such as a title, and the delimiter."""
    for above, line in enumerate(text[:_TITLE_BYTES].splitlines()[: table.HEADER_WITHIN]):
        for delimiter in ";\t|,":
            name, *cells = _from_the_name([c.strip('" ') for c in line.split(delimiter)]) or [""]
            numbers = sum(is_number(cell.replace(",", ".")) or not cell for cell in cells)
            if numbers >= 3 and len(cells) >= 4 and is_image(Path(name)):
                return above, delimiter
    return None


def _from_the_name(row: list[str]) -> list[str]:
    return row[1:] if row[0].lower() in _AUTOML_SETS else row


def recognises(file: LabelFile) -> bool:
    return _first_row(file.head) is not None and not table.find_header(file.head)


def read(file: LabelFile) -> list[Entry]:
    text, entries = read_text(file.path), dict[str, Entry]()
    above, delimiter = _first_row(text) or (0, ",")
    lines = list(io.StringIO(text, newline=None))
    for count, line in enumerate(lines[:above], 1):
        if sum(bool(cell.strip()) for cell in line.split(delimiter)) > 4:
            raise UnclearError(
                f"{at(file.path, count)}: we do not know these columns. Name them as in "
                "`image,x1,y1,x2,y2,label`."
            )
    rows = csv.reader(["\n"] * above + lines[above:], delimiter=delimiter)
    try:
        for row in ([cell.strip() for cell in row] for row in rows if "".join(row).strip()):
            where, (name, *cells) = at(file.path, rows.line_num), _from_the_name(row) or [""]
            if not is_image(Path(name)):
                raise DetectError(f"{where}: '{name[:80]}' is not an image's name. Remove the row.")
            while cells and not cells[-1]:
                cells.pop()
            entry = entries.setdefault(name, Entry(name, where))
            if row[0] != name:
                entry.split = split_named(row[0].lower().replace("validate", "validation"))
            if cells:
                _add_row(entry, cells, where)
    except csv.Error as error:
        raise DetectError(f"{at(file.path, rows.line_num)}: not CSV ({error}).") from error
    if unread := [entry for entry in entries.values() if entry.marks and not entry.shares]:
        _read_numbers(unread, file)
    return list(entries.values())


def _add_row(entry: Entry, cells: list[str], where: str) -> None:
    """Until `_read_numbers`, a mark's box holds the four numbers as they stand."""

    def numbers(texts: list[str]) -> list[float]:
        return [table.decimal(text, where) for text in texts]

    if len(cells) in (7, 8, 9) and not is_number(cells[0].replace(",", ".")) and cells[5]:
        values, entry.shares = numbers([cell for cell in cells[1:] if cell]), True
        if len(values) in (4, 8) and max(values) <= 1.5:
            box = around(zip(values[::2], values[1::2], strict=True))
            return entry.marks.append(Mark(box, as_label(cells[0]), where))
    words = [n for n, cell in enumerate(cells) if not is_number(cell.replace(",", "."))]
    if (len(cells), words) not in ((4, []), (5, [0]), (5, [4])):
        raise UnclearError(
            f"{where}: with no header row, we cannot tell which of its {len(cells) + 1} columns "
            "are the box and the class. Add one, such as `image,x1,y1,x2,y2,label`."
        )
    a, b, c, d = numbers([cell for n, cell in enumerate(cells) if n not in words])
    entry.marks.append(Mark((a, b, c, d), as_label(cells[words[0]] if words else None), where))


def _read_numbers(entries: list[Entry], file: LabelFile) -> None:
    shares = max(value for entry in entries for mark in entry.marks for value in mark.box) <= 1.5
    size_of = cache(lambda name: (1, 1) if shares else file.size_of(name) or (math.inf, math.inf))

    def fits(box: Box, name: str) -> bool:
        (x1, y1, x2, y2), (width, height) = box, size_of(name)
        starts = x1 >= -_SLACK * width and y1 >= -_SLACK * height and x1 < x2 and y1 < y2
        return starts and x2 <= (1 + _SLACK) * width and y2 <= (1 + _SLACK) * height

    possible = [
        columns
        for columns, reading in _READINGS.items()
        if all(fits(reading(*mark.box), entry.name) for entry in entries for mark in entry.marks)
    ]
    if len(possible) != 1:
        raise UnclearError(
            f"{file.path} has no header row, and its four numbers could be "
            f"{' or '.join(possible or _READINGS)}. Add one that says which, such as "
            "`image,x1,y1,x2,y2,label`."
        )
    for entry in entries:
        entry.marks = [replace(m, box=_READINGS[possible[0]](*m.box)) for m in entry.marks]
        entry.shares = shares
