"""The data augmentation that every training method uses."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Pixels
from detector.core.sample import Sample
from detector.core.settings import between

CROP_CLEARANCE = 0.12  # of the object's side: the farthest that a crop's edge lies outside it
BLURRED, NOISY = 0.2, 0.15  # the shares of `photographed` pictures that are so
MOST_BLUR = 2.0  # times coarser

_LUMA = np.array([0.3, 0.59, 0.11])


@dataclass(frozen=True)
class Augmentation:
    """How far training images are varied. Each field is a config key."""

    mirror: bool = True
    tilt: float = between(0.0, 0, 45)
    stretch: float = between(0.0, 0, 0.5)
    light: float = between(0.0, 0, 2)
    grey: float = between(0.0, 0, 1)

    def relit(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        """Change the light, and now and then make the image grey.

        Positives and negatives get this alike, so that it says nothing of the class.
        """
        if self.light:
            gamma, gain = np.exp(self.light * rng.uniform([-0.7, -1], [1, 0.2]))
            table = (255 * gain * np.linspace(0, 1, 256) ** gamma).round().clip(0, 255)
            pixels = np.asarray(cv2.LUT(pixels, table.astype(np.uint8)), np.uint8)
        return to_grey(pixels) if rng.random() < self.grey else pixels

    def photographed(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        """Change the colours as well as the light, and now and then use a worse camera."""
        if not self.light:
            return self.relit(pixels, rng)
        saturation, contrast = np.exp(self.light * rng.uniform((-1.2, -0.8), (0.7, 0.6)))
        tint = np.exp(0.12 * self.light * rng.standard_normal((3, 1)))
        colours = contrast * tint * (_LUMA + saturation * (np.eye(3) - _LUMA))
        matrix = np.column_stack([colours, np.full(3, (1 - contrast) * rng.uniform(0, 170))])
        changed, size = cv2.transform(pixels, matrix), np.array(pixels.shape[1::-1])
        if rng.random() < BLURRED:
            small = (size / MOST_BLUR ** rng.random()).astype(int).clip(1).tolist()
            changed = cv2.resize(cv2.resize(changed, small), size.tolist())
        if rng.random() < NOISY:
            noise = rng.integers(-(most := rng.integers(2, 12)), most + 1, pixels.shape, np.int8)
            changed = cv2.add(changed, noise, dtype=cv2.CV_8U)
        return self.relit(np.asarray(changed, np.uint8), rng)

    def tilts(self, count: int, rng: np.random.Generator, shares: Array | float = 1.0) -> Array:
        """Draw small rotations, as (count, 2, 2) matrices. Each is at most its share of `tilt`."""
        angles = np.radians(self.tilt) * rng.uniform(-1, 1, count) * shares
        cos, sin = np.cos(angles), np.sin(angles)
        return np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)

    @property
    def orientations(self) -> int:
        """How many of `ORIENTATIONS` may be used. Quarter turns help even with upright objects."""
        return 8 if self.mirror else 4


def to_grey(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))


def flipped(pixels: Pixels, sample: Sample) -> tuple[Pixels, Sample]:
    """Mirror an image and its boxes."""
    boxes = geometry.mirrored(sample.boxes, pixels.shape[1])
    return np.asarray(cv2.flip(pixels, 1), np.uint8), replace(sample, boxes=boxes)


def cropped(
    pixels: Pixels, box: Array, overhang: float, rng: np.random.Generator
) -> tuple[Pixels, Array]:
    """Cut the image close to some sides of `box`. Return it, and the box in it.

    Many negatives are mined at an image's border. Without positives there too, trees learn that
    the border means background.
    """
    outwards = np.tile(box[2:] - box[:2], 2) * (-1, -1, 1, 1)
    edges = box + outwards * rng.uniform(-overhang / 2, CROP_CLEARANCE, 4)
    limits = np.array([0, 0, *pixels.shape[1::-1]])
    chosen = rng.random(4) < 0.25
    chosen[rng.integers(4)] = True
    edges = edges.round().clip(0, limits[[2, 3, 2, 3]])
    x1, y1, x2, y2 = np.where(chosen, edges, limits).astype(int)
    if x1 >= x2 or y1 >= y2:
        return pixels, box
    return pixels[y1:y2, x1:x2], box - (x1, y1, x1, y1)


def warped(
    pixels: Pixels, centre: Array, height: float, roll: float, stretch: float, overhead: float
) -> Pixels:
    """Show an object from another viewpoint. Only `roll`, in degrees, moves its top and bottom.

    `stretch` is a factor on widths. `overhead` is for a camera above the object: it is the share by
    which the object's top gets wider than its middle.
    """
    if (roll, stretch, overhead) == (0, 1, 0):
        return pixels
    (x, y), half = centre - 0.5, height / 2
    frame = np.array([[half, 0, x], [0, half, y], [0, 0, 1]])
    turn = np.vstack([cv2.getRotationMatrix2D((0, 0), roll, 1), (0, 0, 1)])
    perspective = np.array([[stretch, 0, 0], [0, 1, overhead], [0, overhead, 1]])
    matrix, size = frame @ turn @ perspective @ np.linalg.inv(frame), pixels.shape[1::-1]
    # It is cubic because a blur that only positives had would be learned as the object.
    result = cv2.warpPerspective(pixels, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    return np.asarray(result, np.uint8)
