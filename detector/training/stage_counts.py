"""How many windows each stage of a detector lets through."""

from collections import Counter
from dataclasses import dataclass

from detector.core.sample import Sample
from detector.media.images import read_image
from detector.model.detector import Detector
from detector.training.job import Training

MOST_IMAGES = 20


def stage_counts(job: Training, detector: Detector) -> dict[str, float]:
    """For a training image, on average."""
    scenes = [sample for sample in job.samples if not sample.crop]
    scenes = scenes[:: len(scenes) // MOST_IMAGES + 1]
    totals: Counter[str] = Counter()
    for counts in job.over_images("Counting windows", _Count(detector), scenes):
        totals.update(counts)
    return {stage: count / len(scenes) for stage, count in totals.items()}


@dataclass(frozen=True)
class _Count:
    """Counts in one image. A task for any executor."""

    detector: Detector

    def __call__(self, sample: Sample) -> Counter[str]:
        counts: Counter[str] = Counter()
        steps = [step for template in self.detector.templates for step in template.steps()]
        for pending in self.detector.levels(read_image(sample.path)):
            level = pending.compute()
            for window in (template.window for template in self.detector.templates):
                counts["all windows"] += int(window.owned(level, window.every_cell(level)).sum())
            for name, part in steps:
                counts[name] += len(part.scan(level))
        return counts
