"""A contact sheet of labelled objects."""

from collections.abc import Sequence

import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.boxes import scaled, sizes
from detector.core.sample import Sample
from detector.media.images import read_image
from detector.viz.draw import fitted, sheet, with_boxes

TILES, COLUMNS, SIDE = 80, 10, 128
CONTEXT = 1.4


def with_context(pixels: Pixels, box: Array) -> tuple[Pixels, Array]:
    """Return a crop around a box, which is never empty, and the box in the crop's coordinates."""
    size = np.array(pixels.shape[1::-1])
    around = scaled(box[None], CONTEXT)[0]
    left, top = corner = np.clip(around[:2] - 2, 0, size - 1).astype(int)
    right, bottom = np.clip(around[2:] + 2, corner + 1, size).astype(int)
    return pixels[top:bottom, left:right], box - np.tile(corner, 2)


def outlined(pixels: Pixels, box: Array, side: int, colour: int = 0) -> Pixels:
    """Crop a box with some context, scale the crop to `side`, and outline the box."""
    crop, inner = with_context(pixels, box)
    return with_boxes(fitted(crop, side), inner[None] * side / max(crop.shape[:2]), [""], [colour])


def contact_sheet(samples: Sequence[Sample]) -> Pixels:
    """Draw an even spread of the boxes, smallest first. Ignored boxes are amber."""
    boxes = [
        (sizes(sample.boxes)[row, 1], n, row)
        for n, sample in enumerate(samples)
        for row in np.flatnonzero(~sample.crowd)
    ]
    boxes.sort()
    tiles, captions = [], []
    for i in np.unique(np.linspace(0, len(boxes) - 1, TILES).round().astype(int)):
        height, n, row = boxes[i]
        sample = samples[n]
        colour = int(sample.ignore[row])
        tiles.append(outlined(read_image(sample.path), sample.boxes[row], SIDE, colour))
        captions.append(f"{sample.labels[row][:10]} {height:.0f} px")
    return sheet(tiles, captions, COLUMNS)
