"""`--proposals`: the boxes of a detections file, by image."""

from dataclasses import replace
from pathlib import Path

from detector.core.boxes import as_boxes
from detector.datasets.finder import NameIndex
from detector.results.records import read_records
from detector.running.search import Query
from detector.running.sources import Source


class Proposals:
    def __init__(self, path: Path) -> None:
        self._boxes: dict[Path, list[list[float]]] = {}
        for record in read_records(path):
            self._boxes.setdefault(Path(record.source), []).extend(record.found.boxes.tolist())
        self._index, self.used = NameIndex(self._boxes), False

    def job(self, source: Source) -> tuple[Source, Query]:
        image = Path(str(source.target))
        names = [
            name
            for name in self._index.closest(image.absolute())[0]
            if not (name.is_file() and image.is_file()) or name.samefile(image)
        ]
        self.used |= bool(names)
        if len(names) > 1:
            fault = f"The proposals for {image} could be those of {names[0]} or {names[1]}."
            return replace(source, fault=fault), Query()
        return source, Query(proposals=as_boxes(self._boxes[names[0]] if names else []))
