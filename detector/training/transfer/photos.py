"""Training photos, no larger than they are needed, and as another camera might have taken them."""

import math
from dataclasses import replace

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Pixels
from detector.core.sample import Sample
from detector.media.images import image_size, read_preview
from detector.model.second_look import MIRRORED, TURNS
from detector.training.config import Config

PAIRED = 0.25  # the share of photos
LEAST_SHOWN = 0.6  # of an object, for it to be learned from


def read_photo(sample: Sample, scale: float) -> tuple[Pixels, Sample, float]:
    """The photo at no less than `scale`, the sample in its pixels, and the scale that it has."""
    size = image_size(sample.path)
    pixels = read_preview(sample.path, math.ceil(min(size) * min(scale, 1)))
    factor = pixels.shape[1] / size[0]
    return pixels, replace(sample, boxes=sample.boxes * factor), factor


def paired(pixels: Pixels, sample: Sample, rng: np.random.Generator) -> tuple[Pixels, Sample]:
    """The photo up to one object's right side, and again from its left side.

    Few photos show two objects that touch, and without such examples they get one box.
    """
    (height, width), boxes = pixels.shape[:2], sample.boxes
    x1, y1, x2, y2 = rng.choice(boxes)
    hidden = (x2 - x1) * rng.permutation([rng.uniform(-0.05, 0.3), rng.uniform(-0.05, 0.05)])
    cut, start = int(np.clip(x2 - hidden[0], 1, width)), int(np.clip(x1 + hidden[1], 0, width - 1))
    drop = int((y2 - y1) * rng.uniform(-0.2, 0.2))
    twin = pixels[(np.arange(height) - drop).clip(0, height - 1), start:]
    left = geometry.clip(boxes, cut, height)
    right = geometry.clip(boxes + np.array([-start, drop] * 2), width - start, height)
    right += (cut, 0, cut, 0)
    both = replace(sample.select(np.tile(np.arange(len(boxes)), 2)), boxes=np.vstack([left, right]))
    shown = geometry.areas(both.boxes) / np.tile(geometry.areas(boxes), 2).clip(1e-9)
    both = replace(both, ignore=both.ignore | (shown < LEAST_SHOWN))
    return np.hstack([pixels[:, :cut], twin]), both.select(shown > 0)


def pairs_now(sample: Sample, rng: np.random.Generator) -> bool:
    return len(sample.boxes) > 0 and rng.random() < PAIRED


def turns_for(config: Config) -> int:
    """How many of `TURNS` training uses. Quarter turns help even with upright objects."""
    return len(TURNS) if config.mirror else MIRRORED


def random_tilts(count: int, config: Config, rng: np.random.Generator) -> Array:
    """(count, 2, 2)."""
    angles = np.radians(config.tilt) * rng.uniform(-1, 1, count)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
