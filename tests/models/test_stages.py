import numpy as np
import pytest

import detector
from detector.core.boxes import centres, mirrored, sizes
from detector.core.candidates import Candidates
from detector.features.pyramid import Level
from detector.models.sliding.stages import BoxRegressor
from detector.models.sliding.windows import Picks, whole_windows
from tests.helpers import CASCADE


def corrected(regressor, grid, box):
    found = Candidates.at(np.zeros((1, 2)), np.array([box], float), np.zeros(1), "a", 0, 0)
    return regressor.refine(Level(grid, 0, 0, 1, (0, 0, 9, 9)), found).boxes


def test_box_regression_shifts_and_stretches_within_its_limit():
    picks, grid = Picks(np.array([1], np.int32), (1, 2, 1)), np.float32([[[9], [2]]])
    weights, bias = np.float32([[0.05], [0], [0], [9]]), np.float32([0, -0.2, np.log(1.5), 0])
    tall = 20 * np.exp(0.5)
    np.testing.assert_allclose(
        corrected(BoxRegressor(picks, weights, bias), grid, [0, 0, 10, 40]),
        [[6 - 7.5, 12 - tall, 6 + 7.5, 12 + tall]],
        atol=1e-5,
    )


def test_a_mirrored_regressor_moves_the_mirrored_box_the_other_way(rng):
    order = np.arange(24).reshape(2, 4, 3)[:, ::-1, [1, 0, 2]].ravel()
    picks = Picks(rng.permutation(24)[:9].astype(np.int32), (2, 4, 3))
    regressor = BoxRegressor(
        picks, *(rng.normal(0, 0.05, s).astype(np.float32) for s in ((4, 9), 4))
    )
    grid = rng.random((2, 4, 3), np.float32)
    there = corrected(
        regressor.mirrored(order), grid.ravel()[order].reshape(2, 4, 3), [70, 0, 90, 30]
    )
    here = corrected(regressor, grid, [10, 0, 30, 30])
    assert abs(centres(here)[0, 0] - 20) > 0.1
    np.testing.assert_allclose(mirrored(there, 100), here, atol=1e-4)


@pytest.mark.parametrize("name", [CASCADE, "face-hog", "person-opencv"])
def test_a_patch_has_the_features_that_the_scan_has_there(astronaut, name):
    model = detector.load(name)
    template, levels = model.templates[0], [each.compute() for each in model.levels(astronaut)]
    for level in levels[1], levels[model.pyramid.levels_per_octave + 2]:
        cells, matches = template.window.every_cell(level), []
        places = centres(template.window.boxes(level, cells))
        # Of several windows: a patch is resized at another phase than the image, by chance.
        for middle in range(160, 321, 20):
            cell = cells[[np.argmin(np.abs(places - middle).sum(axis=1))]]
            both = whole_windows(level.grid, np.vstack([cell, cell + 1]), template.window.size)
            patch = model.patch(astronaut, template.window.boxes(level, cell)[0], template)
            matches.append(np.corrcoef(patch.level().grid.ravel(), both)[0, 1:])
        same, other = np.mean(matches, axis=0)
        assert same > 0.95 and 1 - same < (1 - other) / 4


@pytest.mark.parametrize("picked", [5, 24])
def test_box_regression_is_the_same_along_a_window_as_on_gathered_features(rng, picked):
    picks = Picks(rng.permutation(24)[:picked].astype(np.int32), (2, 4, 3))
    weights, bias = (rng.normal(0, 0.05, s).astype(np.float32) for s in ((4, picked), 4))
    grid, cells = rng.random((5, 9, 3), np.float32), np.array([[0, 0], [5, 3], [2, 1]])
    found = Candidates.at(cells, np.tile([0.0, 0, 10, 10], (3, 1)), np.zeros(3), "a", 0, 0)
    moves = whole_windows(grid, cells, (2, 4))[:, picks.index] @ weights.T + bias
    for layout in grid, np.asfortranarray(grid):
        level = Level(layout, 0, 0, 1, (0, 0, 9, 9))
        boxes = BoxRegressor(picks, weights, bias).refine(level, found).boxes
        np.testing.assert_allclose(centres(boxes), 5 + 10 * moves[:, :2], atol=1e-4)
        np.testing.assert_allclose(sizes(boxes), 10 * np.exp(moves[:, 2:]), atol=1e-4)
