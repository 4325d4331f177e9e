"""However many objects a picture has, all are found, hidden and tracked."""

import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given

import detector
from detector.core.boxes import as_boxes, covered, intersections, iou
from detector.core.overlaps import shared_areas
from detector.media.images import read_image, write_image
from detector.results.records import Record
from detector.tracking.matching import Observed
from detector.tracking.tracker import Tracker
from tests.helpers import found, random_boxes, seeds

ROWS, COLS = 20, 28


@pytest.fixture(scope="module")
def crowd(astronaut):
    head = cv2.resize(astronaut[35:215, 155:299], (40, 50), interpolation=cv2.INTER_AREA)
    return np.tile(head, (ROWS, COLS, 1))


def test_every_face_of_a_crowd_is_found_counted_and_hidden(crowd, tmp_path, detect):
    write_image(tmp_path / "a.png", crowd)
    assert detector.count(tmp_path / "a.png", "face")[0]["peak"] == ROWS * COLS
    detect(
        "run", tmp_path / "a.png", "-m", "face", "--blur-style", "solid", "--out", tmp_path / "o"
    )
    faces = read_image(tmp_path / "o" / "a.png").reshape(ROWS, 50, COLS, 40, 3)[:, 15:40, :, 10:30]
    assert not faces.any()


@given(seeds)
def test_the_touching_pairs_are_those_of_the_whole_matrix(seed):
    rng = np.random.default_rng(seed)
    a, b = (random_boxes(rng, rng.integers(40), 200, (0, rng.choice([9, 300]))) for _ in "ab")
    rows, cols, shared = shared_areas(a, b)
    sparse = np.zeros((len(a), len(b)))
    np.add.at(sparse, (rows, cols), shared)
    np.testing.assert_allclose(sparse, intersections(a, b))


def test_tracking_takes_memory_in_step_with_the_objects():
    def peak(side):
        corners = np.indices((side, side)).reshape(2, -1).T * 80.0
        tracker, done = Tracker.looking_ahead(), []
        tracemalloc.start()
        for n in range(6):
            ours = found(np.hstack([corners, corners + 40]) + 3 * n, [0.9] * side**2)
            done += tracker.push(Record("", 9000, 9000, ours, n, n / 10), Observed.of([ours]))
        done += tracker.flush()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert tracker.count == len(done[-1].found) == side**2
        return most

    peak(2)  # compiles
    assert peak(46) < 5 * peak(23)


def test_two_models_of_one_class_find_an_object_once(astronaut, tmp_path):
    write_image(tmp_path / "a.png", np.tile(astronaut[:256, 130:330], (1, 3, 1)))
    (record,) = detector.run(tmp_path / "a.png", ["face-hog", "face"])
    heads = as_boxes([[45 + 200 * n, 60, 145 + 200 * n, 180] for n in range(3)])
    assert len(record.found) == 3 and (iou(heads, record.found.boxes).max(axis=1) > 0.5).all()
    assert np.triu(covered(record.found.boxes, record.found.boxes), 1).max() == 0


def test_the_largest_size_may_be_under_the_usual_smallest_if_the_model_scans_from_there():
    model, blank = detector.load("person"), np.zeros((240, 320, 3), np.uint8)
    assert model.min_size > 50 > model.min_size_in(320, 240)
    assert not model.detect(blank, max_size=50)
    with pytest.raises(detector.DetectError, match=r"under the smallest, 29\.2 px"):
        model.detect(blank, max_size=25)
