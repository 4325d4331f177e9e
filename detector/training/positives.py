"""Windows of the labelled objects: jittered, and re-aligned to a template."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.boxes import iou
from detector.features.pyramid import Pyramid
from detector.media.images import read_image
from detector.model.patch import Patch
from detector.model.template import Frame, Template
from detector.training.config import Config
from detector.training.views import Member

REALIGN_IOU = 0.7
ZOOM_JITTER = 0.2  # octaves, for each cell of shift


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


def completed(box: Array, frame: Frame, pixels: Pixels) -> Array:
    """A box that the image's edge cut short, grown past that edge to the frame's shape."""
    box, (height, width) = box.copy(), pixels.shape[:2]
    sides = box[2:] - box[:2]
    missing = sides[::-1] * (frame.width / frame.height, frame.height / frame.width) - sides
    for axis, limit in enumerate((width, height)):
        at_start, at_end = box[axis] <= 0.5, box[axis + 2] >= limit - 0.5
        if missing[axis] > 0 and at_start != at_end:
            box[axis if at_start else axis + 2] += missing[axis] * (-1 if at_start else 1)
    return box


@dataclass(frozen=True)
class Cut:
    """What to cut for one view."""

    frame: Frame
    copies: int
    roll: float = 0.0
    aligner: Template | None = None


@dataclass(frozen=True)
class Cutter:
    """Cuts the objects of one image. A task for any executor."""

    pyramid: Pyramid
    first_step: float
    config: Config
    cuts: list[Cut]
    seed: int

    def __call__(self, members: list[tuple[int, Member]]) -> list[Array]:
        """For each (number of a cut, object), its (copies, features) windows."""
        first = members[0][1]
        pixels, rng = read_image(first.path), np.random.default_rng([self.seed, first.image])
        return [self._windows(pixels, member, self.cuts[cut], rng) for cut, member in members]

    def _windows(self, pixels: Pixels, member: Member, cut: Cut, rng: np.random.Generator) -> Array:
        config, frame = self.config, cut.frame
        order = self.pyramid.extractor.mirror(*frame.window) if member.flipped else slice(None)
        box = completed(member.box, frame, pixels)
        patch_of = partial(
            Patch,
            self.pyramid,
            frame,
            pixels,
            (box[:2] + box[2:]) / 2,
            frame.step_for(box),
            self.first_step,
        )
        roll = -cut.roll if member.flipped else cut.roll
        windows, patch = [], None
        for copy in range(cut.copies):
            if patch is None or config.tilt or config.stretch or config.grey or config.light:
                wobble = rng.uniform(-1, 1, 2) * (copy > 0)
                angle, stretch = roll + config.tilt * wobble[0], np.exp(config.stretch * wobble[1])
                patch = patch_of(partial(_altered, angle, stretch, config, rng))
            noise = rng.uniform(-1, 1, 3) * config.jitter * (copy > 0)
            shift, zoom = noise[:2], 2 ** (ZOOM_JITTER * noise[2])
            if cut.aligner is None:
                windows.append(patch.level(shift, zoom).grid.ravel()[order])
                continue
            nearby, boxes = patch.nearby(shift, zoom)
            overlaps, nearby = iou(boxes, box[None])[:, 0], nearby[:, order]
            allowed = overlaps >= min(REALIGN_IOU, overlaps.max())
            windows.append(nearby[allowed][cut.aligner.decision(nearby[allowed]).argmax()])
        return np.array(windows)


def _altered(
    angle: float,
    stretch: float,
    config: Config,
    rng: np.random.Generator,
    pixels: Pixels,
    centre: Array,
) -> Pixels:
    if angle or stretch != 1:
        linear = cv2.getRotationMatrix2D((0, 0), angle, 1)[:, :2] * (stretch, 1)
        warp = np.column_stack([linear, (centre - 0.5) - linear @ (centre - 0.5)])
        # Cubic: a blur that only positives had would be learned as the object.
        warped = cv2.warpAffine(
            pixels,
            warp,
            pixels.shape[1::-1],
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REPLICATE,
        )
        pixels = np.asarray(warped, np.uint8)
    return relit(pixels, config, rng)
