"""Looks inside each kind of detector: what it scores where, why it fired, and what it learned."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detector.core import boxes as geometry
from detector.core.arrays import Array, Pixels
from detector.core.candidates import Candidates
from detector.core.errors import DetectError
from detector.learn.stage import WeightMap
from detector.models.base import NO_LIMITS, Detector, SearchLimits
from detector.models.network.cells import grids_of
from detector.models.network.fpn import MEAN, SCORES
from detector.models.network.perceptron import BOX, CLASSES, OBJECT
from detector.models.network.single_stage import SingleStageDetector
from detector.models.network.two_stage import TwoStageDetector
from detector.models.sliding.detector import SlidingWindowDetector
from detector.models.sliding.windows import whole_windows

SURE_ODDS = 2.0  # the log odds at which the heat map is at its brightest
OCCLUDED = 10  # parts to a side, of the window that a single-stage network is explained in


class Evidence(NamedTuple):
    """Which parts of a window spoke for and against an object."""

    window: Array
    """The window's box in the image."""
    cells: Array
    """(rows, cols). With `bias`, they add up to `raw_score`."""
    bias: float
    raw_score: float


class ScoreMap(NamedTuple):
    """A first stage's scores on one level."""

    scores: Array
    origin: Array
    """The pixel on which the first score's object is centred."""
    step: float
    sure: float
    """The score of a sure detection."""


@dataclass(frozen=True)
class SlidingExplainer:
    model: SlidingWindowDetector

    @property
    def features(self) -> str:
        return self.model.pyramid.extractor.name

    def pixels_per_cell(self, min_size: float | None) -> float:
        return self.model.first_step(min_size)

    def unsuppressed(self, pixels: Pixels, limits: SearchLimits = NO_LIMITS) -> Candidates:
        return self.model.scan(pixels, limits)

    def score_maps(self, pixels: Pixels, limits: SearchLimits) -> Iterator[ScoreMap]:
        for level in (pending.compute() for pending in self.model.levels(pixels, limits)):
            for template in self.model.templates:
                first, window = template.first, template.window
                cells, scores = first.without_rejection().scan(level.grid, window.size)
                if len(cells):
                    grid = np.zeros(cells.max(axis=0)[::-1] + 1, np.float32)
                    grid[cells[:, 1], cells[:, 0]] = scores
                    origin = geometry.centres(window.boxes(level, np.zeros((1, 2))))[0]
                    # Where a later stage scores, the calibration is that stage's.
                    sure = float(template.raw_score(SURE_ODDS)) if template.scorer is first else 1
                    yield ScoreMap(grid, origin, level.step, sure)

    def evidence(
        self, pixels: Pixels, limits: SearchLimits, found: Candidates
    ) -> Iterator[Evidence]:
        """It is that of each detection's first stage."""
        levels = list(self.model.levels(pixels, limits))
        for x, y, number, own_number in found.indices.tolist():
            level, template = levels[number].compute(), self.model.templates[own_number]
            (rows, cols), cell = template.window.size, np.array([[x, y]])
            features = whole_windows(level.grid, cell, (rows, cols))
            parts, bias = template.first.contributions(features[0])
            window = level.to_pixels(cell, (0.0, 0.0, float(cols), float(rows)))[0]
            score = float(template.first.decision(features)[0])
            yield Evidence(window, parts.reshape(rows, cols, -1).sum(axis=2), bias, score)

    def weight_maps(self) -> Iterator[tuple[str, list[WeightMap]]]:
        extractor = self.model.pyramid.extractor
        for number, template in enumerate(self.model.templates, 1):
            shape, maps = (*template.window.size, extractor.channels), list[WeightMap]()
            for each in template.first.weight_maps(shape, template.label):
                kinds = {} if each.as_features else extractor.kinds_of_channel()
                maps += [each]
                maps += [WeightMap(f"at {k}", each.values[..., m], False) for k, m in kinds.items()]
            yield f"template_{number}", maps

    def margins(self, found: Candidates, side: int) -> tuple[Array, Array]:
        """Return raw scores, and the margins on this side. An SVM's are at 1 and -1. Any other
        stage has none, and its score for a chance of 0.5 stands in."""
        used = [self.model.templates[number] for number in found.templates]
        scores = [t.raw_score(s) for t, s in zip(used, found.scores, strict=True)]
        margins = [side * t.scorer.margin if t.scorer.margin else t.raw_score(0) for t in used]
        return np.array(scores), np.array(margins)


@dataclass(frozen=True)
class TwoStageExplainer:
    """It has the same methods as `SlidingExplainer`."""

    model: TwoStageDetector
    features = "network"

    def pixels_per_cell(self, min_size: float | None) -> float:
        return self.model.proposals.features.cell / self.model.upsampling(min_size)

    def unsuppressed(self, pixels: Pixels, limits: SearchLimits = NO_LIMITS) -> Candidates:
        found = self.model.roi_head.refine(pixels, self.model.propose(pixels, limits))
        return found[geometry.sizes(found.boxes)[:, 1] <= limits.max_size]

    def score_maps(self, pixels: Pixels, limits: SearchLimits) -> Iterator[ScoreMap]:
        network = self.model.proposals
        for tile in self.model.tiles(pixels, limits):
            (hidden, first) = self.model.hidden_layer(tile)
            step = network.features.cell / tile.scale
            if hidden.size:
                scores = network.scores(hidden).astype(np.float32)
                yield ScoreMap(scores, (first + 0.5) * step, step, SURE_ODDS)

    def evidence(
        self, pixels: Pixels, limits: SearchLimits, found: Candidates
    ) -> Iterator[Evidence]:
        """It is that of the RoI head, upright. Given which units are active, the head is linear."""
        features, head = self.model.roi_head.features, self.model.roi_head.head
        for box in features.framed(found.boxes)[:, None]:
            (X,) = features(features.crops(pixels, box, np.eye(2)))
            units = head.units(X)
            cells = self._in_cells(
                X * (head.hidden @ (head.output_for(0)[:, OBJECT] * (units > 0)))
            )
            window = geometry.scaled(box, features.context)[0]
            score = head.outputs(units, 0)[OBJECT]
            yield Evidence(window, cells, float(score - cells.sum()), float(score))

    def weight_maps(self) -> Iterator[tuple[str, list[WeightMap]]]:
        """They show how much each part of a crop can move each kind of output."""
        head, maps = self.model.roi_head.head, []
        kinds = {"whether it is one": slice(1), "its box": BOX}
        for title, kind in (kinds | ({"its class": CLASSES} if head.classes > 1 else {})).items():
            sway = head.hidden**2 @ (head.output_for(0)[:, kind] ** 2).sum(axis=1)
            maps.append(WeightMap(title, self._in_cells(sway)[:, :, None], False))
        yield "stage_1", maps

    def margins(self, found: Candidates, side: int) -> tuple[Array, Array]:
        return found.scores, np.zeros(len(found))

    def _in_cells(self, values: Array) -> Array:
        """Add up a value for each feature by its position. A map that is pooled whole has none."""
        shapes = self.model.roi_head.features.shapes
        cells = np.zeros(np.lcm.reduce(shapes)[1:])
        parts = np.split(values, np.prod(shapes, axis=1).cumsum())
        for shape, part in zip(shapes, parts, strict=False):
            if shape[1:] != (1, 1):
                share = np.ones(np.floor_divide(cells.shape, shape[1:]))
                cells += np.kron(part.reshape(shape).sum(axis=0, dtype=float), share / share.size)
        return cells


@dataclass(frozen=True)
class SingleStageExplainer:
    """It has the same methods as `SlidingExplainer`."""

    model: SingleStageDetector
    features = "network"

    def pixels_per_cell(self, min_size: float | None) -> float:
        return self.model.network.strides[0] / self.model.upsampling(min_size)

    def unsuppressed(self, pixels: Pixels, limits: SearchLimits = NO_LIMITS) -> Candidates:
        return self.model.unsuppressed(pixels, limits)

    def score_maps(self, pixels: Pixels, limits: SearchLimits) -> Iterator[ScoreMap]:
        network = self.model.network
        for tile in self.model.tiles(pixels, limits):
            odds, origin = network(tile.pixels)[:, SCORES].max(axis=1), np.array(tile.corner)
            for first, cols, stride, rows in grids_of(tile.pixels.shape[1::-1], network.strides):
                scores = odds[first : first + rows * cols].reshape(rows, cols)
                yield ScoreMap(scores, origin / tile.scale, stride / tile.scale, SURE_ODDS)

    def evidence(
        self, pixels: Pixels, limits: SearchLimits, found: Candidates
    ) -> Iterator[Evidence]:
        """It is by occlusion: each part counts for what the score loses when it is made grey."""
        for box in found.boxes:
            crop, window, inside = self.model.around(pixels, box)
            cell, score, label = self.model.best_cell(crop, inside)
            cells, whole = np.zeros((OCCLUDED, OCCLUDED)), self.model.network(crop)[cell, 4 + label]
            for row, col in np.ndindex(cells.shape):
                part = np.array_split(
                    np.array_split(covered := crop.copy(), OCCLUDED)[row], OCCLUDED, 1
                )
                part[col][:] = MEAN
                cells[row, col] = whole - self.model.network(covered)[cell, 4 + label]
            yield Evidence(window, cells, score - float(cells.sum()), score)

    def weight_maps(self) -> Iterator[tuple[str, list[WeightMap]]]:
        """They are the first layer's filters, each summed over its colours."""
        filters = self.model.network.levels[0].stage[0].weights.sum(axis=1, dtype=float)
        maps = (each[:, :, None] - each.min() for each in filters)
        yield "stage_1", [WeightMap(f"filter {n}", x, False) for n, x in enumerate(maps, 1)]

    def margins(self, found: Candidates, side: int) -> tuple[Array, Array]:
        return found.scores, np.zeros(len(found))


Explainer = SlidingExplainer | TwoStageExplainer | SingleStageExplainer


def explainer_for(model: Detector) -> Explainer:
    if isinstance(model, SlidingWindowDetector):
        return SlidingExplainer(model)
    if isinstance(model, TwoStageDetector):
        return TwoStageExplainer(model)
    if isinstance(model, SingleStageDetector):
        return SingleStageExplainer(model)
    raise DetectError(
        "explain can look only inside a model that is bundled, or that detect trained."
    )
