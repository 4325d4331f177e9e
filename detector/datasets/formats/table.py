"""CSV with a header, then one row per box. A row with no box marks an image with no objects."""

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
from detector.datasets.entry import Entry, Mark, centred, from_corner
from detector.datasets.label_file import LabelFile

HEADER_WITHIN = 20  # lines
_SPELLINGS = {  # the names of each column, in order of preference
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
_NOT_IN_NAME = re.compile(r"\(.*\)|[^a-z0-9]")


@dataclass(frozen=True)
class Header:
    """A table's header row, and what its columns mean."""

    line: int
    delimiter: str
    names: list[str]
    columns: dict[str, int]
    """The index of each column, by its key in `_SPELLINGS`."""
    box: tuple[str, ...]
    """The keys of the four columns that give the box."""

    @property
    def of_open_images(self) -> bool:
        return {"imageid", "labelname", "xmin"} <= set(self.names)


def find_header(text: str) -> Header | None:
    """Find the first line near the top that names an image column and four box columns."""
    lines = re.split(r"\r\n?|\n", text[:65536], maxsplit=HEADER_WITHIN)[:HEADER_WITHIN]
    for count, line in enumerate(lines, 1):
        for delimiter in (each for each in ",;\t|" if line.count(each) >= 4):
            names = [_NOT_IN_NAME.sub("", cell.lower()) for cell in line.split(delimiter)]
            columns: dict[str, int] = {}
            for meaning, spellings in _SPELLINGS.items():
                found = (names.index(name) for name in spellings.split() if name in names)
                if free := [n for n in found if n not in columns.values()]:
                    columns[meaning] = free[0]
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
        used = header.columns.values()
        unused = [name for n, name in enumerate(header.names) if name and n not in used]
        heading = "Columns that are not used, though none names the class (call that one `label`)"
        file.left_out += [(heading, f"{file.path}: {name}") for name in unused]
    edges = [edge for entry in entries.values() for mark in entry.marks for edge in mark.box]
    if edges and max(edges) <= 1.5:  # these cannot be pixels, as no object is that small
        for entry in entries.values():
            entry.normalised = True
    return list(entries.values())


def _rows(file: LabelFile, text: str, header: Header) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each data row's location, and its cells keyed by their meaning."""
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
            columns = header.columns.items()
            yield where, {key: from_cell(row[n]) if n < len(row) else "" for key, n in columns}
    except csv.Error as error:
        raise DetectError(f"{at(file.path, rows.line_num)}: not CSV ({error}).") from error


def decimal(text: str, where: str) -> float:
    """Parse a cell's number, which may have a decimal comma."""
    if "," in text and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise DetectError(f"{where}: the comma in {text} is ambiguous. Write it without one.")
    return number(text.replace(",", "."), where)


def _add_row(entry: Entry, cells: dict[str, str], keys: tuple[str, ...], where: str) -> None:
    """Add a row's box and stated image size to `entry`. `keys` are the box's columns."""

    def value(key: str) -> float:
        return decimal(cells[key], f"{where}, {key}")

    for size in (("image_width", "image_height"), ("width", "height")):
        if size[0] not in keys and all(cells.get(key) for key in size):
            entry.stated_size = value(size[0]), value(size[1])
            break
    if not any(cells[key] for key in keys):
        return
    a, b, c, d = map(value, keys)
    if "x2" in keys:
        box, stated = (a, b, c, d), entry.stated_size
        if stated and abs(stated[0] - (c - a)) <= 1 and abs(stated[1] - (d - b)) <= 1:
            entry.stated_size = None  # those columns hold the box's size, not the image's
    else:
        box = from_corner(a, b, c, d) if "x1" in keys else centred(a, b, c, d)
    crowd = flag(cells.get("crowd"), where) and cells["crowd"] != "-1"  # Open Images' "unknown"
    ignore = crowd or flag(cells.get("ignore"), where)
    score = value("score") if re.fullmatch(r"[-+.,\deE]+", cells.get("score", "")) else None
    entry.marks.append(Mark(box, as_label(cells.get("label")), where, ignore, crowd, score))
