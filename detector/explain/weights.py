"""`detect explain -m MODEL`: what each template has learned."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.candidates import Candidates
from detector.core.overlaps import greatest
from detector.core.progress import progress
from detector.core.sample import Sample
from detector.explain.hoggles import invert
from detector.features.extractor import Extractor
from detector.learn.scanner import Portrait
from detector.media.images import read_image
from detector.model.detector import Detector
from detector.viz.cells import glyphs, heat
from detector.viz.contact import outlined
from detector.viz.draw import fitted, sheet

TYPICAL_CELL = 0.9  # the length of a cell's HOG in a photo, which the dictionary expects
PANEL = 384
SHOWN, TILE = 20, 128
MOST_IMAGES = 300


def explain_templates(model: Detector) -> Iterator[tuple[str, Array]]:
    extractor = model.pyramid.extractor
    for number, template in enumerate(model.templates if extractor.legible else (), 1):
        shape, panels = (*template.window.size, extractor.channels), dict[str, Pixels]()
        for portrait in template.first.portraits(shape, template.label):
            panels |= _features(portrait) if portrait.as_features else _use(portrait, extractor)
        yield f"template_{number}.png", sheet(list(panels.values()), list(panels))
    for number, stage in enumerate(model.stages, 1):
        if shown := {each.title: _heat(each.values.sum(axis=2)) for each in stage.portraits()}:
            yield f"stage_{number}.png", sheet(list(shown.values()), list(shown))


def _features(portrait: Portrait) -> dict[str, Pixels]:
    title, values, _ = portrait
    length = max(np.linalg.norm(values, axis=2).mean(), 1e-9)
    grid = (values * TYPICAL_CELL / length).astype(np.float32)
    return {
        title: fitted(glyphs(grid), PANEL),
        f"{title.split()[0]}, inverted": fitted(invert(grid), PANEL),
    }


def _use(portrait: Portrait, extractor: Extractor) -> dict[str, Pixels]:
    title, use, _ = portrait
    kinds = {f"at {kind}": use[:, :, mask] for kind, mask in extractor.kinds_of_channel().items()}
    return {name: _heat(each.sum(axis=2)) for name, each in ({title: use} | kinds).items()}


def _heat(cells: Array) -> Pixels:
    zoom = max(PANEL // max(cells.shape), 1)
    return heat(cells / max(cells.max(), 1e-9)).repeat(zoom, axis=0).repeat(zoom, axis=1)


def margin_sheets(model: Detector, samples: Sequence[Sample]) -> Iterator[tuple[str, Array]]:
    """For each class, the objects and the background windows that lie nearest its margins.

    An SVM's margins are at scores of 1 and -1. Other stages have none: both are at a score of 0.5.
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
    usable = ~sample.ignore
    objects = model.judge_boxes(pixels, sample.boxes[usable])
    fired = model.refine(pixels, model.scan(pixels))
    for label in model.labels:
        ours = objects[(objects.labels == label) & (sample.labels[usable][objects.levels] == label)]
        for row in range(len(ours)):
            yield label, 1, *_nearest(model, ours[[row]], 1)
        clear = greatest(fired.boxes, sample.boxes[sample.labels == label]) <= 0.1
        if sample.exhaustive and len(background := fired[clear & (fired.labels == label)]):
            yield label, -1, *_nearest(model, background, -1)


def _nearest(model: Detector, found: Candidates, side: int) -> tuple[float, float, Array]:
    scores, margins = found.scores, np.zeros(len(found))
    if not model.stages:  # so the scores are the templates'
        used = [model.templates[number] for number in found.templates]
        scores = np.array([t.raw_score(s) for t, s in zip(used, scores, strict=True)])
        margins[:] = [side * t.scorer.margin if t.scorer.margin else t.raw_score(0) for t in used]
    gaps = np.abs(scores - margins)
    return float(gaps.min()), float(scores[gaps.argmin()]), found.boxes[gaps.argmin()]
