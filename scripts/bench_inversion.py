"""The paired dictionary against a ridge-regression inverse trained on the same pairs."""

from pathlib import Path

import cv2
import numpy as np
import skimage.data
from sklearn.linear_model import Ridge

import detector
from detector.datasets.loading import read_dataset
from detector.explain import hoggles
from detector.media.images import read_image, write_image
from detector.viz.cells import glyphs
from detector.viz.contact import with_context
from detector.viz.draw import resized, sheet, with_boxes
from scripts import sets
from scripts.build_models import dictionary_pairs
from scripts.harness import main, median_of, seconds


def best_ridge(X, Y):
    """With the penalty that does best on a tenth of the pairs."""
    held = np.arange(len(X)) // 1000 % 10 == 0
    fit = {a: Ridge(a).fit(X[~held], Y[~held]).score(X[held], Y[held]) for a in (1, 10, 100, 1000)}
    return Ridge(max(fit, key=fit.get)).fit(X, Y)


def mean_correlation(windows, extractor, translate=None):
    pictures = (
        hoggles.invert(hoggles.cells_of(extractor, window), translate) for window in windows
    )
    greys = (cv2.cvtColor(window, cv2.COLOR_RGB2GRAY) for window in windows)
    return np.mean(
        [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(pictures, greys, strict=True)]
    )


def inversion(_):
    samples = [sample for sample in read_dataset(sets.INRIA, "test").samples if len(sample.boxes)]
    windows = [resized(with_context(read_image(s.path), s.boxes[0])[0], 64, 128) for s in samples]
    for kind, extractor in hoggles.INVERTIBLE.items():
        ours, ridge = (
            mean_correlation(windows, extractor, t)
            for t in (None, best_ridge(*dictionary_pairs(kind)).predict)
        )
        grid = hoggles.cells_of(extractor, windows[0])
        time = median_of(5, lambda grid=grid: seconds(hoggles.invert, grid))[0]
        print(
            f"{kind}: dictionary {ours:.3f}, ridge {ridge:.3f} on {len(windows)} windows; "
            f"{time:.3f} s each"
        )


def picture(_):
    """The one in the README."""
    photo = skimage.data.astronaut()[:384, 48:432].copy()
    found, grid = (
        detector.load("face").detect(photo),
        hoggles.cells_of(hoggles.INVERTIBLE["hog"], photo),
    )
    boxed = with_boxes(
        photo, found.boxes, [f"face {s:.2f}" for s in found.scores], [0] * len(found)
    )
    panels = [boxed, resized(glyphs(grid), 384, 384), hoggles.invert(grid)]
    write_image(
        Path("docs/images/hoggles.jpg"), sheet(panels, ["found", "its HOG", "its HOG, inverted"])
    )


if __name__ == "__main__":
    main(inversion, picture)
