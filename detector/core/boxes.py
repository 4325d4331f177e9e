"""Box geometry. Every box is x1, y1, x2, y2, with the far edge excluded."""

import numpy as np
from numpy.typing import ArrayLike

from detector.core.arrays import Array, Boxes
from detector.core.errors import DetectError

_TURNS = np.eye(2), np.array([[0, -1], [1, 0]]), -np.eye(2), np.array([[0, 1], [-1, 0]])
_MIRRORS = np.eye(2), np.diag([-1, 1])
ORIENTATIONS = np.array([turn @ mirror for mirror in _MIRRORS for turn in _TURNS])
"""The four quarter turns, and then their mirror images, as 2x2 matrices."""


def as_boxes(boxes: ArrayLike) -> Boxes:
    """Convert any sequence of boxes, even an empty one, to an (n, 4) array."""
    try:
        array = np.array(boxes, np.float64)
    except (TypeError, ValueError) as error:
        raise DetectError(f"Boxes are rows of four numbers ({error}).") from error
    if array.size and array.shape[-1:] != (4,):
        raise DetectError(f"Boxes are rows of x1, y1, x2, y2, not an array of shape {array.shape}.")
    return array.reshape(-1, 4)


def sizes(boxes: Boxes) -> Array:
    """Return the (n, 2) widths and heights."""
    return boxes[:, 2:] - boxes[:, :2]


def centres(boxes: Boxes) -> Array:
    """Return the (n, 2) x and y of the centres."""
    return (boxes[:, 2:] + boxes[:, :2]) / 2


def around(centre: Array, size: Array) -> Boxes:
    """Return the boxes that have these (n, 2) centres and sizes."""
    return np.concatenate([centre - size / 2, centre + size / 2], axis=-1)


def areas(boxes: Boxes) -> Array:
    return np.asarray(sizes(boxes).prod(axis=1))


def clip(boxes: Boxes, width: float, height: float) -> Boxes:
    return np.minimum(np.maximum(boxes, 0), (width, height, width, height))


def intersections(a: Boxes, b: Boxes) -> Array:
    """Return the (len(a), len(b)) areas of intersection."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    return np.asarray(np.maximum(sides[:, :, 0], 0) * np.maximum(sides[:, :, 1], 0))


def iou(a: Boxes, b: Boxes) -> Array:
    """Return the (len(a), len(b)) intersection over union. It is 0 between empty boxes."""
    shared = intersections(a, b)
    return _ratio(shared, areas(a)[:, None] + areas(b) - shared)


def covered(a: Boxes, b: Boxes) -> Array:
    """Return the (len(a), len(b)) fraction of each box of `a` that is inside each box of `b`."""
    return _ratio(intersections(a, b), areas(a)[:, None])


def _ratio(part: Array, whole: Array) -> Array:
    return np.asarray(np.divide(part, whole, out=np.zeros_like(part), where=whole > 0))


def scaled(boxes: Boxes, factor: float) -> Boxes:
    """Scale each box about its centre."""
    return around(centres(boxes), sizes(boxes) * factor)


def mirrored(boxes: Boxes, width: float) -> Boxes:
    """Return the boxes as they lie in the mirror image of a picture of this width."""
    return np.asarray(boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0))


def moves(boxes: Boxes, targets: Boxes) -> Array:
    """Return the (n, 4) regression offsets from each box to its target.

    They are the centre's shift in units of the box's sides, then the log of each side's ratio.
    """
    sides = sizes(boxes)
    return np.hstack([(centres(targets) - centres(boxes)) / sides, np.log(sizes(targets) / sides)])


def moved(boxes: Boxes, by: Array) -> Boxes:
    """Apply regression offsets to boxes. This is the inverse of `moves`."""
    return around(centres(boxes) + by[:, :2] * sizes(boxes), sizes(boxes) * np.exp(by[:, 2:]))


def quarter_turned(boxes: Boxes, width: float) -> Boxes:
    """Return the boxes as they lie in `np.rot90` of a picture of this width."""
    return mirrored(boxes, width)[:, [1, 0, 3, 2]]


def turned(corrections: Array, matrices: Array) -> Array:
    """Map offsets (see `moves`) from rotated crops back to the image, by the crops' matrices."""
    shifts, stretches = corrections[:, :2, None], corrections[:, 2:, None]
    return np.hstack([matrices @ shifts, np.abs(matrices) @ stretches])[:, :, 0]
