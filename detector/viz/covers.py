"""Covering boxes so that nobody in them can be recognised."""

from collections.abc import Callable

import cv2
import numpy as np

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.boxes import clip, scaled
from detector.viz.draw import region

MARGIN = 1.4  # times the box's width and height
BLOCKS = 4  # across the shorter side: too few to recognise anyone by
SOFT_EDGE = 2**0.5, 1.8  # an ellipse is opaque out to the box's corners, and then fades


def _coarse(part: Pixels, interpolation: int) -> Array:
    size = part.shape[1::-1]
    blocks = [min(round(BLOCKS * side / min(size)), 2 * BLOCKS) for side in size]
    coarse = cv2.resize(part, blocks, interpolation=cv2.INTER_AREA)
    return cv2.resize(coarse, size, interpolation=interpolation)


def _rectangle(fill: Callable[[Pixels], Array | int]) -> Callable[[Pixels, Array], None]:
    def cover(canvas: Pixels, box: Array) -> None:
        if (part := region(canvas, scaled(box[None], MARGIN)[0])).size:
            part[:] = fill(part)

    return cover


def _ellipse(canvas: Pixels, box: Array) -> None:
    opaque, clear = SOFT_EDGE
    outer = clip(scaled(box[None], clear), *canvas.shape[1::-1])[0]
    if not (part := region(canvas, outer)).size:
        return
    centre, half = (box[:2] + box[2:]) / 2, np.maximum(box[2:] - box[:2], 1) / 2
    x, y = (
        ((int(outer[k]) + np.arange(part.shape[1 - k]) + 0.5 - centre[k]) / half[k]).astype("f")
        for k in (0, 1)
    )
    alpha = ((clear - np.hypot(x, y[:, None])) / (clear - opaque)).clip(0, 1)
    part[:] = cv2.blendLinear(_coarse(part, cv2.INTER_LINEAR), part, alpha, 1 - alpha)


STYLES = {
    "box": _rectangle(lambda part: _coarse(part, cv2.INTER_LINEAR)),
    "ellipse": _ellipse,
    "mosaic": _rectangle(lambda part: _coarse(part, cv2.INTER_NEAREST)),
    "solid": _rectangle(lambda _: 0),
}


def with_covers(pixels: Pixels, boxes: Boxes, style: str = "box") -> Pixels:
    """Return a copy in which each box, and a margin around it, is hidden."""
    canvas = pixels.copy()
    for box in boxes:
        STYLES[style](canvas, box)
    return canvas
