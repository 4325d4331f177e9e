"""Errors by kind, and the AP that mending each kind alone would win.

After Hoiem, Chodpathumwan and Dai (2012), and Bolya and others' TIDE (2020).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import iou, sizes
from detector.core.detections import Detections
from detector.core.sample import Sample
from detector.metrics.matching import WRONG
from detector.metrics.protocols import LabelScore, score_label

LOCALISATION, DUPLICATE, OTHER_CLASS, BACKGROUND = FALSE_KINDS = (
    "poor localisation",
    "duplicate",
    "other class",
    "background",
)
TOO_SMALL, MISSED = MISS_KINDS = ("missed by size", "missed otherwise")
NEAR_IOU = 0.1


@dataclass(frozen=True)
class Mistake:
    kind: str
    label: str
    image: int
    row: int
    """In the image's matched detections, or for a miss in its true boxes."""
    box: Array
    score: float = 0.0
    target: int = -1
    """The true box that a poorly placed detection was meant for."""


def find_mistakes(samples: Sequence[Sample], result: LabelScore, min_size: float) -> list[Mistake]:
    """An object that a poorly placed box was meant for counts under that kind, not as a miss."""
    mistakes = []
    for image, sample in enumerate(samples):
        found, outcome = result.found[image], result.outcomes[image]
        ours = sample.labels == result.label
        missed = ours & ~sample.ignore
        missed[outcome[outcome >= 0]] = False
        for row in np.flatnonzero(outcome == WRONG).tolist():
            overlaps = iou(found.boxes[row, None], sample.boxes)[0]
            own = np.append(overlaps * (ours & ~sample.ignore), 0)
            if own.max() > 0.5:
                kind = DUPLICATE
            elif (overlaps[~ours] > 0.5).any():
                kind = OTHER_CLASS
            else:
                kind = LOCALISATION if own.max() >= NEAR_IOU else BACKGROUND
            target = int(own.argmax()) if kind == LOCALISATION and missed[own.argmax()] else -1
            if target >= 0:
                missed[target] = False
            mistakes.append(
                Mistake(kind, result.label, image, row, found.boxes[row], found.scores[row], target)
            )
        for row in np.flatnonzero(missed).tolist():
            kind = TOO_SMALL if sizes(sample.boxes)[row, 1] < min_size else MISSED
            mistakes.append(Mistake(kind, result.label, image, row, sample.boxes[row]))
    return mistakes


def gains(
    samples: Sequence[Sample], result: LabelScore, mistakes: Sequence[Mistake], protocol: str
) -> Mapping[str, float]:
    """A false box is mended by removing it, or by moving it onto the object that it nearly found.
    A miss is mended by not counting the object."""
    won = {}
    for kind in (*FALSE_KINDS, *MISS_KINDS):
        ours = [mistake for mistake in mistakes if mistake.kind == kind]
        won[kind] = _mended_ap(samples, result, ours, protocol) - result.ap if ours else 0.0
    return won


def _mended_ap(
    samples: Sequence[Sample], result: LabelScore, mistakes: list[Mistake], protocol: str
) -> float:
    boxes = [found.boxes.copy() for found in result.found]
    keep = [np.ones(len(found), bool) for found in result.found]
    truths = [replace(sample, ignore=sample.ignore.copy()) for sample in samples]
    for mistake in mistakes:
        if mistake.kind in MISS_KINDS:
            truths[mistake.image].ignore[mistake.row] = True
        elif mistake.target >= 0:
            boxes[mistake.image][mistake.row] = samples[mistake.image].boxes[mistake.target]
        else:
            keep[mistake.image][mistake.row] = False
    mended = [
        Detections(b, f.scores, f.labels)[k]
        for b, f, k in zip(boxes, result.found, keep, strict=True)
    ]
    return score_label(truths, mended, result.label, protocol).ap
