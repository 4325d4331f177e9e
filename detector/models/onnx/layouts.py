"""Tells which kind of YOLO a graph is, and decodes its output into boxes.

| Layout | Output | A row holds |
|---|---|---|
| YOLOv8, 11 and later | (4 + classes, cells) | Centre and size in pixels, then class scores |
| YOLOv5 | (3 x cells, 5 + classes) | Centre and size in pixels, objectness, class scores |
| YOLOX | (cells, 5 + classes) | The same, but as offsets from the cell, and logarithms |
| With NMS built in | (300, 6) | Two corners, the score and the class |
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.jit import small_kernel

LOWEST_SCORE = 0.001  # the makers score their own models from here; lower adds no AP
STRIDES = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)  # usual, P6, P2 and tiny models
LARGEST_LOG_SIZE = 12  # no YOLOX output is this large, unless it is in pixels already
SHARES = 2  # if no coordinate is over this, they are shares of the picture, and not pixels

Size = tuple[int, int]


class UnknownLayoutError(Exception):
    """The message says what is wrong, or is empty if the shapes say it all."""


@dataclass(frozen=True)
class Layout:
    """How to feed one kind of graph, and how to read its first output."""

    name: str
    classes: int
    """It is 0 if the output does not tell."""
    transposed: bool = False
    """Each candidate is a column, and not a row."""
    objectness: bool = False
    strides: tuple[int, ...] = ()
    """If there are any, boxes are relative to the cells of grids with these strides."""
    suppressed: bool = False
    yolox: bool = False
    """It takes BGR from 0 to 255, at the top left. The others take RGB from 0 to 1, centred."""

    def decode(self, output: Array, size: Size) -> tuple[Boxes, Array, Array]:
        """Return the candidates' boxes in the input's pixels, their scores and their classes."""
        table = output.T if self.transposed else output
        bound = table[:, 4] if self.objectness or self.suppressed else table[:, 4:].max(axis=1)
        numbers = (bound.astype(np.float32) >= LOWEST_SCORE).nonzero()[0]
        rows = table[numbers].astype(np.float32, copy=False)
        if self.suppressed:
            return rows[:, :4].astype(float), rows[:, 4], rows[:, 5].astype(int)
        cells = _cells(size, self.strides)[numbers] if self.strides else np.zeros((0, 3), int)
        return _decoded(np.ascontiguousarray(rows), 4 + self.objectness, cells)


@small_kernel
def _decoded(rows: Array, first: int, cells: Array) -> tuple[Boxes, Array, Array]:
    """Decode rows whose class scores start at column `first`. With `cells`, boxes are offsets."""
    boxes, scores = np.empty((len(rows), 4)), np.empty(len(rows), np.float32)
    classes, count = np.empty(len(rows), np.intp), 0
    for i in range(len(rows)):
        row, best, top = rows[i], first, rows[i, first]
        for column in range(first + 1, len(row)):
            if row[column] > top:
                best, top = column, row[column]
        scores[count], classes[count] = top * row[4] if first > 4 else top, best - first
        if scores[count] >= LOWEST_SCORE:
            for axis in range(2):
                centre, side = np.float64(row[axis]), np.float64(row[2 + axis])
                if len(cells):
                    stride = cells[i, 2]
                    centre, side = (centre + cells[i, axis]) * stride, np.exp(side) * stride
                boxes[count, axis], boxes[count, 2 + axis] = centre - side / 2, centre + side / 2
            count += 1
    return boxes[:count], scores[:count], classes[:count]


def layout_of(
    output: Array, size: Size, metadata: Mapping[str, str], operators: Collection[str], named: int
) -> Layout:
    """Choose the layout of a graph that gave this first `output` for one picture of `size`.

    `named` is the number of class names that came with it, or 0. Where the shape fits no layout,
    or its values do not, this raises `UnknownLayoutError`.
    """
    if (task := metadata.get("task", "detect")) != "detect":
        raise UnknownLayoutError(f"Its task is '{task[:20]}'.")
    if "detr" in (metadata.get("head", "") + metadata.get("description", "")).lower():
        raise UnknownLayoutError("It is a DETR.")
    if output.ndim != 2 or output.dtype.kind != "f":
        raise UnknownLayoutError
    layout = _by_shape(output, size, metadata, operators, named)
    table = (output.T if layout.transposed else output).astype(np.float32)
    chances = table[:, 4:5] if layout.suppressed else table[:, 4:]
    if not ((chances >= 0) & (chances <= 1.01)).all():  # 8-bit graphs can round past 1
        raise UnknownLayoutError(
            "Where its scores would be, it has values that are not from 0 to 1."
        )
    if not layout.strides and 0 < np.abs(table[:, :4]).max(initial=0) <= SHARES:
        raise UnknownLayoutError("Its boxes are not in pixels.")
    if layout.suppressed and not np.array_equal(table[:, 5], table[:, 5].round().clip(0)):
        raise UnknownLayoutError("Its last column does not hold classes.")
    if layout.transposed and "task" not in metadata and {"Sin", "Cos"} <= set(operators):
        raise UnknownLayoutError("Its boxes are rotated.")
    return layout


def _by_shape(
    output: Array, size: Size, metadata: Mapping[str, str], operators: Collection[str], named: int
) -> Layout:
    (rows, cols), grids = output.shape, {len(_cells(size, each)): each for each in STRIDES}
    stated = metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", "")
    has_anchors = rows % 3 == 0 and rows // 3 in grids
    if cols == 6 and (stated or not (rows in grids or has_anchors)):
        return Layout("YOLO with its own NMS", 0, suppressed=True)
    if stated:  # then even a table of the usual shape has corners, and not centres
        raise UnknownLayoutError
    if rows > 4 and (cols in grids or (named and rows == 4 + named)):
        return Layout("YOLOv8 or later", rows - 4, transposed=True)
    if cols > 5 and rows in grids:
        if output[:, 2:4].max() <= LARGEST_LOG_SIZE:
            return Layout("YOLOX", cols - 5, objectness=True, strides=grids[rows], yolox=True)
        # In pixels it has the shape of a transposed YOLOv8, which takes no exponential.
        if cols == 5 + named or ("Exp" in operators and cols != 4 + named):
            return Layout("YOLOX", cols - 5, objectness=True, yolox=True)
    elif cols > 5 and (has_anchors or cols == 5 + named):
        return Layout("YOLOv5", cols - 5, objectness=True)
    raise UnknownLayoutError


@lru_cache(32)
def _cells(size: Size, strides: tuple[int, ...]) -> Array:
    """Return each cell's x, y and stride, in the order of a graph's output."""
    grids = [
        np.indices((-(-size[1] // s), -(-size[0] // s))).reshape(2, -1)[::-1].T for s in strides
    ]
    return np.vstack([np.insert(g, 2, s, axis=1) for g, s in zip(grids, strides, strict=True)])
