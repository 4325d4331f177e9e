"""From pixels to a record: every model of a run, then its classifier."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.detections import Detections
from detector.model.detector import Detector, as_detections
from detector.model.store import load
from detector.results.records import Record
from detector.running.hiding import Cover
from detector.running.options import BLUR_MODELS, BLUR_THRESHOLD, RunOptions
from detector.running.thorough import find_thoroughly
from detector.viz.draw import region

if TYPE_CHECKING:
    from detector.classify.model import Classifier
    from detector.tracking.matching import Observed

NEAR_MISS = 0.25  # of the threshold: a reviewer is shown such candidates


@dataclass(frozen=True)
class Query:
    """Where to look in one image: everywhere, around `regions`, or only at `proposals`."""

    regions: Array | None = None
    proposals: Boxes | None = None
    unlisted: bool = False
    """The file of proposals does not mention this image."""
    threads: int = 1
    light: bool = False
    """So little work that passing it to other threads would cost more than it saves."""


@dataclass(frozen=True)
class Search:
    models: tuple[Detector, ...]
    threshold: float | None
    """None for each model's own."""
    min_size: float | None = None
    max_size: float | None = None
    classifier: "Classifier | None" = None
    thorough: bool = False
    hider: "Search | None" = None
    """The search for what to hide, where that is not this one. A count must not take in the guesses
    that hiding makes."""

    @property
    def labels(self) -> list[str]:
        if self.classifier:
            return list(self.classifier.classes)
        return list(dict.fromkeys(label for model in self.models for label in model.labels))

    @property
    def upsampling(self) -> float:
        return max(model.upsampling(self.min_size) for model in self.models)

    @property
    def thresholds(self) -> list[float]:
        return [m.threshold if self.threshold is None else self.threshold for m in self.models]

    def candidates(self, pixels: Pixels, query: Query) -> list[Detections]:
        """Each model's, with no threshold. An object that several models find is kept once,
        unless it is to be hidden: more boxes hide more."""
        candidates = [self._candidates(model, pixels, query) for model in self.models]
        labels = [label for model in self.models for label in model.labels]
        if self.thorough or query.proposals is not None or len(set(labels)) == len(labels):
            return candidates
        from detector.tracking.duplicates import merged

        return merged(candidates, self.thresholds)

    def _candidates(self, model: Detector, pixels: Pixels, query: Query) -> Detections:
        if query.proposals is not None:
            return model.score_boxes(pixels, query.proposals)
        if self.thorough:
            scope = model.scope(self.min_size, self.max_size)
            return as_detections(find_thoroughly(model, pixels, scope, query.threads))
        return model.detect(pixels, 0, self.min_size, self.max_size, query.threads, query.regions)

    def passing(self, candidates: list[Detections], share: float = 1.0) -> Detections:
        """Those that reach this share of their model's threshold, best first."""
        return Detections.concatenate(
            found[found.scores >= share * least]
            for found, least in zip(candidates, self.thresholds, strict=True)
        ).best_first()

    def record(self, source: str, pixels: Pixels, candidates: list[Detections]) -> Record:
        found = self.passing(candidates)
        if self.classifier and len(found):
            crops = [region(pixels, box) for box in found.boxes]
            guesses = self.classifier.predict([c if c.size else pixels[:1, :1] for c in crops])
            found = found.with_columns(
                labels=guesses.labels, detected_as=found.labels, class_scores=guesses.scores
            )
        return Record(source, pixels.shape[1], pixels.shape[0], found.numbered(self.labels))

    def cover(
        self, pixels: Pixels, query: Query, candidates: list[Detections], found: Detections
    ) -> Cover:
        """What to hide, given this search's `candidates` and the detections of its record."""
        if self.hider:
            return self.hider.cover_of(pixels, query.threads).including(found.boxes)
        weak, given = self.passing(candidates, NEAR_MISS), query.proposals
        return Cover(found, weak, found.boxes if given is None else given, given is not None)

    def cover_of(self, pixels: Pixels, threads: int = 1) -> Cover:
        candidates = self.candidates(pixels, query := Query(threads=threads))
        return self.cover(pixels, query, candidates, self.passing(candidates))

    def observed(self, pixels: Pixels, candidates: list[Detections], record: Record) -> "Observed":
        """For the tracker: the record's detections, and then the weak ones."""
        from detector.tracking.appearance import describe
        from detector.tracking.matching import WEAK, Observed

        parts, strengths = [record.found], [np.ones(len(record.found))]
        for found, least in zip(candidates, self.thresholds, strict=True):
            parts.append(weak := found[(found.scores < least) & (found.scores >= WEAK * least)])
            strengths.append(weak.scores / least)
        found = Detections.concatenate(parts)
        return Observed(found, np.concatenate(strengths), describe(pixels, found.boxes))


def search_for(options: RunOptions, counting: bool) -> Search:
    hider = hider_for(options) if counting else None
    options = replace(options, blur=False) if hider else options
    models = tuple(map(load, options.chosen_models))
    for model in models:
        model.scope(options.min_size, options.max_size)
    classifier = None
    if options.classify:
        from detector.classify.model import load as load_classifier

        classifier = load_classifier(options.classify)
    sizes = options.min_size, options.max_size
    return Search(models, options.least_score, *sizes, classifier, options.blur, hider)


def hider_for(options: RunOptions) -> Search | None:
    """With `blur`, the search for faces and people that hides a count's pictures."""
    if not options.blur:
        return None
    return Search(tuple(map(load, BLUR_MODELS)), BLUR_THRESHOLD, thorough=True)
