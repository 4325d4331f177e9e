"""A CSV of boxes: a header, then one row a box. A row with no box marks an empty image."""

import csv
import io
import re
from pathlib import Path

from detector.core.errors import DetectError
from detector.core.parsing import at, flag, number, read_text
from detector.core.spreadsheet import from_cell
from detector.datasets.entry import UNNAMED, Entry, Mark
from detector.datasets.finder import ImageFinder
from detector.media.folders import is_image

_HEADER_WITHIN = 20  # lines
_SPELLINGS = {
    "image": "image filename file path source imagepath filepath imagename imagefile img imageid",
    "label": "label class classname labelname category name",
    "x1": "x1 xmin left x bboxx",
    "y1": "y1 ymin top y bboxy",
    "x2": "x2 xmax right",
    "y2": "y2 ymax bottom",
    "width": "bboxwidth boxwidth w width",
    "height": "bboxheight boxheight h height",
    "image_width": "imagewidth",
    "image_height": "imageheight",
    "ignore": "ignore difficult",
    "crowd": "crowd iscrowd",
    "split": "split",
}


def find_header(text: str) -> tuple[int, str, dict[str, int]] | None:
    """The header's line number, the delimiter, and the columns by their meaning."""
    for count, line in enumerate(text[:65536].splitlines()[:_HEADER_WITHIN], 1):
        for delimiter in ",;\t|":
            names = [re.sub(r"[^a-z0-9]", "", cell.lower()) for cell in line.split(delimiter)]
            columns = {
                meaning: names.index(word)
                for meaning, words in _SPELLINGS.items()
                for word in reversed(words.split())
                if word in names
            }
            has = columns.keys()
            if has >= {"image", "x1", "y1"} and (has >= {"x2", "y2"} or has >= {"width", "height"}):
                return count, delimiter, columns
    return None


def read(path: Path, finder: ImageFinder) -> list[Entry]:
    text = read_text(path)
    if not (header := find_header(text)):
        raise DetectError(f"{path}: expected a header row such as `image,x1,y1,x2,y2,label`.")
    header_line, delimiter, columns = header
    rows = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    entries: dict[str, Entry] = {}
    names: list[str] = []
    try:
        for row in rows:
            where, row = at(path, rows.line_num), [cell.strip() for cell in row]
            if rows.line_num == header_line:
                names = row
            if rows.line_num <= header_line or not any(row) or row == names:
                continue
            if any(row[len(names) :]):
                raise DetectError(f"{where}: the row has more cells than the header.")
            cells = {key: from_cell(row[i]) if i < len(row) else "" for key, i in columns.items()}
            if cells["image"] not in entries:
                image = finder.named(cells["image"], path, where)
                if not (is_image(image) or image.is_file()):
                    raise DetectError(f"{where}: '{cells['image'][:80]}' is not an image's name.")
                entries[cells["image"]] = Entry(image, where, split=cells.get("split") or None)
            _add_row(entries[cells["image"]], cells, where)
    except csv.Error as error:
        raise DetectError(f"{at(path, rows.line_num)}: not CSV ({error}).") from error
    return list(entries.values())


def _add_row(entry: Entry, cells: dict[str, str], where: str) -> None:
    def value(key: str) -> float:
        text = cells[key]
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
            raise DetectError(f"{where}: the comma in {text} is ambiguous. Write it without one.")
        return number(text.replace(",", "."), f"{where}, {key}")

    by_corners = "x2" in cells and "y2" in cells
    far = ("x2", "y2") if by_corners else ("width", "height")
    size = (
        ("width", "height") if by_corners and "width" in cells else ("image_width", "image_height")
    )
    if all(cells.get(key) for key in size):
        entry.stated_size = value(size[0]), value(size[1])
    if not any(cells[key] for key in ("x1", "y1", *far)):
        return
    x1, y1, x2, y2 = map(value, ("x1", "y1", *far))
    box = (x1, y1, x2, y2) if by_corners else (x1, y1, x1 + x2, y1 + y2)
    crowd = flag(cells.get("crowd"), where)
    ignore = crowd or flag(cells.get("ignore"), where)
    entry.marks.append(Mark(box, cells.get("label") or UNNAMED, where, ignore, crowd))
