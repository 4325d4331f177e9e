"""Removing duplicates, so that an object has one box whatever classes and models report it."""

from itertools import combinations

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import areas
from detector.core.detections import Detections
from detector.core.overlaps import shared_areas
from detector.models.nms import suppress
from detector.tracking.assignment import best_pairs

SAME_BOX = 0.7  # Two boxes with a greater IoU show one object, even if their classes differ.
# Two models' boxes of one class may be duplicates if they share this much of the smaller one. Less
# would remove more duplicates, but also more neighbours.
SAME_OBJECT = 0.5


def distinct(found: Detections, strengths: Array) -> Array:
    """Return the rows, in order, that are left after dropping the weaker of near-equal boxes."""
    return np.sort(suppress(found.boxes, strengths, 1.0, iou=SAME_BOX)[0])


def merged(candidates: list[Detections], thresholds: list[float]) -> list[Detections]:
    """Return each model's candidates, less those of objects that another has found better.

    Two models draw one object differently. So their detections are matched one to one, which keeps
    two neighbours apart, and a candidate under its threshold yields to any better one near it.
    """
    candidates = list(candidates)
    for pair in combinations(range(len(candidates)), 2):
        a, b = (candidates[n] for n in pair)
        rows, cols, shared = shared_areas(a.boxes, b.boxes)
        sizes = areas(a.boxes)[rows], areas(b.boxes)[cols]
        near = (a.labels[rows] == b.labels[cols]) & (shared > SAME_OBJECT * np.minimum(*sizes))
        rows, cols, ious = rows[near], cols[near], shared[near] / (np.add(*sizes) - shared)[near]
        weak_a, weak_b = a.scores < thresholds[pair[0]], b.scores < thresholds[pair[1]]
        either_weak = weak_a[rows] | weak_b[cols]
        matched = best_pairs(rows, cols, ious * ~either_weak)
        rows, cols = np.hstack([matched, (rows[either_weak], cols[either_weak])])
        second_wins = (b.scores - weak_b)[cols] > (a.scores - weak_a)[rows]
        for n, losers in zip(pair, (rows[second_wins], cols[~second_wins]), strict=True):
            candidates[n] = candidates[n][np.delete(np.arange(len(candidates[n])), losers)]
    return candidates
