"""A user's corrections to `--blur`: regions to hide as well, and patches to leave out.

They are changes to what the models find, and not a list of all patches. So whatever an edit does
not name stays hidden, also in a later run with other models.
"""

import json
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.boxes import as_boxes, covered, iou
from detector.core.errors import DetectError
from detector.core.files import digest_of, seen_from, write_whole
from detector.core.parsing import four_numbers, member, number, numbered, parse_json, read_text
from detector.core.progress import log

if TYPE_CHECKING:
    from detector.pipeline.hide import Cover

FORMAT = 1
SAME_PATCH = 0.9  # IoU; other CPUs round a little differently
_KEY = "blur_edits"
_OF_OTHERS = "%s has boxes for pictures that are not in this run, such as %s."


class Edit(NamedTuple):
    """A region to hide for a span of time, or the patches of one object that is to stay sharp."""

    hide: tuple[float, ...] | None = None
    start: float = 0.0
    end: float = math.inf
    keep: tuple[tuple[float, ...], ...] = ()
    """Each row is a frame's time, and then a patch's box in that frame."""

    @staticmethod
    def parsed(item: Any, where: str) -> "Edit":
        if isinstance(item, dict) and "keep" in item:
            rows = numbered(item, "keep", where)
            if not all(isinstance(row, list) and len(row) == 5 for _, row in rows):
                raise DetectError(f'{where}: each row of "keep" is a time and a box.')
            return Edit(keep=tuple(tuple(number(x, at) for x in row) for at, row in rows))
        x1, y1, x2, y2 = box = four_numbers(item, "hide", where)
        start = number(item.get("start") or 0, where)
        end = math.inf if item.get("end") is None else number(item["end"], where)
        if x2 < x1 or y2 < y1 or end < start:
            raise DetectError(f"{where}: the box or its time ends before it starts.")
        return Edit(tuple(box), start, end)

    def written(self) -> dict[str, Any]:
        if self.hide is None:
            return {"keep": self.keep}
        return {
            "hide": self.hide,
            "start": self.start,
            "end": None if self.end == math.inf else self.end,
        }


class Edits:
    """The edits of one photo or clip."""

    def __init__(self, edits: Sequence[Edit] = ()) -> None:
        self.each, self._kept = tuple(edits), defaultdict[int, list[Sequence[float]]](list)
        for time, *box in (row for edit in edits for row in edit.keep):
            self._kept[round(1000 * time)].append(box)

    def hidden_at(self, time: float) -> Boxes:
        now = (e for e in self.each if e.start - 1e-3 < max(time, 0) < e.end + 1e-3)
        return as_boxes([edit.hide for edit in now if edit.hide])

    def is_kept(self, patches: Boxes, time: float) -> Array:
        """Mark the patches that the user has taken away."""
        kept = as_boxes(self._kept.get(round(1000 * time), []))
        return np.asarray((iou(patches, kept) > SAME_PATCH).any(axis=1))

    def applied(self, cover: "Cover", shown: Boxes, time: float) -> "Cover":
        """Return the final cover of a frame. `shown` are the boxes of its record."""
        if not self.each:
            return cover.including(shown)
        kept, added = self.is_kept(cover.boxes, time), self.hidden_at(time)
        gone = cover.boxes[kept]

        def stays(boxes: Boxes) -> Array:
            """A patch that is taken away takes with it the detection that it was made of."""
            return np.asarray(
                ~((covered(boxes, gone) > 0.8) & (iou(boxes, gone) > 0.3)).any(axis=1)
            )

        boxes, weak = cover.boxes[~kept], cover.weak
        cover = replace(
            cover, boxes=boxes, weak=weak[stays(weak.boxes)], given=cover.given or bool(len(added))
        )
        return cover.including(np.vstack([shown[stays(shown)], added]))


NO_EDITS = Edits()


def edits_path(out: Path) -> Path:
    """Return the file for the edits of a folder of hidden copies. It says where people are, so it
    lies beside that folder, and is not published with it."""
    whole = Path(os.path.abspath(out))  # noqa: PTH100
    return (out if out.name == whole.name else whole).with_name(f"{whole.name}.edits.json")


class EditsFile:
    """The edits of a run's sources. An entry has its source's digest, so that it follows a moved
    file, and is never applied to another picture of the same name."""

    def __init__(self, path: Path) -> None:
        self.path, self._entries = path, defaultdict[str, list[dict[str, Any]]](list)
        if not os.path.lexists(path):
            return
        document = parse_json(read_text(path), path)
        if number(member(document, _KEY, str(path)), str(path)) > FORMAT:
            raise DetectError(f"{path} is from a later version. Upgrade detect.")
        for where, entry in numbered(document, "sources", str(path)):
            edits = [Edit.parsed(item, at) for at, item in numbered(entry, "edits", where)]
            source = str(member(entry, "source", where))
            self._entries[Path(source).name].append(entry | {"source": source, "edits": edits})

    def of(self, source: Path) -> tuple[Edit, ...]:
        return self._edits_in(self._entry(source), source)

    def _edits_in(self, entry: dict[str, Any] | None, source: Path) -> tuple[Edit, ...]:
        if not entry and any(
            self._is_at(each, source) for each in self._entries.get(source.name, ())
        ):
            log.warning(
                "%s has changed since its edits in %s, so they are not used.", source, self.path
            )
        return tuple(entry["edits"]) if entry else ()

    def of_all(self, sources: Sequence[Path]) -> dict[Path, tuple[Edit, ...]]:
        """Return each source's edits, and name any entry that is of none, as it may be mistyped."""
        entries = {source: self._entry(source) for source in sources}
        used = set(map(id, entries.values()))
        if unused := [x for each in self._entries.values() for x in each if id(x) not in used]:
            log.warning(_OF_OTHERS, self.path, unused[0]["source"])
        return {source: self._edits_in(entry, source) for source, entry in entries.items()}

    def save(self, source: Path, edits: Sequence[Edit]) -> None:
        if not (entry := self._entry(source)):
            self._entries[source.name].append(entry := {})
        entry.update(
            source=seen_from(self.path.parent, source), sha256=digest_of(source), edits=edits
        )
        sources = [
            json.dumps(each | {"edits": [edit.written() for edit in each["edits"]]})
            for entries in self._entries.values()
            for each in entries
            if each["edits"]
        ]
        listed = ",\n".join(sources)
        write_whole(self.path, f'{{"{_KEY}": {FORMAT}, "sources": [\n{listed}\n]}}\n', durable=True)

    def _entry(self, source: Path) -> dict[str, Any] | None:
        if not (entries := self._entries.get(source.name)) or not os.path.isfile(source):
            return None
        digest = digest_of(source)
        same = [e for e in entries if e.get("sha256", digest * self._is_at(e, source)) == digest]
        return max(same, key=lambda entry: self._is_at(entry, source), default=None)

    def _is_at(self, entry: dict[str, Any], source: Path) -> bool:
        return os.path.realpath(self.path.parent / str(entry["source"])) == os.path.realpath(source)


def read_edits(files: Sequence[Path], sources: Sequence[Path]) -> Mapping[Path, Edits]:
    """Return each source's edits, from files of edits and from labels in any format."""
    from detector.datasets.label_file import LabelFile  # a plain run reads no labels

    edits = defaultdict[Path, list[Edit]](list)
    for path in files:
        if os.path.isfile(path) and f'"{_KEY}"' in LabelFile(path).head:
            found = EditsFile(path).of_all(sources)
        else:
            found = _labelled(path, sources)
        for source, each in found.items():
            edits[source] += each
    return {source: Edits(each) for source, each in edits.items() if each}


def _labelled(path: Path, sources: Sequence[Path]) -> dict[Path, tuple[Edit, ...]]:
    from detector.datasets.loading import read_dataset

    dataset = read_dataset(path, nearby=sources).require_valid()
    for line in dataset.describe_left_out(most=3):
        log.info("%s", line)
    real = {os.path.realpath(source): source for source in sources}
    found = {
        source: tuple(Edit(tuple(box)) for box in sample.boxes.tolist())
        for sample in dataset.samples
        if (source := real.get(os.path.realpath(sample.path)))
    }
    if others := [
        sample.path for sample in dataset.samples if os.path.realpath(sample.path) not in real
    ]:
        log.warning(_OF_OTHERS, path, others[0])
    if not found:
        raise DetectError(f"{path} has no labels for any of these pictures.")
    return found
