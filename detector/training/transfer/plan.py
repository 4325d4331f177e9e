"""The settings of the two-stage trainer, and the sizes that it chooses from the labelled boxes.

The sizes are chosen for about 35 ms on a 640x480 photo, on one AVX2 core.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.core.sample import Sample
from detector.core.settings import between
from detector.learn.perceptron import BOX, BOX_UNIT, OBJECT, Perceptron
from detector.models.network.backbone import Backbone
from detector.models.network.detector import ProposalDetector
from detector.models.network.proposals import DenseFeatures, ProposalNetwork
from detector.models.network.roi_head import RoiFeatures
from detector.models.nms import Nms
from detector.training.method import SMALLEST_SIDE, Config, Framing, Job, sizes_by_label

SMALL_PERCENTILE = 2
FEW_OBJECTS, UNSEEN = 30, 0.75  # among so few, the smallest is not the smallest that will come
USUAL_SCALE = 0.6  # of the first level, unless objects would be too small or needlessly large
SIZES = 16, 48  # pixels, of the smallest object on its level
FINE_UNDER = 32  # objects smaller than this get cells of 8 px, and the map that has them
TYPICAL = 0.35  # the logarithm of an object's size on its level, over `Plan.size`
MOST_CORRECTION = 1.5
REJECT_BELOW = -4.5  # the log odds that a proposal needs; higher is faster, and loses objects

CROP_PIXELS = 165_000  # that the RoI head may cut from a usual photo; more is slower
CROP_SIDES = 160, 128, 96, 64  # the first only for several classes
CONTEXTS = 1.15, 1.0  # for one class, and for several: detail tells classes apart


@dataclass(frozen=True)
class TransferConfig(Config):
    effort: float = between(1.0, 0.01, 100)
    crop: int = between(0, 0, 512)
    passes: int = between(0, 0, 8)
    """The most orientations of test-time augmentation."""

    method = "transfer"

    def __post_init__(self) -> None:
        if self.crop % 32:
            raise ValueError("crop must be a multiple of 32.")


@dataclass(frozen=True, eq=False)
class Plan(Framing):
    labels: tuple[str, ...]
    size: float
    """Each level finds objects of this many pixels to twice that, as the root of their area."""
    aspect: float
    scale: float
    """The scale of the first level."""
    rois: float
    """How many proposals of a usual photo the RoI head is to see."""
    crop: int

    @property
    def upsampling(self) -> float:
        return self.scale

    @property
    def cell(self) -> int:
        return 8 if self.size < FINE_UNDER else 16

    @property
    def anchor(self) -> tuple[float, float]:
        side = self.size / self.cell
        return side * self.aspect**0.5, side / self.aspect**0.5

    @property
    def min_size(self) -> float:
        return self.anchor[1] * self.cell / self.scale

    def unfit(self, width: float, height: float, label: str) -> str | None:
        if (
            min(width, height) < SMALLEST_SIDE
            or (width * height) ** 0.5 * self.scale < self.size / 2
        ):
            return "too small"
        return None if label in self.labels else "of a class that the training split lacks"

    def describe(self, label: str) -> str | None:
        framed = f"{self.cell} px cells, {self._from(self.min_size)}; {self.crop} px crops"
        return framed if label in self.labels else None

    def maps_to_scan(self, backbone: Backbone) -> Backbone:
        return backbone.with_outputs(slice(0, 3) if self.cell == 8 else slice(1, 4))

    def dense_features(self, backbone: Backbone, head: Perceptron) -> DenseFeatures:
        spacing = self.size * np.exp(TYPICAL) / 3
        return DenseFeatures(self.cell, self.maps_to_scan(backbone), spacing, *head.arrays[:2])

    def anchors(self, cells: Array) -> Boxes:
        return geometry.around((cells + 0.5) * self.cell, np.multiply(self.anchor, self.cell))

    def first_stage(self, backbone: Backbone, head: Perceptron, config: Config) -> ProposalDetector:
        """Split a trained head into the parts of a proposal network."""
        score = head.output[:, OBJECT].copy(), float(head.output_bias[OBJECT]), REJECT_BELOW
        weights = np.ascontiguousarray(head.output[:, BOX].T * np.float32(BOX_UNIT))
        bias = head.output_bias[BOX] * np.float32(BOX_UNIT) + np.array(
            [0, 0, TYPICAL, TYPICAL], "f"
        )
        features = self.dense_features(backbone, head)
        proposals = ProposalNetwork(features, self.anchor, *score, weights, bias, MOST_CORRECTION)
        nms = Nms(config.overlap, config.vote, class_agnostic=True)
        return ProposalDetector(proposals, nms, min_size=self.min_size)

    def roi_features(self, backbone: Backbone) -> RoiFeatures:
        """Small crops use the finest map. Large ones use the mean of the widest in its place."""
        side, pools = self.crop // 32, (4, 2, 1) if self.crop == 96 else (2, 1, 1)
        if side >= 4:
            pools = (2, 1, side) if side % 2 else (side // 2, side // 2, side)
        maps = backbone.with_outputs(slice(1, 4) if side >= 4 else slice(3))
        return RoiFeatures(maps, self.crop, self.crop, CONTEXTS[len(self.labels) > 1], pools)


TransferJob = Job[TransferConfig, Plan]


def choose_plan(samples: Sequence[Sample], config: TransferConfig) -> Plan:
    shapes = sizes_by_label(samples)
    widths, heights = np.concatenate(list(shapes.values())).T
    aspect = float(np.clip(np.median(widths / heights), 1 / 8, 8))
    small = min(
        float(np.percentile(each.prod(axis=1) ** 0.5, SMALL_PERCENTILE, method="higher"))
        for each in (np.column_stack([widths, heights]), *shapes.values())
        if len(each) >= min(20, len(widths))
    )
    if len(widths) < FEW_OBJECTS and USUAL_SCALE * small < SIZES[1]:  # larger ones get room below
        small *= UNSEEN
    small = config.min_size * aspect**0.5 or small
    size = float(np.clip(USUAL_SCALE * small, *SIZES))
    scale = size / small
    if not config.min_size:  # large objects: leave room for smaller ones
        scale = max(scale, min(2 * scale, USUAL_SCALE))
    rois = 1.6 * len(widths) / sum(bool(len(sample.boxes)) for sample in samples) + 3
    fits = (side for side in CROP_SIDES[len(shapes) == 1 :] if rois * side**2 <= CROP_PIXELS)
    return Plan(tuple(shapes), size, aspect, scale, rois, config.crop or next(fits, CROP_SIDES[-1]))
