"""Training images as another camera might have taken them."""

from dataclasses import dataclass

import cv2
import numpy as np

from detector.core.arrays import Array, Pixels
from detector.training.config import Config

CROP_CLEARANCE = 0.12  # of the object's side: the farthest that a crop's edge lies outside it


def to_grey(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))


def relit(pixels: Pixels, config: Config, rng: np.random.Generator) -> Pixels:
    """Under other light, and now and then in grey. Positives and negatives get this
    alike, so that it says nothing of the class."""
    if config.light:
        gamma, gain = np.exp(config.light * rng.uniform([-0.7, -1], [1, 0.2]))
        table = (255 * gain * np.linspace(0, 1, 256) ** gamma).round().clip(0, 255)
        pixels = np.asarray(cv2.LUT(pixels, table.astype(np.uint8)), np.uint8)
    return to_grey(pixels) if rng.random() < config.grey else pixels


def cropped(
    pixels: Pixels, box: Array, overhang: float, rng: np.random.Generator
) -> tuple[Pixels, Array]:
    """The image cut close to some sides of `box`, and the box in it.

    Many negatives are mined at an image's border. Without positives there too, trees learn that
    the border means background.
    """
    outwards = np.tile(box[2:] - box[:2], 2) * (-1, -1, 1, 1)
    edges = box + outwards * rng.uniform(-overhang / 2, CROP_CLEARANCE, 4)
    limits = np.array([0, 0, *pixels.shape[1::-1]])
    chosen = rng.random(4) < 0.25
    chosen[rng.integers(4)] = True
    x1, y1, x2, y2 = np.where(chosen, edges.round().clip(0, limits[[2, 3, 2, 3]]), limits).astype(
        int
    )
    if x1 >= x2 or y1 >= y2:
        return pixels, box
    return pixels[y1:y2, x1:x2], box - (x1, y1, x1, y1)


@dataclass(frozen=True)
class Viewpoint:
    angle: float
    """Of roll, in degrees."""
    stretch: float
    """The factor on widths."""
    overhead: float
    """How much wider an object's top is than its middle, as a share, for a camera above it."""

    def of(self, pixels: Pixels, centre: Array, height: float) -> Pixels:
        """`pixels`, warped about an object. Only roll moves its top and bottom."""
        if (self.angle, self.stretch, self.overhead) == (0, 1, 0):
            return pixels
        (x, y), half, k = centre - 0.5, height / 2, self.overhead
        place = np.array([[half, 0, x], [0, half, y], [0, 0, 1]])
        roll = np.vstack([cv2.getRotationMatrix2D((0, 0), self.angle, 1), (0, 0, 1)])
        perspective = np.array([[self.stretch, 0, 0], [0, 1, k], [0, k, 1]])
        # Cubic: a blur that only positives had would be learned as the object.
        warped = cv2.warpPerspective(
            pixels,
            place @ roll @ perspective @ np.linalg.inv(place),
            pixels.shape[1::-1],
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return np.asarray(warped, np.uint8)
