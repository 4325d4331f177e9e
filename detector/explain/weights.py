"""`detect explain -m MODEL`: draws what a model has learned."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from detector.core.arrays import Array, Pixels
from detector.core.boxes import sizes
from detector.core.candidates import Candidates
from detector.core.overlaps import greatest
from detector.core.progress import progress
from detector.core.sample import Sample
from detector.explain.evidence import Explainer
from detector.explain.hoggles import invert
from detector.media.images import read_image
from detector.viz.cells import glyphs, heat
from detector.viz.contact import outlined
from detector.viz.draw import fitted, sheet

TYPICAL_CELL = 0.9  # the length of a cell's HOG in a photo, which the dictionary expects
PANEL = 384
SHOWN, TILE = 20, 128
MOST_IMAGES = 300


def explain_weights(explainer: Explainer) -> Iterator[tuple[str, Array]]:
    """Yield file names, each with a sheet of one template's or stage's weights."""
    for name, maps in explainer.weight_maps():
        panels = dict[str, Pixels]()
        for title, values, as_features in maps:
            panels |= _as_hog(title, values) if as_features else {title: _heat(values.sum(axis=2))}
        yield f"{name}.png", sheet(list(panels.values()), list(panels))


def _as_hog(title: str, values: Array) -> dict[str, Pixels]:
    length = max(np.linalg.norm(values, axis=2).mean(), 1e-9)
    grid = (values * TYPICAL_CELL / length).astype(np.float32)
    return {
        title: fitted(glyphs(grid), PANEL),
        f"{title.split()[0]}, inverted": fitted(invert(grid), PANEL),
    }


def _heat(cells: Array) -> Pixels:
    zoom = max(PANEL // max(cells.shape), 1)
    return heat(cells / max(cells.max(), 1e-9)).repeat(zoom, axis=0).repeat(zoom, axis=1)


def margin_sheets(explainer: Explainer, samples: Sequence[Sample]) -> Iterator[tuple[str, Array]]:
    """Draw, for each class, the objects and the background windows nearest to its margins."""
    order = np.random.default_rng(0).permutation(len(samples))[:MOST_IMAGES]
    nearest: dict[tuple[str, int], list[tuple[float, float, Pixels]]] = {}
    for sample in progress([samples[n] for n in order], "Finding the margin"):
        pixels = read_image(sample.path)
        for label, side, gap, score, box in _near_margin(explainer, sample, pixels):
            kept = nearest.setdefault((label, side), [])
            kept.append((gap, score, outlined(pixels, box, TILE, colour=0 if side > 0 else 3)))
            kept[:] = heapq.nsmallest(SHOWN, kept, key=lambda item: item[0])
    for number, label in enumerate(explainer.model.labels, 1):
        tiles, captions = [], []
        for side, name in ((1, label[:10]), (-1, "not")):
            for _, score, tile in nearest.get((label, side), []):
                tiles.append(tile)
                captions.append(f"{name} {score:+.2f}")
        if tiles:
            yield f"support_vectors_{number}.png", sheet(tiles, captions, columns=10)


def _near_margin(
    explainer: Explainer, sample: Sample, pixels: Pixels
) -> Iterator[tuple[str, int, float, float, Array]]:
    """Yield a label, a side, the distance from that side's margin, a raw score and a box."""

    def nearest(found: Candidates, side: int) -> tuple[float, float, Array]:
        scores, margins = explainer.margins(found, side)
        row = (gaps := np.abs(scores - margins)).argmin()
        return float(gaps[row]), float(scores[row]), found.boxes[row]

    truth = sample.select(~sample.ignore & (sizes(sample.boxes) >= 1).all(axis=1))
    objects, fired = explainer.model.rescore(pixels, truth.boxes), explainer.unsuppressed(pixels)
    for label in explainer.model.labels:
        for row in np.flatnonzero((objects.labels == label) & (truth.labels == label)):
            yield label, 1, *nearest(objects[[row]], 1)
        clear = greatest(fired.boxes, sample.boxes[sample.labels == label]) <= 0.1
        if sample.exhaustive and len(background := fired[clear & (fired.labels == label)]):
            yield label, -1, *nearest(background, -1)
