"""What the boxes decide: how large objects are to the first stage, and to the second look.

The sizes are chosen for about 35 ms on a 640x480 photo, on one AVX2 core.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Boxes
from detector.core.sample import Sample
from detector.features.learned import Learned
from detector.features.pyramid import Pyramid
from detector.learn.linear import Linear
from detector.learn.perceptron import BOX, BOX_UNIT, OBJECT, Perceptron
from detector.model.detector import Detector
from detector.model.second_look import CropFeatures
from detector.model.stages import BoxRegressor
from detector.model.template import Template, Window
from detector.model.windows import Picks
from detector.network.layers import Network
from detector.training.config import Config
from detector.training.geometry import SMALLEST_SIDE, Framing, sizes_by_label

SMALL_PERCENTILE = 2
FEW_OBJECTS, UNSEEN = 30, 0.75  # among so few, the smallest is not the smallest that will come
USUAL_SCALE = 0.6  # of the first level, unless objects would be too small or needlessly large
SIZES = 16, 48  # pixels, of the smallest object on its level
FINE_UNDER = 32  # objects smaller than this get cells of 8 px, and the map that has them
TYPICAL = 0.35  # the logarithm of an object's size on its level, over `Plan.size`
MOST_CORRECTION = 1.5
FLOOR = -4.5  # log odds

CROP_PIXELS = 165_000  # that the second look may take in a usual photo
CROP_SIDES = 160, 128, 96, 64  # the first only for several classes
CONTEXTS = 1.15, 1.0  # for one class, and for several: detail tells classes apart


@dataclass(frozen=True, eq=False)
class Plan(Framing):
    labels: tuple[str, ...]
    size: float
    """Each level finds objects of this many pixels to twice that, as the root of their area."""
    aspect: float
    scale: float
    """Of the first level."""
    looks: float
    """How many candidates of a usual photo the second look is to see."""
    crop: int

    @property
    def upsampling(self) -> float:
        return self.scale

    @property
    def cell(self) -> int:
        return 8 if self.size < FINE_UNDER else 16

    @property
    def window(self) -> Window:
        side = self.size / self.cell
        return Window(1, 1, side * self.aspect**0.5, side / self.aspect**0.5)

    @property
    def min_size(self) -> float:
        return self.window.height * self.cell / self.scale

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

    def maps_to_scan(self, network: Network) -> Network:
        return network.with_outputs(slice(0, 3) if self.cell == 8 else slice(1, 4))

    def extractor(self, network: Network, head: Perceptron) -> Learned:
        spacing = self.size * np.exp(TYPICAL) / 3
        return Learned(self.cell, self.maps_to_scan(network), spacing, *head.arrays[:2])

    def anchors(self, cells: Array) -> Boxes:
        sides = np.array([self.window.width, self.window.height])
        return geometry.around((cells + 0.5) * self.cell, sides * self.cell)

    def first_stage(self, network: Network, head: Perceptron, config: Config) -> Detector:
        """The hidden layer is the extractor. The outputs are a linear filter and box regression."""
        units = len(head.hidden_bias)
        first = Linear(
            head.output[:, OBJECT].copy(), float(head.output_bias[OBJECT]), FLOOR, "linear scan"
        )
        regressor = BoxRegressor(
            Picks(np.arange(units, dtype=np.int32), (1, 1, units)),
            np.ascontiguousarray(head.output[:, BOX].T * np.float32(BOX_UNIT)),
            head.output_bias[BOX] * np.float32(BOX_UNIT) + np.array([0, 0, TYPICAL, TYPICAL], "f"),
            MOST_CORRECTION,
        )
        pyramid = Pyramid(self.extractor(network, head), 1, 1, 0.5)
        template = Template("object", self.window, first, (regressor,))
        return Detector(
            pyramid, (template,), self.min_size, config.overlap, config.vote, exclusive=True
        )

    def crop_features(self, network: Network) -> CropFeatures:
        """Small crops use the finest map. Large ones use the mean of the widest in its place."""
        side, pools = self.crop // 32, (4, 2, 1) if self.crop == 96 else (2, 1, 1)
        if side >= 4:
            pools = (2, 1, side) if side % 2 else (side // 2, side // 2, side)
        maps = network.with_outputs(slice(1, 4) if side >= 4 else slice(3))
        return CropFeatures(maps, self.crop, self.crop, CONTEXTS[len(self.labels) > 1], pools)


def choose_plan(samples: Sequence[Sample], config: Config) -> Plan:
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
    looks = 1.6 * len(widths) / sum(bool(len(sample.boxes)) for sample in samples) + 3
    fits = (side for side in CROP_SIDES[len(shapes) == 1 :] if looks * side**2 <= CROP_PIXELS)
    return Plan(
        tuple(shapes), size, aspect, scale, looks, config.crop or next(fits, CROP_SIDES[-1])
    )
