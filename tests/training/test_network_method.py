"""The method `network`. Only the tests that take `torch` need PyTorch."""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import detector
from detector.core import boxes as geometry
from detector.training.checkpoint import Checkpoint
from detector.training.config import load_config
from detector.training.network import assignment, mosaics
from detector.training.network.assignment import assign
from detector.training.network.config import Sizes
from detector.training.network.mosaics import IGNORED, Batch, Mosaics, Photo, Subjects
from tests.helpers import assert_fails, random_boxes, seeds, slow_anchors, slow_boxes

QUICK = {"method": "network", "steps": 300, "batch": 8, "channels": 16, "layers": 2, "anchor": 24}
CONFIG = load_config({"method": "network", "batch": 4, "tilt": 10, "stretch": 0.3})
ANCHORS = slow_anchors(192, 192, 32)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def one_mosaic(boxes, classes):
    return Batch(None, np.zeros(len(boxes), int), geometry.as_boxes(boxes), np.array(classes))


@settings(max_examples=10)
@given(seeds)
def test_a_mosaics_boxes_are_where_its_objects_are(seed):
    rng, photos = np.random.default_rng(seed), []
    for box in random_boxes(rng, 5, 300, (60, 200)).round():
        pixels, (x1, y1, x2, y2) = np.zeros((500, 500, 3), np.uint8), box.astype(int)
        pixels[y1:y2, x1:x2] = 255
        photos.append(Photo([pixels], box[None], np.array([0])))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mosaics, "COVERED", 0)
        batch = Mosaics(photos, CONFIG, Sizes(("a",), 26, 26, 1)).batch(rng)
    white, boxed = batch.pixels[..., 0] > 200, np.zeros(batch.pixels.shape[:3], bool)
    for mosaic, (x1, y1, x2, y2) in zip(
        batch.mosaics, batch.boxes.round().astype(int), strict=True
    ):
        boxed[mosaic, y1:y2, x1:x2] = True
    assert (white & boxed).sum() > 0.8 * (white | boxed).sum()


def test_subjects_are_drawn_by_weight_and_are_not_enlarged_much(rng):
    boxes = [geometry.as_boxes([0, 0, side, side]) for side in (10, 100, 90)]
    subjects = Subjects(boxes, [np.array([weight]) for weight in (4.0, 1.0, 3.0)])
    for size, shares in (10, [0.5, 0.125, 0.375]), (80, [0, 0.25, 0.75]):
        photos, _ = subjects.draw(np.full(4000, size), rng)
        assert np.bincount(photos) / 4000 == pytest.approx(shares, abs=0.03)


@given(seeds)
def test_an_object_takes_the_cells_near_its_centre_that_suit_it_best(seed):
    rng = np.random.default_rng(seed)
    outputs = rng.normal(0, (0.2,) * 4 + (2, 2), (1, len(ANCHORS), 6)).astype("f")
    box = random_boxes(rng, 1, 60, (20, 130))
    targets = assign(outputs, one_mosaic(box, [1]), CONFIG)

    points, strides = ANCHORS[:, :2], ANCHORS[:, 2:] / 4
    octave = np.log2(geometry.sizes(box).max() / 32).clip(0, 2)
    able = np.abs(np.log2(strides[:, 0] / 8) - octave) <= assignment.OCTAVES
    able &= (np.abs(points - geometry.centres(box)) <= assignment.NEAR * strides).all(axis=1)
    able &= ((box[:, :2] - strides / 2 < points) & (points <= box[:, 2:] + strides / 2)).all(axis=1)
    iou = geometry.iou(slow_boxes(ANCHORS, outputs[0]), box)[:, 0]
    merits = (1 + np.exp(-outputs[0, :, 5])) ** -0.5 * iou**assignment.IOU_POWER
    best = np.sort(np.argsort(-merits * able)[: assignment.CELLS_PER_OBJECT])

    assert np.flatnonzero(targets.owners[0] == 0).tolist() == best.tolist()
    assert targets.scores[0, best, 1] == pytest.approx((iou[best] / assignment.GOOD_IOU).clip(0, 1))
    assert assignment.anchors_of(best, CONFIG).tolist() == ANCHORS[best].tolist()
    assert np.count_nonzero(targets.scores) == len(best) and targets.weights.all()


@pytest.mark.parametrize(("box", "label"), [([60, 60, 100, 110], IGNORED), ([60, 60, 70, 72], 0)])
def test_an_ignored_or_tiny_object_is_neither_an_object_nor_background(box, label):
    targets = assign(np.zeros((1, len(ANCHORS), 5), "f"), one_mosaic([box], [label]), CONFIG)
    left_out = ANCHORS[targets.weights[0] == 0, :2]
    assert not targets.scores.any() and [64, 64] in left_out.tolist()
    assert ((left_out >= 44) & (left_out <= 126)).all()


def test_without_pytorch_one_line_says_so(example, tmp_path, detect, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda *_: None)
    result = detect("train", example, "--config", "face-network", "-o", tmp_path / "a.npz")
    assert_fails(result, "needs PyTorch")


@pytest.mark.slow
def test_the_network_in_bytes_gives_what_pytorch_does(torch, astronaut):
    from detector.training.network.modules import Network

    torch.manual_seed(0)
    torch.set_num_threads(1)
    module, pixels = (
        Network(replace(CONFIG, fine_layers=1), 2),
        astronaut[None, :157, 100:303].copy(),
    )
    for head in module.heads:
        torch.nn.init.normal_(head.weight, std=0.3)
    for _ in range(150):  # batch norm settles
        module(pixels)
    ours, theirs = module.rounded([pixels])(pixels[0]), module(pixels)[0].detach().numpy()
    assert (np.abs(ours - theirs).mean(axis=0) < 0.2 * theirs.std(axis=0)).all()


@pytest.mark.slow
def test_it_learns_two_classes_and_says_which_config_it_had(torch, example, tmp_path, detect):
    model = detector.train(example, tmp_path / "a.npz", config=QUICK)
    assert model.labels == ("stop", "yield") and model.card["held_out"]["ap"] > 0.8
    assert detector.evaluate(example, tmp_path / "a.npz").ap > 0.8
    assert "Single-stage network" in detect("info", tmp_path / "a.npz").stdout


@pytest.mark.slow
def test_a_resumed_training_gives_the_same_model(torch, example, astronaut, tmp_path, monkeypatch):
    config, path, save = QUICK | {"steps": 30}, tmp_path / "a.npz", Checkpoint.save
    whole = detector.train(example, config=config, threads=1)

    def interrupted(self, rounds_done, state):
        save(self, rounds_done, state)
        if rounds_done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        detector.train(example, path, config=config, threads=2)
    resumed = detector.train(example, path, config=config, resume=True, threads=2)
    assert np.array_equal(resumed.network(astronaut), whole.network(astronaut))
    assert (resumed.threshold, resumed.nms) == (whole.threshold, whole.nms)
