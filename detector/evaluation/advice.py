"""Says what to do about each kind of error, given the model that made it."""

import math
from collections import Counter

import numpy as np

from detector.core.boxes import sizes
from detector.evaluation.result import Evaluation
from detector.metrics import mistakes as kinds
from detector.metrics.matching import Truth
from detector.metrics.mistakes import Mistakes

FEW_OBJECTS = 100  # of a class, to train on
CONFIDENT = 0.8
MOST_LETTERS = 40
BETTER_CONFIGS = {"templates": "--config best", "transfer": "--config finetune"}  # by method


def advice_for(result: Evaluation, mistakes: Mistakes) -> dict[int, str]:
    """Return advice for each kind of error. It is empty for a kind that did not occur."""
    model = result.model
    card, nms = (model.card if model else {}), getattr(model, "nms", None)
    config = card.get("config", {})
    ours = [mistakes.kinds == kind for kind in range(len(kinds.KINDS))]
    better = BETTER_CONFIGS.get(config.get("method", "templates")) if nms else None
    upgrade = f" Or train with {better}." * bool(better)
    few = model and card.get("objects", math.inf) < FEW_OBJECTS * len(model.labels)
    count = f" It was trained on only {card['objects']}." if few else ""
    stricter = f"Train with --set overlap={0.75 * nms.overlap:.2g}." if nms else "Tighten NMS."
    sure = int((mistakes.scores[ours[kinds.BACKGROUND]] >= CONFIDENT).sum())
    smallest = min(sizes(mistakes.boxes[ours[kinds.TOO_SMALL]])[:, 1], default=1)
    advice = {
        kinds.LOCALISATION: "Near an object, but not on it. Check that the labels are drawn alike."
        + upgrade,
        kinds.DUPLICATE: f"A second box on a found object. {stricter}",
        kinds.OTHER_CLASS: _on_classes(result, mistakes[ours[kinds.OTHER_CLASS]], upgrade),
        kinds.BACKGROUND: "Nothing is labelled there. "
        + f"See whether those that score over {CONFIDENT} ({sure}) lack a label. " * bool(sure)
        + "Add such scenes to the training photos, under neg/."
        + upgrade,
        kinds.TOO_SMALL: f"Smaller than it looked for. Try --min-size {max(smallest, 1):.0f}.",
        kinds.MISSED: f"Label more objects like these.{count}{upgrade}",
    }
    return {kind: text if ours[kind].any() else "" for kind, text in advice.items()}


def _on_classes(result: Evaluation, mistakes: Mistakes, upgrade: str) -> str:
    pairs, truth = Counter[tuple[str, str]](), Truth.of(result.samples)
    for said in np.unique(mistakes.labels).tolist():
        others = truth[truth.labels != said]
        nearest = mistakes[mistakes.labels == said].nearest(others)[1]
        pairs.update((true, said) for true in others.labels[nearest].tolist())
    if not pairs:
        return ""
    true, said = max(pairs, key=pairs.__getitem__)
    worst = f"Most often, '{true[:MOST_LETTERS]}' is taken for '{said[:MOST_LETTERS]}'."
    if result.model and true.casefold() not in map(str.casefold, result.model.labels):
        return f"{worst} The model lacks that class: train the classes together."
    return f"{worst} Check the labels of those two, and add examples of both.{upgrade}"
