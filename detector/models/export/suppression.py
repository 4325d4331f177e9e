"""`Nms` in ONNX's operators.

The standard operator knows only IoU. Voting, boxes inside boxes and runners-up come from matrices
of overlaps, which are made a few rows at a time so that a crowd needs little memory.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from detector.models.export.symbols import Symbol
from detector.models.nms import RUNNER_UP, SAME_OBJECT, SOFT_IOU, VOTING_IOU, Nms

ROWS_AT_ONCE = 128


class Found(NamedTuple):
    """The symbols for parallel arrays of candidates."""

    boxes: Symbol
    odds: Symbol
    classes: Symbol

    def rows(self, indices: Symbol) -> "Found":
        return Found(*(column.take(indices) for column in self))

    def best_first(self) -> "Found":
        add = self.odds.add
        add("TopK", self.odds, add("Shape", self.odds))
        add.graph.message.node[-1].output.append(order := f"{self.odds.name}_order")
        return self.rows(Symbol(add, order))


class Pairs(NamedTuple):
    """Matrices with a row for each of some candidates, and a column for each of some others."""

    rows: Found
    iou: Symbol
    inside: Symbol
    """The shared area, over that of the smaller box."""
    lead: Symbol
    """The column's log odds, less the row's."""
    same_class: Symbol


def suppressed(found: Found, size: Symbol, nms: Nms, labels: Sequence[str]) -> Found:
    """Do what `nms` does in a picture of this width and height."""
    add = size.add
    found = found._replace(boxes=found.boxes.clip(0.0, add("Concat", size, size, axis=0)))
    width, height = _sides(found.boxes)
    found = found.rows(((width >= 1.0) & (height >= 1.0)).nonzero())
    kept = found.rows(_survivors(found, size, SOFT_IOU if nms.soft else nms.iou))
    if not nms.soft:
        kept = kept.rows((~_within_a_better(kept, nms.overlap)).nonzero())
    if nms.vote:
        kept = kept._replace(boxes=_voted(kept, found, nms))
    if nms.soft:
        rows = _survivors(kept, size, nms.iou)
        sure = rows.take((~_within_a_better(kept.rows(rows), nms.overlap)).nonzero())
        lowered = add("Softplus", kept.odds * -1.0) * -1.0 + math.log(nms.soft)
        kept = kept._replace(odds=add("ScatterElements", lowered, sure, kept.odds.take(sure)))
    if nms.one_label:
        kept = kept._replace(odds=_with_runners_up(kept, nms, labels))
    return kept.best_first()


def _survivors(found: Found, size: Symbol, iou: float) -> Symbol:
    """Each class's boxes are moved to a place of their own, so that one call does for all."""
    add = size.add
    apart = found.classes.astype("float32").expanded(1) * (add("ReduceMax", size) + 1.0)
    boxes, odds = (found.boxes + apart).expanded(0), found.odds.expanded(0).expanded(0)
    return add("NonMaxSuppression", boxes, odds, add("Shape", found.odds), [float(iou)]).take(2, 1)


def _within_a_better(found: Found, overlap: float) -> Symbol:
    return _any(found, found, lambda x: x.same_class & (x.inside > overlap + 1e-4) & (x.lead > 0.0))


def _voted(kept: Found, found: Found, nms: Nms) -> Symbol:
    """Each candidate votes for the box of the best kept one that is near enough to drop it."""
    add, least = kept.odds.add, max(VOTING_IOU, SOFT_IOU if nms.soft else nms.iou)

    def vote(pairs: Pairs) -> Symbol:
        near = pairs.same_class & (pairs.iou > least) & (pairs.lead >= 0.0)
        leads = add("Where", near, pairs.lead, -1.0)
        lead = add("ReduceMax", leads, axes=[1])
        weight = add("Where", lead >= 0.0, add("Exp", lead * -float(nms.vote)), 0.0)
        owner = add("ArgMax", leads, axis=1).astype("float32")
        return add("Concat", pairs.rows.boxes * weight, weight, owner, axis=1)

    votes = _by_rows(found, kept, 6, vote)
    own = add("Pad", kept.boxes, [0, 0, 0, 1], 1.0) * 1e-4  # in case a tie gave its vote away
    owners, weighted = votes.take([5], 1).astype("int64"), votes.take([0, 1, 2, 3, 4], 1)
    sums = add("ScatterND", own, owners, weighted, reduction="add")
    return sums.take([0, 1, 2, 3], 1) / sums.take([4], 1)


def _with_runners_up(found: Found, nms: Nms, labels: Sequence[str]) -> Symbol:
    add, odds = found.odds.add, found.odds
    rivals = np.array(
        [[a != b and (min(a, b), max(a, b)) not in nms.sharing for b in labels] for a in labels]
    )
    strong = found.rows(rows := (odds > RUNNER_UP).nonzero())

    def beaten(pairs: Pairs) -> Symbol:
        rival = add("Gather", rivals, pairs.rows.classes).take(strong.classes, 1)
        return rival & (pairs.iou > SAME_OBJECT) & (pairs.lead > 0.0)

    rows = rows.take(_any(strong, strong, beaten).nonzero())
    lowered = add("Div", -0.1, odds.take(rows) + (1 - RUNNER_UP)) + RUNNER_UP
    return add("ScatterElements", odds, rows, lowered)


def _any(ours: Found, others: Found, test: Callable[[Pairs], Symbol]) -> Symbol:
    """Mark those of `ours` for which the test holds with any of `others`."""
    add = ours.odds.add
    counts = _by_rows(ours, others, 1, lambda x: add("ReduceSum", test(x).astype("float32"), [1]))
    return counts.take(0, 1) > 0.0


def _by_rows(ours: Found, others: Found, columns: int, work: Callable[[Pairs], Symbol]) -> Symbol:
    """Stack the rows, of this many columns, that `work` makes of each few of `ours`."""
    add, count = ours.odds.add, ours.odds.length()

    def step(done: Symbol) -> tuple[Symbol, Symbol]:
        end = add("Min", done.length() + ROWS_AT_ONCE, count)
        some = ours.rows(add("Range", done.length(), end, 1))
        return end < count, add("Concat", done, work(_pairs(some, others)), axis=0)

    return add.loop(count > 0, [(np.zeros((0, columns)), "float32")], step)[0]


def _pairs(ours: Found, others: Found) -> Pairs:
    add = ours.odds.add

    def common(axis: int) -> Symbol:
        low, high = (
            add(pick, ours.boxes.take([edge], 1), others.boxes.take(edge, 1))
            for pick, edge in (("Max", axis), ("Min", axis + 2))
        )
        return (high - low).clip(0.0)

    shared = common(0) * common(1)
    own, other = add("Mul", *_sides(ours.boxes)).expanded(1), add("Mul", *_sides(others.boxes))
    iou, inside = shared / (own + other - shared), shared / add("Min", own, other)
    same_class = add("Equal", ours.classes.expanded(1), others.classes)
    return Pairs(ours, iou, inside, others.odds - ours.odds.expanded(1), same_class)


def _sides(boxes: Symbol) -> tuple[Symbol, Symbol]:
    return boxes.take(2, 1) - boxes.take(0, 1), boxes.take(3, 1) - boxes.take(1, 1)
