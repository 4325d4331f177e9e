"""Pictures of grids: HOG glyphs, and values laid over a photo."""

from functools import cache

import cv2
import numpy as np

from detector.core.arrays import Array, Grid, Pixels
from detector.features import dalal_triggs, hog

GLYPH = 16  # pixels per cell
_FOR, _AGAINST = (0, 200, 90), (235, 40, 110)


@cache
def _strokes(first_angle: float) -> Array:
    """Draw each bin as the edge that lies across its gradient: (9, GLYPH, GLYPH)."""
    y, x = np.mgrid[:GLYPH, :GLYPH] - (GLYPH - 1) / 2
    angles = (np.arange(9)[:, None, None] + first_angle) * np.pi / 9
    off_line = np.abs(x * np.cos(angles) + y * np.sin(angles))
    return np.asarray((1.4 - off_line).clip(0, 1) * (np.hypot(x, y) < GLYPH / 2))


def glyphs(grid: Grid) -> Array:
    """Draw either kind of HOG in grey, as one star per cell, brighter along its stronger edges."""
    rows, cols, channels = grid.shape
    if channels == dalal_triggs.DalalTriggs.channels:
        strength, first_angle = grid.reshape(rows, cols, 4, 9).sum(axis=2), 0.5
    else:
        strength, first_angle = grid[:, :, : hog.TEXTURE].reshape(rows, cols, 3, 9).sum(axis=2), 0.0
    strength = (strength / max(np.percentile(strength, 99.5), 1e-9)).clip(0, 1) ** 1.5
    stars = (strength[..., None, None] * _strokes(first_angle)).max(axis=2)
    picture = stars.transpose(0, 2, 1, 3).reshape(rows * GLYPH, cols * GLYPH)
    return np.asarray(255 * picture, np.uint8)


def _dimmed(photo: Pixels) -> Array:
    return np.asarray(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)[:, :, None], np.float32)


def heat(shares: Array) -> Pixels:
    """Colour values from 0 to 1, from black through red to yellow."""
    colours = cv2.applyColorMap((255 * shares.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return np.asarray(colours[:, :, ::-1], np.uint8)


def with_heat(photo: Pixels, shares: Array) -> Pixels:
    """Lay a heat map of values from 0 to 1 over a grey version of the photo."""
    return np.asarray(0.35 * _dimmed(photo) + 0.65 * heat(shares), np.uint8)


def with_votes(photo: Pixels, votes: Array) -> Pixels:
    """Lay (rows, cols) values over a photo of the window: green if positive, pink if negative."""
    shares = votes / max(np.percentile(np.abs(votes), 98), 1e-9)
    shares = cv2.resize(shares, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST)[:, :, None]
    cover = 0.75 * np.abs(shares).clip(0, 1)
    colours = np.where(shares > 0, _FOR, _AGAINST)
    return np.asarray((1 - cover) * _dimmed(photo) + cover * colours, np.uint8)
