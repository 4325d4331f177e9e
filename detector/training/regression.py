"""Box regression: ridge from a firing window's features to its object's box."""

from dataclasses import dataclass

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import as_boxes, centres, iou, sizes
from detector.core.sample import Sample
from detector.features.pyramid import Pyramid
from detector.media.images import read_image
from detector.model.stages import BoxRegressor
from detector.model.template import Frame, Template
from detector.model.windows import Picks
from detector.training.mining import Candidates, flipped, scan_levels
from detector.training.positives import completed

MOST_FEATURES = 4096
SAMPLED_FEATURES = 2048
MOST_EXAMPLES = 12000
FEWEST_OBJECTS = 10
LEAST_IOU = 0.4


def choose_picks(frame: Frame, channels: int) -> Picks:
    """All of a small window's features; a fixed random part of a large one's."""
    shape = (*frame.window, channels)
    index = np.arange(np.prod(shape), dtype=np.int32)
    if len(index) > MOST_FEATURES:
        index = np.sort(np.random.default_rng(0).choice(index, SAMPLED_FEATURES, replace=False))
    return Picks(index, shape)


@dataclass(frozen=True)
class Collector:
    """The windows that fire on one image's objects, with their errors. A task for any executor."""

    pyramid: Pyramid
    first_step: float
    templates: list[Template]
    per_object: int
    mirror: bool

    def __call__(self, job: tuple[int, Sample]) -> list[list[tuple[Array, Array]]]:
        """For each template and object: (n, picks) features and (n, 4) targets."""
        number, sample = job
        rng, pixels = np.random.default_rng(number), read_image(sample.path)
        examples: list[list[tuple[Array, Array]]] = [[] for _ in self.templates]
        sides = [(pixels, sample), flipped(pixels, sample)] if self.mirror else [(pixels, sample)]
        for pixels, sample in sides:
            levels = scan_levels(
                self.pyramid, pixels, [t.frame for t in self.templates], self.first_step
            )
            for template, ours in zip(self.templates, examples, strict=True):
                boxes = sample.boxes[(sample.labels == template.label) & ~sample.ignore]
                truth = as_boxes([completed(box, template.frame, pixels) for box in boxes])
                found = Candidates.on(levels, template.frame, [template.scan(lv) for lv in levels])
                ours += self._examples(found, truth, rng)
        return examples

    def _examples(
        self, found: Candidates, truth: Array, rng: np.random.Generator
    ) -> list[tuple[Array, Array]]:
        picks, examples = choose_picks(found.frame, self.pyramid.extractor.channels), []
        overlaps = iou(found.boxes, truth)
        for column, box in enumerate(truth[:, None]):
            rows = np.flatnonzero(
                (overlaps[:, column] > LEAST_IOU) & (overlaps.argmax(axis=1) == column)
            )
            best = rows[np.argsort(-found.scores[rows], kind="stable")[: 3 * self.per_object]]
            if len(best):
                rows = np.sort(rng.permutation(best)[: self.per_object])
                side = sizes(found.boxes[rows])
                shift = (centres(box) - centres(found.boxes[rows])) / side
                examples.append(
                    (
                        found.windows(rows)[:, picks.index],
                        np.hstack([shift, np.log(sizes(box) / side)]),
                    )
                )
        return examples


def fit_regressor(
    examples: list[tuple[Array, Array]], picks: Picks, ridge: float
) -> BoxRegressor | None:
    """`ridge` is in units of the features' total variance. None if there is too little to go on."""
    if len(examples) < FEWEST_OBJECTS:
        return None
    X = np.concatenate([features for features, _ in examples], dtype=np.float32)
    targets = np.concatenate([target for _, target in examples], dtype=np.float32)
    alpha = ridge * max(float(X[:2000].var(axis=0).sum()), 1e-6) * len(X) / len(examples)
    mean, typical = X.mean(axis=0), targets.mean(axis=0)
    X -= mean
    few = len(X) < X.shape[1]  # then the dual is the smaller system
    gram = X @ X.T if few else X.T @ X
    gram[np.diag_indices_from(gram)] += alpha
    solved = np.linalg.solve(gram, targets - typical if few else X.T @ (targets - typical))
    weights = np.ascontiguousarray((X.T @ solved if few else solved).T)
    return BoxRegressor(picks, weights, typical - weights @ mean)
