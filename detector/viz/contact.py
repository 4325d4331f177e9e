"""A contact sheet of labelled objects."""

from collections.abc import Sequence

import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.boxes import clip, scaled, sizes
from detector.core.sample import Sample
from detector.media.images import read_image
from detector.viz.draw import fitted, region, sheet, with_boxes

TILES, COLUMNS, SIDE = 80, 10, 128
CONTEXT = 1.4


def outlined(pixels: Pixels, box: Array, side: int, colour: int = 0) -> Pixels:
    """The box with some context, scaled to `side` and outlined."""
    around = clip(scaled(box[None], CONTEXT) + np.array([-2, -2, 2, 2]), *pixels.shape[1::-1])
    crop = region(pixels, around[0])
    tile = fitted(crop, side)
    inner = (box - np.tile(np.floor(around[0, :2]), 2)) * side / max(crop.shape[:2])
    return with_boxes(tile, inner[None], [""], [colour])


def contact_sheet(samples: Sequence[Sample]) -> Pixels:
    """An even spread of the boxes, from the smallest to the largest. Unused ones are amber."""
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
        tiles.append(outlined(read_image(sample.path), sample.boxes[row], SIDE, int(sample.ignore[row])))
        captions.append(f"{sample.labels[row][:10]} {height:.0f} px")
    return sheet(tiles, captions, COLUMNS)
