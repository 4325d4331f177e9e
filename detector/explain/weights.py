"""`detect explain -m MODEL`: what each template has learned."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.boxes import iou
from detector.core.progress import progress
from detector.core.sample import Sample
from detector.explain.hoggles import invert
from detector.features.channels import BRIGHTNESS, Channels
from detector.learn.cascade import Cascade
from detector.learn.linear import Linear
from detector.media.images import read_image
from detector.model.detector import Detector
from detector.model.template import Template
from detector.training.mining import Candidates
from detector.viz.cells import glyphs, heat
from detector.viz.contact import outlined
from detector.viz.draw import fitted, sheet

TYPICAL_CELL = 0.9  # the length of a cell's HOG in a photo, which the dictionary expects
PANEL = 384
SHOWN, TILE = 20, 128
MOST_IMAGES = 300


def explain_templates(model: Detector) -> Iterator[tuple[str, Array]]:
    for number, template in enumerate(model.templates, 1):
        first, shape = template.first, (*template.frame.window, model.pyramid.extractor.channels)
        if isinstance(first, Linear):
            picture = _linear(first.weights.reshape(shape), template.label)
        else:
            assert isinstance(first, Cascade)
            picture = _cascade(first, shape, template.label)
        yield f"template_{number}.png", picture


def _linear(weights: Array, label: str) -> Pixels:
    sides = [np.maximum(weights, 0), np.maximum(-weights, 0)]
    sides = [side * TYPICAL_CELL / max(np.linalg.norm(side, axis=2).mean(), 1e-9) for side in sides]
    panels = [
        fitted(draw(side.astype(np.float32)), PANEL) for side in sides for draw in (glyphs, invert)
    ]
    return sheet(panels, [f"for {label}", "for, inverted", "against", "against, inverted"])


def _cascade(cascade: Cascade, shape: tuple[int, int, int], label: str) -> Pixels:
    """Each test counts by the spread of its tree's leaves, and by how many windows reach it."""
    reach = 0.5 ** np.floor(np.log2(np.arange(cascade.thresholds.shape[1]) + 1))
    weights = np.broadcast_to(
        (cascade.leaves.std(axis=1)[:, None] * reach)[:, :, None], cascade.features.shape
    )
    real = cascade.features >= 0
    use = np.bincount(cascade.features[real], weights[real], int(np.prod(shape))).reshape(shape)
    maps = {f"where the {label} trees look": use.sum(axis=2)}
    if shape[2] == Channels.channels:
        by_kind = use.reshape(*shape[:2], 2, -1).sum(axis=2)
        maps["at gradients"] = by_kind[:, :, :BRIGHTNESS].sum(axis=2)
        maps["at brightness"] = by_kind[:, :, BRIGHTNESS]
        maps["at colour"] = by_kind[:, :, BRIGHTNESS + 1 :].sum(axis=2)
    zoom = max(PANEL // max(shape[:2]), 1)
    panels = [
        heat(each / max(each.max(), 1e-9)).repeat(zoom, axis=0).repeat(zoom, axis=1)
        for each in maps.values()
    ]
    return sheet(panels, list(maps))


def margin_sheets(model: Detector, samples: Sequence[Sample]) -> Iterator[tuple[str, Array]]:
    """For each class, the objects and the background windows that lie nearest its margins.

    An SVM's margins are at scores of 1 and -1. A cascade has none: both are at a score of 0.5.
    """
    order = np.random.default_rng(0).permutation(len(samples))[:MOST_IMAGES]
    nearest: dict[tuple[str, int], list[tuple[float, float, Pixels]]] = {}
    for sample in progress([samples[n] for n in order], "Finding the margin"):
        pixels = read_image(sample.path)
        for label, side, gap, score, box in _near_margin(model, sample, pixels):
            kept = nearest.setdefault((label, side), [])
            kept.append((gap, score, outlined(pixels, box, TILE, colour=0 if side > 0 else 3)))
            kept[:] = heapq.nsmallest(SHOWN, kept, key=lambda item: item[0])
    for number, label in enumerate(model.labels, 1):
        tiles, captions = [], []
        for side, name in ((1, label[:10]), (-1, "not")):
            for _, score, tile in nearest.get((label, side), []):
                tiles.append(tile)
                captions.append(f"{name} {score:+.2f}")
        if tiles:
            yield f"support_vectors_{number}.png", sheet(tiles, captions, columns=10)


def _near_margin(
    model: Detector, sample: Sample, pixels: Pixels
) -> Iterator[tuple[str, int, float, float, Array]]:
    """Label, side, distance from that side's margin, raw score and box."""
    levels = [pending.compute() for pending in model.levels(pixels)]
    for label in model.labels:
        templates = [template for template in model.templates if template.label == label]
        ours = sample.labels == label
        for box in sample.boxes[ours & ~sample.ignore]:
            scores = [
                float(t.decision(model.patch(pixels, box, t).nearby()[0]).max()) for t in templates
            ]
            yield (
                label,
                1,
                abs(max(scores) - _margin(templates[int(np.argmax(scores))], 1)),
                max(scores),
                box,
            )
        options = []
        for template in templates if sample.exhaustive else ():
            found = Candidates.on(
                levels, template.frame, [template.scan(level) for level in levels]
            )
            rows = np.flatnonzero(~(iou(found.boxes, sample.boxes[ours]) > 0.1).any(axis=1))
            options += [
                (abs(found.scores[r] - _margin(template, -1)), found.scores[r], found.boxes[r])
                for r in rows
            ]
        if options:
            yield label, -1, *min(options, key=lambda option: option[0])


def _margin(template: Template, side: int) -> float:
    by_svm = template.later or isinstance(template.first, Linear)
    return side if by_svm else -template.calibration[1] / template.calibration[0]
