"""Open Images CSV: a table of normalised boxes, with class ids that another file maps to names."""

import re
from dataclasses import replace

from detector.core.detections import as_label
from detector.core.parsing import lines
from detector.datasets.entry import Entry
from detector.datasets.formats import table
from detector.datasets.label_file import LabelFile

_ROW = re.compile(r'"?([^\s",;|]+)\s*"?\s*[,;\t|]\s*"?(.+?)"?')
_NAMES = ("*class-descriptions*.csv", "classes.csv")


def recognises(file: LabelFile) -> bool:
    header = table.find_header(file.head)
    return header is not None and header.of_open_images


def read(file: LabelFile) -> list[Entry]:
    entries, names, folder = table.read(file), dict[str, str](), file.path.absolute().parent
    folders = folder, folder.parent / "metadata", folder.parent
    for path in (p for each in folders for pattern in _NAMES for p in sorted(each.glob(pattern))):
        rows = filter(None, (_ROW.fullmatch(line) for _, line in lines(path)))
        names = {row[1].casefold(): as_label(row[2]) for row in rows} | names
    for entry in entries:
        for n, mark in enumerate(entry.marks):
            entry.marks[n] = replace(mark, label=names.get(mark.label.casefold(), mark.label))
    return entries
