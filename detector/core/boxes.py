"""Box geometry. Every box is x1, y1, x2, y2, with the far edge excluded."""

import numpy as np
from numpy.typing import ArrayLike

from detector.core.arrays import Array, Boxes
from detector.core.errors import DetectError

ORIENTATIONS = np.array(
    [
        turn @ mirror
        for mirror in (np.eye(2), np.diag([-1, 1]))
        for turn in (np.eye(2), [[0, -1], [1, 0]], -np.eye(2), [[0, 1], [-1, 0]])
    ]
)
"""The four quarter turns, and then their mirror images, as 2x2 matrices."""


def as_boxes(boxes: ArrayLike) -> Boxes:
    """Any sequence of boxes, also an empty one, as an (n, 4) array."""
    try:
        array = np.array(boxes, np.float64)
    except (TypeError, ValueError) as error:
        raise DetectError(f"Boxes are rows of four numbers ({error}).") from error
    if array.size and array.shape[-1:] != (4,):
        raise DetectError(f"Boxes are rows of x1, y1, x2, y2, not an array of shape {array.shape}.")
    return array.reshape(-1, 4)


def sizes(boxes: Boxes) -> Array:
    """(n, 2) widths and heights."""
    return boxes[:, 2:] - boxes[:, :2]


def centres(boxes: Boxes) -> Array:
    """(n, 2) x and y."""
    return (boxes[:, 2:] + boxes[:, :2]) / 2


def around(centre: Array, size: Array) -> Boxes:
    """The boxes with these (n, 2) centres and sizes."""
    return np.concatenate([centre - size / 2, centre + size / 2], axis=-1)


def areas(boxes: Boxes) -> Array:
    return np.asarray(sizes(boxes).prod(axis=1))


def clip(boxes: Boxes, width: float, height: float) -> Boxes:
    return np.minimum(np.maximum(boxes, 0), (width, height, width, height))


def intersections(a: Boxes, b: Boxes) -> Array:
    """(len(a), len(b)) shared areas."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    return np.asarray(np.maximum(sides[:, :, 0], 0) * np.maximum(sides[:, :, 1], 0))


def iou(a: Boxes, b: Boxes) -> Array:
    """(len(a), len(b)) intersection over union; 0 between empty boxes."""
    shared = intersections(a, b)
    return _ratio(shared, areas(a)[:, None] + areas(b) - shared)


def covered(a: Boxes, b: Boxes) -> Array:
    """(len(a), len(b)): the share of each box of `a` that lies inside each box of `b`."""
    return _ratio(intersections(a, b), areas(a)[:, None])


def _ratio(part: Array, whole: Array) -> Array:
    return np.asarray(np.divide(part, whole, out=np.zeros_like(part), where=whole > 0))


def scaled(boxes: Boxes, factor: float) -> Boxes:
    """Each box grown about its centre."""
    return around(centres(boxes), sizes(boxes) * factor)


def mirrored(boxes: Boxes, width: float) -> Boxes:
    """The boxes in the mirror image of a picture this wide."""
    return np.asarray(boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0))


def moves(boxes: Boxes, targets: Boxes) -> Array:
    """(n, 4): the shift in each box's sides, and the logarithm of the stretch, to its target."""
    sides = sizes(boxes)
    return np.hstack([(centres(targets) - centres(boxes)) / sides, np.log(sizes(targets) / sides)])


def moved(boxes: Boxes, by: Array) -> Boxes:
    """The inverse of `moves`."""
    return around(centres(boxes) + by[:, :2] * sizes(boxes), sizes(boxes) * np.exp(by[:, 2:]))


def quarter_turned(boxes: Boxes, width: float) -> Boxes:
    """The boxes in `np.rot90` of a picture this wide."""
    return mirrored(boxes, width)[:, [1, 0, 3, 2]]


def turned(corrections: Array, matrices: Array) -> Array:
    """Map `moves` that were seen in turned crops back to the image, by the crops' matrices."""
    shifts, stretches = corrections[:, :2, None], corrections[:, 2:, None]
    return np.hstack([matrices @ shifts, np.abs(matrices) @ stretches])[:, :, 0]
