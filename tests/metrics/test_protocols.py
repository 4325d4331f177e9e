import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from detector.core.detections import Detections
from detector.metrics.confusion import detection_confusion, roc
from detector.metrics.matching import Truth
from detector.metrics.mistakes import KINDS, find_mistakes, gains
from detector.metrics.protocols import MATCHERS, score_label
from tests.helpers import found, sample, seeds

A, B, C, FAR = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [90, 90, 99, 99]


def ap(truth, detections, protocol="voc"):
    return score_label([truth], [detections], "a", protocol).ap


def test_voc_is_the_area_under_the_envelope_and_voc07_its_eleven_points():
    truth, detections = sample([A, B, C]), found([A, FAR, A, B], [0.9, 0.8, 0.7, 0.6])
    assert ap(truth, detections) == pytest.approx(1 / 3 + 1 / 3 * 2 / 4)
    assert ap(truth, detections, "voc07") == pytest.approx((4 + 3 * 0.5) / 11)


def test_a_recall_of_exactly_three_tenths_reaches_the_fourth_point():
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(10)]
    assert ap(sample(boxes), found(boxes[:3], [3, 2, 1]), "voc07") == pytest.approx(4 / 11)


def test_an_iou_of_exactly_a_half_is_wrong_in_voc_and_right_in_coco():
    half = found([0, 0, 10, 5], [1])
    assert (ap(sample(A), half), ap(sample(A), half, "coco")) == (0, pytest.approx(0.1))


def test_voc_takes_the_closest_box_even_if_taken_and_coco_the_closest_free_one():
    truth, twice = sample([A, [1, 0, 11, 10]]), found([A, A], [0.9, 0.8])
    assert [score_label([truth], [twice], "a", p).curve.recall[-1] for p in ("voc", "coco")] == [
        0.5,
        1,
    ]


@pytest.mark.parametrize("protocol", MATCHERS)
def test_difficult_boxes_and_crowds_are_neither_right_nor_wrong(protocol):
    truth = sample(
        [A, B, [50, 50, 100, 100]], ignore=[False, True, True], crowd=[False, False, True]
    )
    assert ap(truth, found([B, FAR, [60, 60, 70, 70], A], [4, 3, 2, 1]), protocol) == pytest.approx(
        1
    )


@pytest.mark.parametrize("protocol", MATCHERS)
def test_no_detections_score_zero_and_an_empty_image_counts(protocol):
    result = score_label([sample(A), sample([])], [Detections()] * 2, "a", protocol)
    assert (result.ap, result.curve.images, result.curve.log_average_miss_rate()) == (0, 2, 1)


def test_only_coco_caps_the_detections_of_an_image():
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(150)]
    results = {p: ap(sample(boxes), found(boxes, np.arange(150)), p) for p in MATCHERS}
    assert results == pytest.approx({"voc": 1, "voc07": 1, "caltech": 1, "coco": 67 / 101})


@given(st.permutations([A, FAR, B, [1, 0, 11, 10]]), st.sampled_from(["voc", "voc07", "caltech"]))
def test_the_order_of_tied_scores_does_not_matter(boxes, protocol):
    assert ap(sample([A, B]), found(boxes, [0.5] * 4), protocol) == 0.5


def test_caltech_ignores_widths_and_does_not_interpolate():
    wide = found([[-50, 0, 60, 10], FAR, B], [3, 2, 1])
    samples, detections = [sample([A, B, C])] + [sample([])] * 9, [wide] + [Detections()] * 9
    curve = score_label(samples, detections, "a", "caltech").curve
    # Four of the nine points lie under 0.1 false positives per image.
    assert curve.log_average_miss_rate() == pytest.approx((2 / 3) ** (4 / 9) * (1 / 3) ** (5 / 9))
    assert curve.best_f1() == pytest.approx(
        {"threshold": 1, "f1": 2 / 3, "precision": 2 / 3, "recall": 2 / 3}
    )


def test_confusion_has_a_background_row_and_column():
    truth = sample([A, B, C], ["a", "a", "b"])
    detections = found([A, B, FAR, C], [0.9, 0.9, 0.9, 0.1], ["a", "b", "a", "b"])
    assert detection_confusion([truth], [detections], ["a", "b"], 0.5).tolist() == [
        [1, 1, 0],
        [0, 0, 1],
        [1, 0, 0],
    ]


def test_each_kind_of_mistake_is_named_with_the_ap_that_it_costs():
    truth = sample([A, B, C, [60, 0, 62, 2]], ["a", "a", "b", "a"])
    detections = found([FAR, A, A, C, [25, 0, 35, 10]], [5, 4, 3, 2, 1])
    result = score_label([truth], [detections], "a")
    mistakes = find_mistakes(Truth.of([truth]), result, np.array([5]))
    kinds = ["background", "duplicate", "other class", "poor localisation", "missed by size"]
    assert [KINDS[kind] for kind in mistakes.kinds] == kinds
    won = {KINDS[kind]: gain for kind, gain in gains(result, mistakes, "voc").items()}
    assert [won[kind] for kind in kinds] == pytest.approx([1 / 6, 0, 0, 2 / 15, 1 / 12])


@given(seeds)
def test_roc_area_equals_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    scores, positive = rng.integers(0, 8, 40).astype(float), np.arange(40) < 15
    assert roc(scores, positive)[2] == pytest.approx(roc_auc_score(positive, scores))
