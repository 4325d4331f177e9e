"""How many windows each stage of a detector lets through."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from detector.core.sample import Sample
from detector.learn.cascade import Cascade
from detector.media.images import read_image
from detector.model.detector import Detector
from detector.model.template import Template


@dataclass(frozen=True)
class SurvivorCounter:
    """Counts, in one image, the windows left after each stage. A task for any executor."""

    detector: Detector

    def __call__(self, sample: Sample) -> Counter[str]:
        counts: Counter[str] = Counter()
        stages = [(name, part) for t in self.detector.templates for name, part in _prefixes(t)]
        for pending in self.detector.levels(read_image(sample.path)):
            level = pending.compute()
            for frame in (template.frame for template in self.detector.templates):
                counts["all windows"] += int(frame.owned(level, frame.every_cell(level)).sum())
            for name, part in stages:
                counts[name] += len(part.scan(level)[0])
        return counts


def _prefixes(template: Template) -> Iterator[tuple[str, Template]]:
    alone = replace(template, later=())
    if isinstance(template.first, Cascade):
        trees = len(template.first.floors)
        for count in (*(4**k for k in range(1, 7) if 4**k < trees), trees):
            yield f"{count} trees", replace(alone, first=template.first.first_trees(count))
    else:
        yield "linear SVM", alone
    if template.later:
        yield "kernel SVM", template
