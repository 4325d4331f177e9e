"""The int8 network and its detector, on random weights."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import detector
from detector.core.candidates import Candidates
from detector.models.base import NO_LIMITS
from detector.models.network import single_stage
from detector.models.network.backbone import Conv
from detector.models.network.cells import boxes_over, grids_of
from detector.models.network.fpn import MEAN, Level
from detector.models.network.int8 import Int8Conv, Int8Network
from detector.models.network.single_stage import SingleStageDetector
from detector.models.nms import Nms
from tests.helpers import assert_same, random_boxes, seeds, slow_anchors, slow_boxes


@pytest.fixture(scope="module")
def network():
    rng = np.random.default_rng(0)

    def conv(inputs, side=3, stride=1):
        spread = (2 / inputs / side**2) ** 0.5 / (64 if inputs == 3 else 1)
        weights = rng.normal(0, spread, (8, inputs, side, side)).astype("f")
        return Int8Conv.of(
            Conv(weights, rng.normal(0, 0.1, 8).astype("f"), stride), rng.uniform(5, 7)
        )

    stages = (conv(3, 5, 4), conv(8, stride=2)), (conv(8, stride=2), conv(8)), (conv(8, stride=2),)
    laterals = conv(8, 1), conv(8, 1), None
    heads = rng.normal(0, (0.1,) * 4 + (0.5, 0.5), (3, 8, 6)).astype("f")
    bias = np.array([0, 0, 0, 0, -5, -5], "f")
    parts = zip(stages, laterals, heads, strict=True)
    return Int8Network(
        tuple(Level(s, lateral, (conv(8),), head, bias) for s, lateral, head in parts)
    )


@pytest.fixture(scope="module")
def model(network):
    sizes = {"anchor": 32, "base_size": 26, "min_size": 26}
    return SingleStageDetector(network=network, names=("a", "b"), reject_below=-4.5, **sizes)


def slow_outputs(network, pixels):
    def rounded(x, step):
        return np.rint(x / step).clip(0, 255) * step

    def through(x, layer):
        side = layer.weights.shape[2]
        padded = np.pad(x, [(side // 2,) * 2] * 2 + [(0, 0)])
        windows = sliding_window_view(padded, (side, side), (0, 1))[
            :: layer.stride, :: layer.stride
        ]
        sums = np.einsum("yxcij,ocij->yxo", windows, layer.weights) * layer.scales + layer.bias
        return rounded(sums, layer.step)

    x, maps, rows = pixels.astype(float) - MEAN, [], []
    for level in network.levels:
        for layer in level.stage:
            x = through(x, layer)
        maps.append(x)
    for level, own in zip(network.levels[::-1], maps[::-1], strict=True):
        if level.lateral:
            coarser = (
                through(x, level.lateral).repeat(2, 0).repeat(2, 1)[: len(own), : own.shape[1]]
            )
            own = rounded(own + coarser, level.stage[-1].step + level.lateral.step)
        x = through(own, level.neck[0])
        rows.insert(0, x.reshape(-1, x.shape[2]) @ level.head + level.head_bias)
    return np.vstack(rows)


@given(seeds, st.integers(1, 90), st.integers(1, 90))
def test_the_graph_computes_what_the_layers_say_at_any_size(network, seed, width, height):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    errors = np.abs(network(pixels) - slow_outputs(network, pixels))
    assert errors.max() < 0.3 and errors.mean() < 0.03  # the graph also rounds each bias


@given(seeds, st.integers(1, 200), st.integers(1, 200))
def test_the_kernel_decodes_as_the_obvious_way_does(seed, width, height):
    anchors = slow_anchors(width, height, 40)
    outputs = np.random.default_rng(seed).normal(size=(len(anchors), 6)).astype("f")
    boxes = slow_boxes(anchors, outputs)
    sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    prior = np.array([(-2.0, 0, 1, 2), (-3, 0, 0, -1)])
    odds = outputs[:, 4:] + np.interp(np.log2(sides / 40), *prior)[:, None]
    inside = ((anchors[:, :2] >= (8, 0)) & (anchors[:, :2] < (96, 150))).all(axis=1)
    cells, classes = ((odds > -1) & (inside & (sides >= 20) & (sides <= 170))[:, None]).nonzero()

    grids, limits = grids_of((width, height), (8, 16, 32)), np.array([8.0, 0, 96, 150, 20, 170])
    found = boxes_over(outputs, grids, 40.0, -1.0, limits, prior)
    assert found[0] == pytest.approx(boxes[cells], abs=1e-6)
    assert found[1] == pytest.approx(odds[cells, classes], abs=1e-6)
    assert found[2][:, :2].T.tolist() == [cells.tolist(), classes.tolist()]


def test_tiles_and_threads_give_the_result_of_the_whole(model, astronaut, monkeypatch):
    whole = model.detect(astronaut, 0)
    assert len(whole) > 50 and set(whole.labels) == {"a", "b"}
    assert_same(model.detect(astronaut, 0, threads=2), whole)
    monkeypatch.setattr(single_stage, "TILE_SIDE", 90)
    assert len(list(model.tiles(astronaut, NO_LIMITS))) == 6 * 6 + 2 * 2
    assert_same(model.detect(astronaut, 0, threads=2), whole, 1e-4)


@pytest.mark.parametrize(("side", "passes"), [(16, 0), (140, 1), (400, 2), (1200, 3)])
def test_there_is_a_pass_for_an_object_that_fills_the_picture(model, side, passes):
    tiles = model.tiles(np.zeros((side, side, 3), np.uint8), NO_LIMITS)
    assert [tile.scale for tile in tiles] == pytest.approx([1, 1 / 3, 1 / 9][:passes])


@given(seeds)
def test_many_regions_cost_no_more_than_the_whole_picture(model, seed):
    pixels = np.zeros((900, 1200, 3), np.uint8)
    limits = model.limits(None, None, random_boxes(np.random.default_rng(seed), 30, 900, (5, 40)))
    whole, parts = (sum(t.pixels.size for t in model.tiles(pixels, x)) for x in (NO_LIMITS, limits))
    assert 0 < parts <= 1.1 * whole  # a tile starts on the coarsest grid


def test_a_saved_model_gives_the_same(model, astronaut, tmp_path):
    model.save(tmp_path / "model.npz")
    assert_same(
        detector.load(tmp_path / "model.npz").detect(astronaut, 0), model.detect(astronaut, 0)
    )


def test_parts_that_do_not_fit_each_other_are_refused(model, network):
    first, second, last = network.levels
    for change in (
        lambda: Int8Network((first, last, second)),
        lambda: Int8Network((second, last)),
        lambda: Int8Network(()),
        lambda: replace(first, head=first.head[:4]),
        lambda: replace(first.neck[0], weights=first.neck[0].weights * 2),
        lambda: replace(first.neck[0], step=0),
        lambda: replace(model, names=("a",)),
    ):
        with pytest.raises(ValueError, match=r"\w"):
            change()


def test_one_object_gets_one_label_unless_its_classes_may_share_a_box():
    boxes = np.array([[0, 0, 50, 90], [0, 5, 50, 90], [2, 0, 50, 88], [10, 0, 30, 20]], float)
    labels = np.array(["person", "vest", "dog", "hat"])
    found = Candidates(boxes, np.array([3.0, 2, 1, 0.5]), labels, np.zeros((4, 4), int))
    nms = Nms(one_label=True, sharing=(("person", "vest"),))
    kept = nms(found, (100, 100), labels)
    assert kept.labels.tolist() == ["person", "vest", "hat", "dog"]
    assert kept.scores[:3].tolist() == [3, 2, 0.5] and kept.scores[3] < -1.4
