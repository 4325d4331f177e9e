import json
import pickle

import numpy as np
import pytest
from hypothesis import given

from detector.core import boxes as geometry
from detector.core.detections import Detections
from detector.models.nms import suppress
from detector.results.records import Record
from tests.helpers import found, random_boxes, seeds


def test_iou_of_half_overlapping_squares_is_a_third():
    a, b = geometry.as_boxes([[0, 0, 10, 10], [3, 3, 3, 3]]), geometry.as_boxes([5, 0, 15, 10])
    assert geometry.iou(a, b)[:, 0].tolist() == [1 / 3, 0]


@pytest.mark.parametrize("iou", [1, 0.2])
@given(seeds)
def test_suppression_equals_the_quadratic_greedy_loop(iou, seed):
    rng = np.random.default_rng(seed)
    boxes, scores, kept = random_boxes(rng, 120, 300, (2, 90)), rng.random(120), []
    for i in np.argsort(-scores):
        smaller = np.minimum(geometry.areas(boxes[[i]]), geometry.areas(boxes[kept]))
        inside = geometry.intersections(boxes[[i]], boxes[kept])[0] > 0.65 * smaller
        if not (inside | (geometry.iou(boxes[[i]], boxes[kept])[0] > iou)).any():
            kept.append(i)
    assert suppress(boxes, scores, 0.65, iou=iou)[0].tolist() == kept


def test_a_lone_hit_keeps_its_box_and_neighbours_vote():
    boxes = geometry.as_boxes([[100, 100, 120, 120], [0, 0, 10, 10], [1, 0, 11, 10]])
    kept, voted = suppress(boxes, np.array([9, np.log(3), 0]), 0.65, vote=1)
    assert kept.tolist() == [0, 1]
    np.testing.assert_allclose(voted, [[100, 100, 120, 120], [0.25, 0, 10.25, 10]])


def test_detections_index_concatenate_and_stay_read_only():
    both = found([0, 0, 1, 1], [0.2]) + found([1, 1, 2, 2], [0.9], "long name")
    assert both.best_first()[0].labels.tolist() == ["long name"]
    assert len(both[both.scores > 1]) == len(Detections()) == 0
    with pytest.raises(ValueError, match="read-only"):
        both.scores[0] = 1


def test_optional_columns_survive_indexing_joining_and_records(tmp_path):
    tracked = found([[0, 0, 1, 1], [1, 1, 2, 2]], [0.2, 0.9]).with_columns(
        ids=[7, 8], bridged=[0, 1]
    )
    sorted_ = found([2, 2, 3, 3], [0.5]).with_columns(detected_as=["face"], class_scores=[0.7])
    both = (tracked + sorted_).best_first()
    assert both.ids.tolist() == [8, -1, 7] and both[0].bridged.tolist() == [True]
    assert both[both.ids < 0].detected_as.tolist() == ["face"] and tracked.class_scores is None
    line = Record("a", 9, 9, both).to_json()
    assert [list(each)[3:] for each in json.loads(line)["detections"]] == [
        ["id", "bridged"],
        ["detected_as", "class_score"],
        ["id"],
    ]
    assert Record.from_json(line, tmp_path, "").to_json() == line
    assert pickle.loads(pickle.dumps(both)).ids.tolist() == [8, -1, 7]
