"""The step `detect`: runs every model on a frame, and then the classifier on what they found."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from detector.core.arrays import Array, Boxes, Pixels
from detector.core.detections import Detections, as_label
from detector.core.errors import UsageError, suggestion
from detector.core.parallel import Workers
from detector.models.base import NUMBERED, Detector
from detector.pipeline import heads
from detector.pipeline.frames import NOTHING, FrameResult, Results
from detector.pipeline.hide import Cover
from detector.pipeline.thorough import find_thoroughly
from detector.viz.draw import region

if TYPE_CHECKING:
    from detector.classify.model import Classifier
    from detector.pipeline.motion import Motion
    from detector.tracking.matching import Observed

# A reviewer is shown a candidate that has both this share of its threshold, and this score.
NEAR_MISS, LEAST_DOUBT = 0.25, 0.25


class Query(NamedTuple):
    """Where to look in one image: everywhere, around `regions`, or only at `proposals`."""

    regions: Array | None = None
    proposals: Boxes | None = None
    threads: int = 1
    light: bool = False
    """It is so little work that passing it to other threads would cost more than it saves."""


EVERYWHERE = Query()


@dataclass(frozen=True)
class Search:
    """The models of a run, with their settings."""

    models: tuple[Detector, ...]
    threshold: float | None
    """None stands for each model's own."""
    min_size: float | None = None
    max_size: float | None = None
    classifier: "Classifier | None" = None
    thorough: bool = False
    """What it finds is to be hidden, so it uses test-time augmentation."""
    wanted: frozenset[str] = frozenset()
    """The classes to keep, of the detectors and of the classifier. Naming none of one keeps all."""
    heads: bool = False
    """The models are `face` and `person`, and of a person only the head is to be hidden."""

    def keeping(self, names: Sequence[str]) -> "Search":
        """Return the search for only these classes. A class may also be given by its number."""
        known = [*self._detected, *(self.classifier.classes if self.classifier else ())]
        spelt = {str(n): label for n, label in enumerate(known)} | {x.casefold(): x for x in known}
        wanted = set[str]()
        for name in map(as_label, names):
            if name not in known and name.casefold() not in spelt:
                hint = NUMBERED if all(map(str.isdecimal, known)) else suggestion(name, known)
                raise UsageError(f"The model has no class '{name}'. {hint}")
            wanted.add(name if name in known else spelt[name.casefold()])
        models = tuple(model for model in self.models if wanted & set(model.labels))
        return replace(self, models=models or self.models, wanted=frozenset(wanted))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        every = self.classifier.classes if self.classifier else self._detected
        return tuple(x for x in every if x in self.wanted) or tuple(every)

    @cached_property
    def _detected(self) -> tuple[str, ...]:
        if self.heads:
            return heads.LABELS
        return tuple(dict.fromkeys(label for model in self.models for label in model.labels))

    def only_wanted(self, candidates: list[Detections]) -> list[Detections]:
        if self.wanted.isdisjoint(self._detected):
            return candidates
        return [found[np.isin(found.labels, list(self.wanted))] for found in candidates]

    @cached_property
    def upsampling(self) -> float:
        return max(model.upsampling(self.min_size) for model in self.models)

    @cached_property
    def thresholds(self) -> list[float]:
        return [m.threshold if self.threshold is None else self.threshold for m in self.models]

    def scanned(self, pixels: Pixels, query: Query = EVERYWHERE) -> list[Detections]:
        """Return each model's candidates, however low their scores."""
        return [self._candidates(model, pixels, query) for model in self.models]

    def candidates(self, pixels: Pixels, query: Query = EVERYWHERE) -> list[Detections]:
        """Scan with every model, and combine what they found."""
        return self.combined(self.scanned(pixels, query), pixels, query)

    def combined(
        self, candidates: list[Detections], pixels: Pixels, query: Query = EVERYWHERE
    ) -> list[Detections]:
        """Weigh each model's candidates against those of the others.

        An object that several models find is kept once, unless it is to be hidden: more boxes hide
        more.
        """
        if self.heads:
            return heads.faces_and_heads(candidates[0], candidates[1], pixels.size // 3)
        shared = len(self._detected) < sum(len(model.labels) for model in self.models)
        if self.thorough or query.proposals is not None or not shared:
            return candidates
        from detector.tracking.duplicates import merged

        return merged(candidates, self.thresholds)

    def passing(self, candidates: list[Detections], share: float = 1.0) -> Detections:
        """Return the candidates that reach this share of their model's threshold, best first."""
        return Detections.concatenate(
            found[found.scores >= share * least]
            for found, least in zip(candidates, self.thresholds, strict=True)
        ).best_first()

    def doubtful(self, scanned: list[Detections]) -> Detections:
        """Return the candidates that a reviewer should see, unless they have been covered."""
        if self.heads:
            return heads.doubtful(scanned[0], scanned[1], LEAST_DOUBT)
        found = self.passing(self.only_wanted(scanned), NEAR_MISS)
        return found[found.scores >= LEAST_DOUBT]

    def detections(self, pixels: Pixels, candidates: list[Detections]) -> Detections:
        """Return the candidates that pass, with the classifier's labels if there is one."""
        found = self.passing(candidates)
        if self.classifier and len(found):
            crops = [region(pixels, box) for box in found.boxes]
            guesses = self.classifier.predict([c if c.size else pixels[:1, :1] for c in crops])
            found = found.with_columns(
                labels=guesses.labels, detected_as=found.labels, class_scores=guesses.scores
            )
            found = found[np.isin(found.labels, self.labels)]
        return found.numbered(self.labels)

    def _candidates(self, model: Detector, pixels: Pixels, query: Query) -> Detections:
        if query.proposals is not None:
            return model.score_boxes(pixels, query.proposals)
        # A head's place follows only from an upright person's box, so one plain scan finds those.
        for_heads = self.heads and model is self.models[1]
        if self.thorough and not for_heads:
            return find_thoroughly(model, pixels, self.min_size, self.max_size, query.threads)
        return model.detect(pixels, 0, self.min_size, self.max_size, query.threads, query.regions)


class Found(NamedTuple):
    """What a worker finds in one frame."""

    candidates: list[Detections]
    detections: Detections = NOTHING
    observed: "Observed | None" = None
    cover: Cover | None = None
    unwanted: Sequence[str] = ()
    """If nothing wanted was found, the labels of what was."""


@dataclass(frozen=True)
class FrameTask:
    """The work on one frame, which any thread or machine can do."""

    search: Search | None
    """It is None if the detections are there already."""
    hider: Search | None = None
    """The search for what to hide, if that is another. A count must not take in its guesses."""
    for_tracker: bool = False

    def __call__(self, job: tuple[Pixels, Query] | None) -> Found | None:
        if job is None:
            return None
        (pixels, query), search, found = job, self.search, Found([])
        if search:
            every = search.combined(scanned := search.scanned(pixels, query), pixels, query)
            candidates = search.only_wanted(every)
            found = Found(candidates, search.detections(pixels, candidates))
            if search.wanted and not len(found.detections):
                found = found._replace(unwanted=search.passing(every).labels.tolist())
        if search and self.for_tracker:
            found = found._replace(observed=_observed(search, pixels, found))
        if search and search.thorough:
            return found._replace(cover=_cover(search, scanned, found.detections, query.proposals))
        if hider := self.hider:
            scanned = hider.scanned(pixels, Query(threads=query.threads))
            guesses = hider.passing(hider.combined(scanned, pixels))
            return found._replace(cover=_cover(hider, scanned, guesses))
        return found


def _observed(search: Search, pixels: Pixels, found: Found) -> "Observed":
    """The tracker gets the detections, and then the candidates that are too weak to be reported."""
    from detector.tracking.matching import Observed

    pairs = zip(found.candidates, search.thresholds, strict=True)
    weak = [each[each.scores < least] for each, least in pairs]
    return Observed.of([found.detections, *weak], [0, *search.thresholds], pixels)


def _cover(
    search: Search, scanned: list[Detections], found: Detections, given: Boxes | None = None
) -> Cover:
    boxes = found.boxes if given is None else given
    return Cover(found, search.doubtful(scanned), boxes, given is not None)


def detect(
    results: Results,
    task: FrameTask,
    workers: Workers | None,
    query: Query = EVERYWHERE,
    motion: "Motion | None" = None,
    live: bool = False,
) -> Results:
    """Fill in each frame's detections. With no `workers`, this thread does the work.

    `motion` narrows the query of each frame. A `live` source must not wait, so it has one frame
    under way at a time, which `query.threads` threads share.
    """
    waiting: deque[FrameResult] = deque()

    def jobs() -> Iterator[tuple[Pixels, Query] | None]:
        for result in results:
            waiting.append(result)
            if not (result.frame and (result.record or task.hider)):
                yield None
                continue
            asked = motion.query(result.frame.brightness()) if motion else query
            asked = asked._replace(threads=1 if asked.light else query.threads)
            nowhere = asked.regions is not None and not len(asked.regions)
            yield None if nowhere else (result.frame.pixels, asked)

    ahead = 1 if live else motion.lag if motion else 0
    answers = (
        workers.map(task, jobs(), ahead, lambda job: job is None) if workers else map(task, jobs())
    )
    for found in answers:
        result = waiting.popleft()
        if found:
            result.observed, result.cover = found.observed, found.cover
            result.unwanted = found.unwanted
        if task.search and result.record:
            result.record = replace(result.record, found=found.detections if found else NOTHING)
            if motion:
                motion.saw(
                    task.search.passing(found.candidates, motion.share) if found else NOTHING
                )
        yield result
