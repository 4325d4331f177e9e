"""A CSV of boxes: a header, then one row a box. A row with no box marks an empty image."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.parsing import at, flag, number, read_text
from detector.core.splits import split_named
from detector.core.spreadsheet import from_cell
from detector.datasets.entry import Box, Entry, Mark, centred
from detector.datasets.label_file import LabelFile

HEADER_WITHIN = 20  # lines
_SPELLINGS = {  # the first of each that the header has
    "image": "image filename file imagepath filepath path imagename imagefile img imgname imgpath "
    "photo picture imageid imgid source name",
    "label": "label class classname labelname category categoryname labels classes name object "
    "objectname type species tag classid categoryid labelid classindex cls",
    "x1": "x1 xmin minx xtl left x bboxx bboxxmin bboxx1",
    "y1": "y1 ymin miny ytl top y bboxy bboxymin bboxy1",
    "x2": "x2 xmax maxx xbr right bboxxmax bboxx2",
    "y2": "y2 ymax maxy ybr bottom bboxymax bboxy2",
    "x": "cx xc xcenter xcentre centerx centrex",
    "y": "cy yc ycenter ycentre centery centrey",
    "width": "bboxwidth boxwidth bboxw w width",
    "height": "bboxheight boxheight bboxh h height",
    "image_width": "imagewidth imgwidth",
    "image_height": "imageheight imgheight",
    "ignore": "ignore difficult",
    "crowd": "crowd iscrowd isgroupof",
    "split": "split subset set",
    "score": "score confidence conf",
}
_BOXES = (("x1", "y1", "x2", "y2"), ("x1", "y1", "width", "height"), ("x", "y", "width", "height"))
_NO_IMAGE = re.compile(r"(grand |sub)?(totals?|sum|mean|average|count):?|\W+", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]
    columns: dict[str, int]
    """By their meaning."""
    box: tuple[str, ...]

    @property
    def of_open_images(self) -> bool:
        return {"imageid", "labelname", "xmin"} <= set(self.names)


def find_header(text: str) -> Header | None:
    for count, line in enumerate(
        re.split(r"\r\n?|\n", text[:65536], maxsplit=HEADER_WITHIN)[:HEADER_WITHIN], 1
    ):
        for delimiter in (each for each in ",;\t|" if line.count(each) >= 4):
            names = [
                re.sub(r"\(.*\)|[^a-z0-9]", "", cell.lower()) for cell in line.split(delimiter)
            ]
            columns: dict[str, int] = {}
            for meaning, words in _SPELLINGS.items():
                found = (names.index(word) for word in words.split() if word in names)
                if (
                    column := next((n for n in found if n not in columns.values()), None)
                ) is not None:
                    columns[meaning] = column
            box = next((keys for keys in _BOXES if set(keys) <= columns.keys()), None)
            if box and "image" in columns:
                return Header(count, delimiter, names, columns, box)
    return None


def recognises(file: LabelFile) -> bool:
    header = find_header(file.head)
    return header is not None and not header.of_open_images


def read(file: LabelFile) -> list[Entry]:
    text = read_text(file.path)
    if not (header := find_header(text)):
        raise DetectError(f"{file.path}: expected a header row such as `image,x1,y1,x2,y2,label`.")
    entries: dict[str, Entry] = {}
    for where, cells in _rows(file, text, header):
        name, stated = cells["image"], cells.get("split")
        if _NO_IMAGE.fullmatch(name):
            raise DetectError(f"{where}: '{name}' is not an image's name. Remove the row.")
        entry = entries.setdefault(name, Entry(name, where))
        if stated and entry.split not in (None, split_named(stated)):
            raise DetectError(f"{where}: {name[:80]} is in two splits, {entry.split} and {stated}.")
        entry.split = entry.split or split_named(stated or "")
        _add_row(entry, cells, header.box, where)
    if "label" not in header.columns and len(header.names) > len(header.columns):
        unused = [
            name for n, name in enumerate(header.names) if name and n not in header.columns.values()
        ]
        heading = "Columns that are not used, though none names the class (call that one `label`)"
        file.left_out += [(heading, f"{file.path}: {name}") for name in unused]
    edges = [edge for entry in entries.values() for mark in entry.marks for edge in mark.box]
    if edges and max(edges) <= 1.5:  # no object is one pixel large
        for entry in entries.values():
            entry.shares = True
    return list(entries.values())


def _rows(file: LabelFile, text: str, header: Header) -> Iterator[tuple[str, dict[str, str]]]:
    lines = io.StringIO(text, newline=None)
    for _ in range(header.line - 1):
        next(lines)
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    try:
        names = [cell.strip() for cell in next(rows)]
        for row in rows:
            where, row = at(file.path, rows.line_num + header.line - 1), [c.strip() for c in row]
            if not any(row) or row == names:
                continue
            if any(row[len(names) :]):
                raise DetectError(f"{where}: the row has more cells than the header.")
            yield (
                where,
                {k: from_cell(row[i]) if i < len(row) else "" for k, i in header.columns.items()},
            )
    except csv.Error as error:
        raise DetectError(f"{at(file.path, rows.line_num)}: not CSV ({error}).") from error


def decimal(text: str, where: str) -> float:
    """A cell's number, which may have a decimal comma."""
    if "," in text and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise DetectError(f"{where}: the comma in {text} is ambiguous. Write it without one.")
    return number(text.replace(",", "."), where)


def _add_row(entry: Entry, cells: dict[str, str], keys: tuple[str, ...], where: str) -> None:
    def value(key: str) -> float:
        return decimal(cells[key], f"{where}, {key}")

    for size in (("image_width", "image_height"), ("width", "height")):
        if size[0] not in keys and all(cells.get(key) for key in size):
            entry.stated_size = value(size[0]), value(size[1])
            break
    if not any(cells[key] for key in keys):
        return
    a, b, c, d = map(value, keys)
    box: Box = (
        (a, b, c, d)
        if "x2" in keys
        else (a, b, a + c, b + d)
        if "x1" in keys
        else centred(a, b, c, d)
    )
    if (
        "x2" in keys
        and entry.stated_size
        and abs(entry.stated_size[0] - (c - a)) <= 1 >= abs(entry.stated_size[1] - (d - b))
    ):
        entry.stated_size = None  # those columns are the box's own
    crowd = flag(cells.get("crowd"), where) and cells["crowd"] != "-1"  # Open Images' "unknown"
    ignore = crowd or flag(cells.get("ignore"), where)
    score = value("score") if re.fullmatch(r"[-+.,\deE]+", cells.get("score", "")) else None
    entry.marks.append(Mark(box, as_label(cells.get("label")), where, ignore, crowd, score))
