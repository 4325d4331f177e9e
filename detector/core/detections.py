"""What a detector finds in one image."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detector.core.arrays import Array, Boxes
from detector.core.boxes import as_boxes
from detector.core.errors import DetectError

UNNAMED = "object"
"""The label of a box whose file gives it none."""

NO_ID = -1
ABSENT: dict[str, Any] = {
    "class_ids": NO_ID,
    "detected_as": "",
    "class_scores": np.nan,
    "ids": NO_ID,
    "bridged": False,
    "frame_labels": "",
}
"""The value that each optional column holds in a row that has none."""
_TYPES = {"scores": float, "labels": str} | {name: type(value) for name, value in ABSENT.items()}
SINGULAR = {
    "scores": "score",
    "labels": "label",
    "class_ids": "class_id",
    "detected_as": "detected_as",
    "class_scores": "class_score",
    "ids": "id",
    "bridged": "bridged",
    "frame_labels": "frame_label",
}
"""The name that each column, other than `boxes`, has in a single row."""


def as_label(written: object) -> str:
    """Normalise a class name, so that it does not matter how its accents were composed."""
    return unicodedata.normalize("NFC", "" if written is None else str(written)).strip() or UNNAMED


@dataclass(frozen=True)
class Detection:
    """One row of `Detections`, in plain values. It unpacks as box, score and label."""

    box: list[float]
    score: float
    label: str
    class_id: int | None = None
    detected_as: str | None = None
    class_score: float | None = None
    id: int | None = None
    bridged: bool = False
    frame_label: str | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.box, self.score, self.label))


@dataclass(frozen=True, eq=False, init=False)
class Detections:
    """Read-only parallel arrays: `boxes` (n, 4), `scores` (n,) and `labels` (n,) of str.

    The other columns are None unless something has filled them.

    >>> found = detector.Detections([[0, 0, 9, 9], [5, 5, 30, 40]], [0.2, 0.9], ["cat", "dog"])
    >>> [each.label for each in found[found.scores > 0.5]]
    ['dog']
    """

    boxes: Boxes
    scores: Array
    labels: Array
    class_ids: Array | None = None
    """The index of each label in the model's labels."""
    detected_as: Array | None = None
    """The detector's labels, where a classifier has given `labels`."""
    class_scores: Array | None = None
    """The scores of the classifier that has given `labels`."""
    ids: Array | None = None
    """The track ids."""
    bridged: Array | None = None
    """True for a box that only fills a track's gap."""
    frame_labels: Array | None = None
    """An object's label in this frame, where that differs from its track's label."""

    def __init__(
        self,
        boxes: ArrayLike = (),
        scores: ArrayLike = (),
        labels: ArrayLike = (),
        **more: ArrayLike | None,
    ) -> None:
        self._fill({}, {"boxes": boxes, "scores": scores, "labels": labels, **more})

    def _fill(self, checked: dict[str, Array], given: dict[str, Any]) -> "Detections":
        columns = vars(self)
        columns.update(checked)
        for name, column in given.items():
            if name == "boxes":
                columns[name] = as_boxes(column)
            elif name not in _TYPES:
                raise DetectError(f"Detections have no column '{name}'.")
            elif column is None and name in ABSENT:
                columns.pop(name, None)
            else:
                columns[name] = np.array(column, _TYPES[name]).reshape(-1)
        if given and len(set(map(len, columns.values()))) != 1:
            raise DetectError("Boxes, scores and labels must have the same length.")
        for array in columns.values():
            array.setflags(write=False)
        return self

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        """Return the rows that an integer, slice, mask or index array selects."""
        rows = np.arange(len(self))[index].reshape(-1)
        return _blank()._fill({name: each[rows] for name, each in vars(self).items()}, {})

    def __iter__(self) -> Iterator[Detection]:
        rows = zip(self.boxes.tolist(), self.rows(), strict=True)
        return (Detection(box, **row) for box, row in rows)

    def rows(self) -> list[dict[str, Any]]:
        """Return each row as a dict, without its box and without its `ABSENT` values."""
        rows = [dict[str, Any]() for _ in range(len(self))]
        for name, key in SINGULAR.items():
            if (column := getattr(self, name)) is not None:
                for row, value in zip(rows, column.tolist(), strict=True):
                    if name not in ABSENT or value == value != ABSENT[name]:
                        row[key] = value
        return rows

    def columns(self) -> dict[str, Array]:
        """Return x1, y1, x2, y2, score, label and the filled columns, for `pandas.DataFrame`."""
        edges = dict(zip(("x1", "y1", "x2", "y2"), self.boxes.T, strict=True))
        return edges | {key: vars(self)[n] for n, key in SINGULAR.items() if n in vars(self)}

    def numbered(self, labels: Sequence[str]) -> "Detections":
        """Return a copy whose `class_ids` are indices into `labels`."""
        indices = {label: index for index, label in enumerate(labels)}
        return self.with_columns(class_ids=[indices.get(x, NO_ID) for x in self.labels.tolist()])

    def __add__(self, other: "Detections") -> "Detections":
        return Detections.concatenate([self, other])

    def with_columns(self, **columns: Any) -> "Detections":
        """Return a copy in which these columns are added or replaced."""
        return _blank()._fill(vars(self), columns)

    def best_first(self) -> "Detections":
        return self[np.argsort(-self.scores, kind="stable")]

    @staticmethod
    def concatenate(parts: Iterable["Detections"]) -> "Detections":
        """Join detections. A part that lacks a column gets that column's `ABSENT` value."""
        listed = list(parts)
        if len(listed) == 1:
            return listed[0]

        def column(part: Detections, name: str) -> Any:
            return vars(part)[name] if name in vars(part) else np.full(len(part), ABSENT[name])

        names = {name for part in listed for name in vars(part)}
        return Detections(**{n: np.concatenate([column(p, n) for p in listed]) for n in names})


def _blank() -> Detections:
    return object.__new__(Detections)
