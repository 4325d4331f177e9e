"""CSV with no header: Google AutoML's, or rows of an image's name, four numbers and a class.

The four numbers may be two corners, a corner and a size, or a centre and a size. The file is read
only if exactly one of those box formats puts every box inside its image.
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
from detector.datasets.entry import Box, Entry, Mark, around, centred, from_corner
from detector.datasets.formats import table
from detector.datasets.label_file import AmbiguousTableError, LabelFile
from detector.media.folders import is_image

_AUTOML_SETS = {"train", "training", "validate", "validation", "test", "unassigned", ""}
_BOX_FORMATS: dict[str, Callable[[float, float, float, float], Box]] = {
    "x1,y1,x2,y2": lambda *corners: corners,
    "x,y,width,height": from_corner,
    "cx,cy,width,height": centred,
}
_TITLE_BYTES = 1 << 16
_SLACK = 0.02  # the fraction of an image's side by which a box may pass its edge


def _first_row(text: str) -> tuple[int, str] | None:
    """Return how many lines, such as a title, precede the first row of boxes, and its delimiter."""
    for above, line in enumerate(text[:_TITLE_BYTES].splitlines()[: table.HEADER_WITHIN]):
        for delimiter in ";\t|,":
            name, *cells = _without_split([c.strip('" ') for c in line.split(delimiter)]) or [""]
            numbers = sum(_is_decimal(cell) or not cell for cell in cells)
            if numbers >= 3 and len(cells) >= 4 and is_image(Path(name)):
                return above, delimiter
    return None


def _without_split(row: list[str]) -> list[str]:
    """Drop AutoML's leading split column, so that the row starts with the image's name."""
    return row[1:] if row[0].lower() in _AUTOML_SETS else row


def _is_decimal(cell: str) -> bool:
    return is_number(cell.replace(",", "."))


def recognises(file: LabelFile) -> bool:
    return _first_row(file.head) is not None and not table.find_header(file.head)


def read(file: LabelFile) -> list[Entry]:
    text, entries = read_text(file.path), dict[str, Entry]()
    above, delimiter = _first_row(text) or (0, ",")
    lines = list(io.StringIO(text, newline=None))
    for count, line in enumerate(lines[:above], 1):
        if sum(bool(cell.strip()) for cell in line.split(delimiter)) > 4:
            raise AmbiguousTableError(
                f"{at(file.path, count)}: we do not know these columns. Name them as in "
                "`image,x1,y1,x2,y2,label`."
            )
    rows = csv.reader(["\n"] * above + lines[above:], delimiter=delimiter)
    try:
        for row in ([cell.strip() for cell in row] for row in rows if "".join(row).strip()):
            where, (name, *cells) = at(file.path, rows.line_num), _without_split(row) or [""]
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
    if unread := [entry for entry in entries.values() if entry.marks and not entry.normalised]:
        _infer_box_format(unread, file)
    return list(entries.values())


def _add_row(entry: Entry, cells: list[str], where: str) -> None:
    """Add one row's box. Unless it is AutoML's, it holds raw numbers until `_infer_box_format`."""

    def numbers(texts: list[str]) -> list[float]:
        return [table.decimal(text, where) for text in texts]

    if len(cells) in (7, 8, 9) and not _is_decimal(cells[0]) and cells[5]:
        values, entry.normalised = numbers([cell for cell in cells[1:] if cell]), True
        if len(values) in (4, 8) and max(values) <= 1.5:
            box = around(zip(values[::2], values[1::2], strict=True))
            return entry.marks.append(Mark(box, as_label(cells[0]), where))
    text_at = [n for n, cell in enumerate(cells) if not _is_decimal(cell)]
    if (len(cells), text_at) not in ((4, []), (5, [0]), (5, [4])):
        raise AmbiguousTableError(
            f"{where}: with no header row, we cannot tell which of its {len(cells) + 1} columns "
            "are the box and the class. Add one, such as `image,x1,y1,x2,y2,label`."
        )
    a, b, c, d = numbers([cell for n, cell in enumerate(cells) if n not in text_at])
    entry.marks.append(Mark((a, b, c, d), as_label(cells[text_at[0]] if text_at else None), where))


def _infer_box_format(entries: list[Entry], file: LabelFile) -> None:
    """Convert the raw numbers to corners, using the only box format that fits every image."""
    normalised = max(max(mark.box) for entry in entries for mark in entry.marks) <= 1.5
    size_of = cache(lambda name: file.size_of(name) or (math.inf, math.inf))

    def fits(box: Box, name: str) -> bool:
        (x1, y1, x2, y2), (width, height) = box, (1, 1) if normalised else size_of(name)
        starts = x1 >= -_SLACK * width and y1 >= -_SLACK * height and x1 < x2 and y1 < y2
        return starts and x2 <= (1 + _SLACK) * width and y2 <= (1 + _SLACK) * height

    possible = [
        columns
        for columns, to_box in _BOX_FORMATS.items()
        if all(fits(to_box(*mark.box), entry.name) for entry in entries for mark in entry.marks)
    ]
    if len(possible) != 1:
        raise AmbiguousTableError(
            f"{file.path} has no header row, and its four numbers could be "
            f"{' or '.join(possible or _BOX_FORMATS)}. Add one that says which, such as "
            "`image,x1,y1,x2,y2,label`."
        )
    for entry in entries:
        entry.marks = [replace(m, box=_BOX_FORMATS[possible[0]](*m.box)) for m in entry.marks]
        entry.normalised = normalised
