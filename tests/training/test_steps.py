"""The rules of single steps of training."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given

import detector
from detector.core.boxes import as_boxes
from detector.core.candidates import Candidates
from detector.core.parallel import open_workers
from detector.datasets.loading import read_dataset
from detector.features.pyramid import Level
from detector.learn.linear import Linear
from detector.models.sliding.template import Window
from detector.models.sliding.windows import Picks
from detector.training.config import load_config
from detector.training.cross_validation import choose_folds
from detector.training.method import Job
from detector.training.sliding import mining
from detector.training.sliding.early_rejection import with_rejection_thresholds
from detector.training.sliding.geometry import choose_geometry
from detector.training.sliding.learners import SvmLearner
from detector.training.sliding.mining import Miner
from detector.training.sliding.regression import fit_regressor
from detector.training.sliding.selection import Selection, Target
from tests.helpers import sample, seeds


def geometry_of(model):
    return SimpleNamespace(pyramid=model.pyramid, first_step=model.first_step())


@given(seeds)
def test_folds_are_apart_and_keep_an_image_with_its_copies(seed):
    rng = np.random.default_rng(seed)
    samples = [sample([[0, 0, 9, 9]] * n) for n in [1, 1, 1, *rng.integers(0, 4, 27)]]
    duplicates = [(int(rng.integers(3, 20)), copy) for copy in range(20, 30)]
    folds = np.array(choose_folds(samples, duplicates, rng))
    assert len(folds) and folds.sum(axis=0).max() == 1 and not folds.all(axis=1).any()
    assert all((folds[:, first] == folds[:, copy]).all() for first, copy in duplicates)


@pytest.mark.parametrize(
    ("heights", "cell", "min_size"),
    [((400, 600), 8, 200), ((100, 300), 8, 85), ((56, 90), 6, 56), ((20, 30), 4, 20)],
)
def test_the_cell_and_the_smallest_size_follow_the_boxes(heights, cell, min_size):
    boxes = [[0, 0, height / 2, height] for height in np.repeat(heights, 30)]
    geometry = choose_geometry([sample([*boxes, [0, 0, 5, 10], [0, 0, 500, 40]])], load_config())
    window = geometry.window("a")
    assert geometry.pyramid.extractor.cell == cell
    assert geometry.min_size == pytest.approx(min_size, abs=1)
    assert window.width / window.height == pytest.approx(0.5) and window.rows > window.height + 2
    assert (geometry.unfit(5, 10, "a"), geometry.unfit(500, 40, "a")) == (
        "too small",
        "an odd shape",
    )


WINDOWS = {  # beside an object, a crowd and another class: box, score, safe, safe if unlabelled
    "on the object": ([5, 0, 105, 100], 0, False, False),
    "a part of it": ([0, 0, 30, 30], 9, True, True),
    "in the crowd": ([210, 10, 240, 40], 0, False, False),
    "on the other class": ([400, 0, 500, 100], 9, True, True),
    "background": ([0, 300, 100, 400], 0, True, False),
    "sure of background": ([200, 300, 300, 400], 9, False, False),
    "beside that": ([220, 300, 320, 400], 0, False, False),
}


@pytest.mark.parametrize("exhaustive", [True, False])
def test_which_windows_are_safe_to_mine(exhaustive):
    boxes, scores, *safe = zip(*WINDOWS.values(), strict=True)
    found = Candidates.at(np.zeros((len(boxes), 2)), as_boxes(boxes), np.array(scores), "a", 0, 0)
    labelled = sample(
        [[x, 0, x + 100, 100] for x in (0, 200, 400)], ["a", "a", "b"], [False, True, False]
    )
    template = SimpleNamespace(scan=lambda *_: found)
    target = Target("a", Window(2, 2, 1, 1), 99, template, SvmLearner(), cutoff=1)

    def mined(image):
        selection = Selection(target, image, 0.3)
        selection.add([Level(np.zeros((2, 2, 1)), 0, 0, 1, None)], (0, 0), None)
        return [box in selection.boxes.tolist() for box in boxes]

    assert mined(replace(labelled, exhaustive=exhaustive)) == list(safe[not exhaustive])
    assert all(mined(sample([])))


def test_an_image_mined_in_batches_gives_the_same_negatives(example, signs, monkeypatch):
    model, image = detector.load(signs), read_dataset(example / "train").samples[0]
    template = replace(model.templates[0], stages=()).without_rejection()
    target = Target(template.label, template.window, 50, template, SvmLearner())
    miner = Miner(geometry_of(model), load_config(), [target], (0, 1))
    (whole,) = miner((0, image))
    monkeypatch.setattr(mining, "BATCH_CELLS", 500)
    (parts,) = miner((0, image))
    assert len(whole.scores) == 50 and sorted(whole.scores) == sorted(parts.scores)
    np.testing.assert_allclose(template.decision(parts.windows), parts.scores, atol=1e-4)


@pytest.mark.parametrize("objects", [15, 300], ids=["dual", "primal"])
def test_the_regressor_equals_scikit_learns_ridge(rng, objects):
    from sklearn.linear_model import Ridge

    X, targets = rng.random((2 * objects, 40), np.float32), rng.normal(0, 0.1, (2 * objects, 4))
    examples = list(zip(np.split(X, objects), np.split(targets, objects), strict=True))
    picks = Picks(np.arange(40, dtype=np.int32), (2, 4, 5))
    ours, peer = fit_regressor(examples, picks, 0.5), Ridge(X.var(axis=0).sum()).fit(X, targets)
    np.testing.assert_allclose(ours.weights, peer.coef_, atol=1e-5)
    np.testing.assert_allclose(ours.bias, peer.intercept_, atol=1e-5)
    assert fit_regressor(examples[:9], picks, 0.5) is None


@pytest.mark.parametrize(("bias", "least"), [(-1.5, -1), (-0.9, -0.9), (-0.3, -0.3)])
def test_the_rejection_threshold_rises_over_a_background_that_all_fires(
    example, signs, bias, least
):
    model, samples = detector.load(signs), read_dataset(example / "train").samples
    first = model.templates[0]
    flat = replace(first, first=Linear(0 * first.first.weights, bias), stages=())
    with open_workers(1) as workers:
        job = Job(samples, load_config(), geometry_of(model), 0, workers, workers)
        (raised,) = with_rejection_thresholds(job, [flat])
    assert raised.first.reject_below == pytest.approx(least, abs=1e-3)
