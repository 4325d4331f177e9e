"""The four ways of scoring one class over a set of images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from detector.core.arrays import Array, Boxes
from detector.core.detections import Detections
from detector.core.errors import DetectError, suggestion
from detector.core.sample import Sample
from detector.metrics.curve import Curve
from detector.metrics.matching import IGNORED, match_caltech, match_coco, match_voc

Matcher = Callable[[Boxes, Sample], Array]

MATCHERS: dict[str, Matcher] = {
    "voc": match_voc,
    "voc07": match_voc,
    "coco": match_coco,
    "caltech": match_caltech,
}
COCO_MOST = 100  # detections of a class in an image


@dataclass(frozen=True, eq=False)
class LabelScore:
    label: str
    ap: float
    curve: Curve
    """At IoU 0.5."""
    found: list[Detections]
    """For each image, the detections that were matched, best first."""
    outcomes: list[Array]
    """For each of those, the index of its true box in the image, `WRONG` or `IGNORED`."""


def require_protocol(name: str) -> None:
    if name not in MATCHERS:
        raise DetectError(f"There is no protocol '{name}'. {suggestion(name, MATCHERS)}")


def ranked(found: Detections, protocol: str = "voc") -> Detections:
    """Best first. Ties go by position, except under COCO, where pycocotools keeps their order."""
    if protocol == "coco":
        return found.best_first()
    return found[np.lexsort((*found.boxes.T, -found.scores))]


def score_label(
    samples: Sequence[Sample], detections: Sequence[Detections], label: str, protocol: str = "voc"
) -> LabelScore:
    require_protocol(protocol)
    rows = [np.flatnonzero(sample.labels == label) for sample in samples]
    truths = [sample.select(ours) for sample, ours in zip(samples, rows, strict=True)]
    most = COCO_MOST if protocol == "coco" else None
    found = [ranked(each[each.labels == label], protocol)[:most] for each in detections]
    scores = np.concatenate([each.scores for each in found])
    objects = sum(int((~truth.ignore).sum()) for truth in truths)

    def match(matcher: Matcher) -> list[Array]:
        return [matcher(each.boxes, truth) for each, truth in zip(found, truths, strict=True)]

    def curve_of(outcomes: list[Array], ties: bool = True) -> Curve:
        outcome = np.concatenate(outcomes)
        counted = outcome != IGNORED
        return Curve.of(scores[counted], outcome[counted] >= 0, objects, len(samples), ties)

    outcomes = match(MATCHERS[protocol])
    curve = curve_of(outcomes)
    if protocol == "coco":
        matchers = [partial(match_coco, least=least) for least in np.linspace(0.5, 0.95, 10)]
        curves = [curve_of(match(matcher), ties=False) for matcher in matchers]
        ap = float(np.mean([each.mean_precision(np.linspace(0, 1, 101)) for each in curves]))
    else:
        ap = curve.mean_precision(np.arange(11) / 10) if protocol == "voc07" else curve.area()
    for outcome, ours in zip(outcomes, rows, strict=True):
        outcome[outcome >= 0] = ours[outcome[outcome >= 0]]
    return LabelScore(label, ap, curve, found, outcomes)
