"""Turning HOG back into a picture (Vondrick, Khosla, Malisiewicz and Torralba, 2013).

Each 5x5 patch of cells is sparse-coded with the HOG half of a paired dictionary and decoded with
its pixel half, and the overlapping patches are blended. Normalised HOG does not depend on the
cell's size, so one dictionary for each kind of HOG serves every model.
"""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from detector.core import archive
from detector.core.arrays import Array, Grid, Pixels
from detector.features.dalal_triggs import DalalTriggs
from detector.features.extractor import Extractor, Lattice
from detector.features.hog import Hog
from detector.features.pyramid import rescale
from detector.learn.sparse import PairedDictionary
from detector.models.store import BUNDLED
from detector.viz.draw import resized

PATCH = 5  # The cells per side of a patch.
CELL = 8  # The pixels per cell in the photos that the dictionary was learned from.
DRAWN = 4  # The pixels per cell in the dictionary's patches. HOG holds no finer detail.
ZOOM = CELL / DRAWN
BRIGHTNESS_PASSES = 6  # More passes spread brightness further between patches, but take longer.
SEEN_CELLS = 200  # `as_seen` uses this many cells, which is about as many as a window has.
KINDS: archive.Kinds = {"dictionary": PairedDictionary}
INVERTIBLE: dict[str, Extractor] = {"hog": Hog(CELL), "dalal-triggs": DalalTriggs(CELL)}

Translate = Callable[[Array], Array]
"""A function from flattened HOG patches to flattened grey patches."""


def dictionary_path(kind: str) -> Path:
    return BUNDLED / f"hoggles-{kind}.npz"


@cache
def _bundled(kind: str) -> PairedDictionary:
    return archive.load(dictionary_path(kind), PairedDictionary, KINDS)


def cells_of(extractor: Extractor, pixels: Pixels) -> Grid:
    """Return a grid with one entry for each whole cell of the image, centred on that cell."""
    rows, cols = (max(side // extractor.cell, 1) for side in pixels.shape[:2])
    prepared = extractor.prepare(np.ascontiguousarray(pixels))
    return extractor.grid(prepared, Lattice(0, 0, extractor.cell, rows, cols))


def _patches(grid: Array, side: int, stride: int) -> Array:
    """Return a view of every square patch of `grid`, as (rows, cols, ..., side, side)."""
    return sliding_window_view(grid, (side, side), axis=(0, 1))[::stride, ::stride]


def training_pairs(
    extractor: Extractor, photos: Iterable[Pixels], per_photo: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return random HOG patches, and their grey pixels less brightness and most contrast."""
    inputs, outputs = [], []
    for photo in photos:
        photo = rescale(photo, 2 ** -rng.uniform(0, 1.5))
        if min(photo.shape[:2]) < PATCH * CELL:
            continue
        grid = cells_of(extractor, photo)
        grey = cv2.cvtColor(photo[: len(grid) * CELL, : grid.shape[1] * CELL], cv2.COLOR_RGB2GRAY)
        small = cv2.resize(grey, None, fx=1 / ZOOM, fy=1 / ZOOM, interpolation=cv2.INTER_AREA)
        features, pixels = _patches(grid, PATCH, 1), _patches(small, PATCH * DRAWN, DRAWN)
        rows, cols = (rng.integers(side, size=per_photo) for side in features.shape[:2])
        inputs.append(features[rows, cols].reshape(per_photo, -1))
        outputs.append(pixels[rows, cols].reshape(per_photo, -1).astype(np.float32))
    Y = np.concatenate(outputs)
    Y -= Y.mean(axis=1, keepdims=True)
    return np.concatenate(inputs), Y / (Y.std(axis=1, keepdims=True) + 20)


def invert(grid: Grid, translate: Translate | None = None) -> Array:
    """Return a grey picture of `CELL` pixels per cell, by default from the bundled dictionary."""
    kind = next(name for name, each in INVERTIBLE.items() if each.channels == grid.shape[2])
    translate = translate or _bundled(kind).translate
    rows, cols = grid.shape[:2]
    padded = np.pad(grid, ((0, max(PATCH - rows, 0)), (0, max(PATCH - cols, 0)), (0, 0)), "edge")
    patches, side = _patches(padded, PATCH, 1), PATCH * DRAWN
    decoded = translate(patches.reshape(-1, patches[0, 0].size))
    blended = _blend(decoded.reshape(*patches.shape[:2], side, side))
    picture = cv2.resize(blended, None, fx=ZOOM, fy=ZOOM, interpolation=cv2.INTER_CUBIC)
    low, high = np.percentile(picture, [0.2, 99.8])
    stretched = (picture[: rows * CELL, : cols * CELL] - low) / max(high - low, 0.2)
    return np.asarray(255 * stretched.clip(0, 1), np.uint8)


def _blend(patches: Array) -> Array:
    """Return a weighted mean of the patches, each shifted in brightness to agree with the rest."""
    rows, cols, side, _ = patches.shape
    taper = np.hanning(side + 4)[2:-2].astype(np.float32)
    taper = np.outer(taper, taper)

    def overlay(pieces: Array) -> Array:
        canvas = np.zeros((rows + PATCH - 1, DRAWN, cols + PATCH - 1, DRAWN), np.float32)
        cells = (pieces * taper).reshape(rows, cols, PATCH, DRAWN, PATCH, DRAWN)
        for y, x in np.ndindex(PATCH, PATCH):
            canvas[y : y + rows, :, x : x + cols] += cells[:, :, y, :, x].transpose(0, 2, 1, 3)
        return canvas.reshape(-1, (cols + PATCH - 1) * DRAWN)

    weight = overlay(np.ones_like(patches))
    picture = overlay(patches) / weight
    for _ in range(BRIGHTNESS_PASSES):
        offsets = _patches(picture, side, DRAWN).mean(axis=(2, 3), keepdims=True)
        picture = overlay(patches + offsets) / weight
    return np.asarray(picture, np.float32)


def as_seen(crop: Pixels) -> Array:
    """Return a crop's inverted HOG, at about the resolution of a detector's window."""
    scale = (SEEN_CELLS / (crop.shape[0] * crop.shape[1])) ** 0.5
    rows, cols = (int(np.clip(round(side * scale), 1, 40)) for side in crop.shape[:2])
    return invert(cells_of(INVERTIBLE["hog"], resized(crop, cols * CELL, rows * CELL)))
