"""The four protocols that score each class over a set of images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from detector.core.arrays import Array
from detector.core.detections import Detections
from detector.core.errors import DetectError, suggestion
from detector.core.sample import Sample
from detector.metrics.curve import Curve
from detector.metrics.matching import IGNORED, Found, Truth, match_caltech, match_coco, match_voc

Matcher = Callable[[Found, Truth], Array]

MATCHERS: dict[str, Matcher] = {
    "voc": match_voc,
    "voc07": match_voc,
    "coco": match_coco,
    "caltech": match_caltech,
}
COCO_IOUS = np.linspace(0.5, 0.95, 10)
COCO_MOST = 100  # COCO counts at most this many detections per class and image.


@dataclass(frozen=True, eq=False)
class LabelScore:
    """The result of scoring one class."""

    label: str
    ap: float
    curve: Curve
    """The precision-recall curve at IoU 0.5."""
    found: Found
    """The detections that were matched, each image's best first."""
    truth: Truth
    outcomes: Array
    """For each of `found`, the row of its true box, `WRONG` or `IGNORED`."""


def require_protocol(name: str) -> None:
    if name not in MATCHERS:
        raise DetectError(f"There is no protocol '{name}'. {suggestion(name, MATCHERS)}")


def score_labels(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    labels: Sequence[str],
    protocol: str = "voc",
) -> list[LabelScore]:
    """Score each of `labels`, given one `Detections` per sample."""
    require_protocol(protocol)
    parts = Found.of(detections).by_label(labels), Truth.of(samples).by_label(labels)
    return [score(*each, len(samples), protocol) for each in zip(labels, *parts, strict=True)]


def score_label(
    samples: Sequence[Sample], detections: Sequence[Detections], label: str, protocol: str = "voc"
) -> LabelScore:
    return score_labels(samples, detections, [label], protocol)[0]


def score(label: str, found: Found, truth: Truth, images: int, protocol: str) -> LabelScore:
    """Match one class's detections to its true boxes, and compute its curve and AP."""
    found = found.ranked(by_position=protocol != "coco")  # pycocotools keeps the order of ties
    if protocol == "coco":
        counted = np.arange(len(found)) - found.ranges_in(found)[0] < COCO_MOST
        found = found if counted.all() else found[counted]
    order, objects = np.argsort(-found.scores, kind="stable"), int((~truth.ignore).sum())
    outcomes = MATCHERS[protocol](found, truth)
    counted = order[outcomes[order] != IGNORED]
    curve = Curve.of(found.scores[counted], outcomes[counted] >= 0, objects, images)
    if protocol == "coco":
        ranked = (each[order] for each in match_coco(found, truth, COCO_IOUS))
        curves = (Curve.at_hits(each[each != IGNORED] >= 0, objects, images) for each in ranked)
        ap = float(np.mean([each.mean_precision(np.linspace(0, 1, 101)) for each in curves]))
    else:
        ap = curve.mean_precision(np.arange(11) / 10) if protocol == "voc07" else curve.area()
    return LabelScore(label, ap, curve, found, truth, outcomes)
