"""`Tracker` and `Counter` in a loop that the user owns."""

import numpy as np
import pytest
from hypothesis import given

import detector
from detector import Counter, DetectError, Detections, Tracker
from tests.helpers import found, frames_of, seeds

DOOR = {"door": (100, 0, 100, 480)}


def walker(step, score=0.9):
    return found([[20 + 6 * step, 100, 60 + 6 * step, 200]], [score], "person")


def test_the_loop_gives_the_rows_of_count(example):
    model, tracker = detector.load("face"), Tracker()
    shapes = {
        "lines": {"door": ("50%", 0, "50%", "100%")},
        "zones": {"left": "0,0 200,0 200,320 0,320"},
    }
    counter = Counter(**shapes, interval=0.7, size=(400, 320))
    for time, frame in frames_of(example / "clip.mp4"):
        counter.update(tracker.update(model.detect(frame), time, frame), time)
    wanted = detector.count(example / "clip.mp4", model, interval=0.7, **shapes)
    assert sum(row["out"] for row in wanted) == 1
    for ours, theirs in zip(counter.rows(), wanted, strict=True):
        assert ours == pytest.approx(theirs | {"source": ""}, abs=0.15)


def test_an_id_comes_at_once_and_lasts_through_a_gap():
    tracker = Tracker()
    ids = [
        tracker.update(Detections() if 10 <= n < 20 else walker(n), n / 10).ids.tolist()
        for n in range(30)
    ]
    assert ids[:10] == [[]] * 2 + [[1]] * 8 and ids[10:20] == [[]] * 10 and ids[22:] == [[1]] * 8


def test_under_its_threshold_a_detection_continues_a_track_and_starts_none():
    tracker, stray = Tracker(threshold=0.5), found([[400, 0, 440, 90]], [0.3], "person")
    for n in range(12):
        tracked = tracker.update(walker(n, 0.9 if n < 5 else 0.3) + stray, n / 10)
    assert tracked.ids.tolist() == [1] and tracked.scores.tolist() == [0.3]


@pytest.mark.parametrize("rate", [0.5, 1, 30])
def test_who_is_there_from_the_start_did_not_come_in(rate, astronaut):
    tracker, counter = Tracker(), Counter()
    for n in range(20):
        counter.update(tracker.update(walker(0), 1.8e9 + n / rate, astronaut), 1.8e9 + n / rate)
    (row,) = counter.rows()
    assert (row["in"], row["out"], row["peak"]) == (0, 0, 1)


@given(seeds)
def test_asking_for_the_rows_changes_no_later_count(seed):
    rng, tracker = np.random.default_rng(seed), Tracker()
    asked, left = (Counter(DOOR, {"far": (150, 0, 400, 0, 400, 480, 150, 480)}, 1) for _ in "ab")
    for n, step in enumerate(np.cumsum(rng.integers(-1, 3, 60))):
        seen = walker(step).with_columns(labels=[rng.choice(["car", "truck"])])
        tracked = tracker.update(seen if rng.random() < 0.9 else Detections(), n / 10)
        asked.update(tracked, n / 10), left.update(tracked, n / 10)
        if rng.random() < 0.2:
            asked.rows()
    assert asked.rows() == left.rows() != []


def test_mistakes_in_the_loop_are_named():
    tracker, counter = Tracker(), Counter(DOOR)
    assert counter.rows() == []
    tracker.update(walker(0), 1), counter.update(Detections(), 1)
    for update in tracker.update, counter.update:
        for arguments, message in [
            ((Detections(), 1), "must rise"),
            ((Detections(), float("nan")), "number of seconds"),
            (([], 2), "Detections"),
        ]:
            with pytest.raises(DetectError, match=message):
                update(*arguments)
    with pytest.raises(DetectError, match="no ids"):
        counter.update(walker(0), 2)
    with pytest.raises(DetectError, match="size="):
        Counter({"door": ("50%", 0, "50%", "100%")}).update(Detections(), 0)
    with pytest.raises(DetectError, match="width and height"):
        Counter(size=640)
    with pytest.raises(DetectError, match="map names to points"):
        Counter([(100, 0, 100, 480)])
