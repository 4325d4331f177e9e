"""One rough template in front of many alike, so that they are scored on few windows.

The gate of a class's views is their mean. Each view's floor for it is set so that it keeps nearly
all of the windows that the view fires on.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from detector.core.arrays import Array
from detector.core.sample import Sample
from detector.learn.linear import Linear
from detector.media.images import read_image
from detector.model.detector import Detector
from detector.model.windows import whole_windows
from detector.training.job import Training

FEWEST_VIEWS = 4
MOST_IMAGES = 100
MOST_WINDOWS = 200  # of a level
FEWEST_WINDOWS = 300  # that a view must fire on, to tell its floor
LOST = 0.002


def with_gates(job: Training, detector: Detector) -> Detector:
    alike: dict[object, dict[int, Linear]] = defaultdict(dict)
    for number, template in enumerate(detector.templates):
        if isinstance(template.first, Linear):
            alike[template.label, template.window.size][number] = template.first
    gates: dict[int, Array] = {}
    for group in alike.values():
        if len(group) >= FEWEST_VIEWS:
            mean: Array = np.mean([each.weights for each in group.values()], axis=0)
            gates |= dict.fromkeys(group, mean)
    scenes = [sample for sample in job.samples if not sample.crop and len(sample.boxes)]
    if not (gates and scenes):
        return detector
    scenes, templates = scenes[:: len(scenes) // MOST_IMAGES + 1], list(detector.templates)
    seen = list(job.over_images("Setting the gates", _GateScores(detector, gates), scenes))
    for number, weights in gates.items():
        scores, first = [s for image in seen for s in image[number]], templates[number].first
        if len(scores) >= FEWEST_WINDOWS and isinstance(first, Linear):
            gate = Linear(weights, 0.0, float(np.quantile(scores, LOST)), "gate")
            templates[number] = replace(templates[number], first=replace(first, gate=gate))
    return replace(detector, templates=tuple(templates))


@dataclass(frozen=True)
class _GateScores:
    """Of the windows that each template fires on in one image. A task for any executor."""

    detector: Detector
    gates: dict[int, Array]

    def __call__(self, sample: Sample) -> dict[int, list[float]]:
        scores: dict[int, list[float]] = {number: [] for number in self.gates}
        for pending in self.detector.levels(read_image(sample.path)):
            level = pending.compute()
            for number, weights in self.gates.items():
                template = self.detector.templates[number]
                cells, _ = template.first.scan(level.grid, template.window.size, level.shared)
                cells = cells[:: len(cells) // MOST_WINDOWS + 1]
                scores[number] += (
                    whole_windows(level.grid, cells, template.window.size) @ weights
                ).tolist()
        return scores
