import numpy as np
import pytest
from hypothesis import given
from scipy.optimize import linear_sum_assignment

import detector
from detector.core.boxes import as_boxes
from detector.results.records import Record
from detector.tracking import appearance, kalman
from detector.tracking.assignment import best_pairs
from detector.tracking.matching import Observed
from detector.tracking.tracker import Tracker
from tests.helpers import found, random_boxes, seeds, write_video

COLOURS = [(200, 30, 30), (30, 30, 200), (30, 160, 30)]
APPEARANCES = np.vstack(
    [appearance.describe(np.full((9, 9, 3), c, np.uint8), as_boxes([0, 0, 9, 9])) for c in COLOURS]
)


def person(x, y=100, score=0.9, colour=0):
    return [x - 20, y, x + 20, y + 100], score, colour


def track(frames, rate=10, live=False, blind=False):
    tracker, done = Tracker() if live else Tracker.looking_ahead(), []
    for number, people in enumerate(frames):
        boxes, scores, colours = zip(*people, strict=True) if people else ((), (), ())
        ours = found(boxes, scores)
        seen = Observed(ours, ours.scores / 0.5, APPEARANCES[list(colours)] * (not blind))
        done += tracker.push(Record("", 1000, 400, ours, number, number / rate), seen)
    done += tracker.flush()
    assert [record.frame for record in done] == list(range(len(frames)))
    return [record.found for record in done]


def ids(frames, **settings):
    return [each.ids.tolist() for each in track(frames, **settings)]


@given(seeds)
def test_the_pairs_have_the_greatest_sum_of_positive_gains(seed):
    rng = np.random.default_rng(seed)
    gains = rng.normal(-0.5, 1, rng.integers(0, 30, 2)).round(rng.choice([0, 9]))  # with ties too
    rows, cols = best_pairs(*np.indices(gains.shape).reshape(2, -1), gains.ravel())
    assert len(set(rows)) == len(set(cols)) == len(rows) and (gains[rows, cols] > 0).all()
    best = gains.clip(0)[linear_sum_assignment(gains.clip(0), maximize=True)].sum()
    assert gains[rows, cols].sum() == pytest.approx(best)


def test_an_appearance_is_its_soft_histograms(astronaut, rng):
    def shares(values, count):
        return (1 - abs(values.clip(0, count - 1)[..., None] - np.arange(count))).clip(0)

    for box in random_boxes(rng, 5, 300, (10, 200)):
        across, down = ((np.arange(n) + 0.5) / n for n in (appearance.COLS, appearance.ROWS))
        x, y = (box[k] + at * (box[k + 2] - box[k]) for k, at in enumerate((across, down)))
        r, g, b = astronaut[y.astype(int)[:, None], x.astype(int)].astype(float).transpose(2, 0, 1)
        grey = (r + g + b) / 3
        chroma = np.array([r - g, (r + g) / 2 - b]) / (grey + 30) / 0.8 + 0.5
        bins = shares(np.array([np.sqrt(grey / 255), *chroma]) * 8, 9)
        middle = np.exp(-0.5 * ((across - 0.5) / 0.2) ** 2)
        slow = np.einsum("cyxb,ys,x->scb", bins, shares(down * 6 - 0.5, 6), middle).ravel()
        fast = appearance.describe(astronaut, box[None])[0]
        np.testing.assert_allclose(fast**2, slow / slow.sum(), atol=1e-6)


def test_the_filter_equals_its_matrix_form(rng):
    measurements, steps = rng.normal(0, 1, (6, 1, 4)), rng.uniform(0.5, 1, 5)
    state, noise = kalman.started(measurements[0]), kalman.BOX_NOISE
    mean, spread = np.array([measurements[0, 0, 0], 0]), np.diag([noise[0], kalman.ANY_RATE[0]])
    for measurement, t in zip(measurements[1:], steps, strict=True):
        state = kalman.updated(kalman.predicted(state, np.array([[t]])), measurement, noise[None])
        move, drift = np.array([[1, t], [0, 1]]), np.array([[t**3 / 3, t**2 / 2], [t**2 / 2, t]])
        mean, spread = move @ mean, move @ spread @ move.T + kalman.DRIFT[0] * drift
        gain = spread[:, 0] / (spread[0, 0] + noise[0])
        mean, spread = (
            mean + gain * (measurement[0, 0] - mean[0]),
            spread - np.outer(gain, spread[0]),
        )
    np.testing.assert_allclose(state[0, :, 0], [*mean, *spread[np.triu_indices(2)]])


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize(
    ("rate", "step"), [(2, 50), (2, 100), (5, 60), (30, 4), (30, 40), (60, 25)]
)
def test_one_object_is_one_track_at_any_rate_and_speed(rate, step, blind):
    assert ids([[person(50 + step * n)] for n in range(9)], rate=rate, blind=blind) == [[1]] * 9


def test_weak_detections_continue_a_track_and_start_none():
    scores = [0.2] * 5 + [0.9] * 5 + [0.25] * 60 + [0.9] * 5
    done = track(
        [[person(100 + 5 * n, score=s), person(900, score=0.4)] for n, s in enumerate(scores)]
    )
    assert [each.ids.tolist() for each in done] == [[]] * 5 + [[1]] * 70
    assert done[30].scores.tolist() == [0.25] and not done[30].bridged.any()


@pytest.mark.parametrize(
    ("rate", "sightings", "kept"), [(30, 3, 0), (30, 5, 5), (2, 1, 0), (2, 2, 2), (0.2, 1, 1)]
)
def test_unconfirmed_tracks_are_dropped_unless_frames_are_too_sparse_to_tell(rate, sightings, kept):
    assert sum(map(len, ids([[]] * 9 + [[person(99)]] * sightings + [[]] * 9, rate=rate))) == kept


def test_a_poor_strong_box_on_a_weakly_seen_object_starts_no_track():
    upper_half = [80, 100, 120, 150], 0.9, 0
    frames = [[person(100)]] * 5 + [[person(100, score=0.3), upper_half]] * 5 + [[person(100)]] * 5
    assert ids(frames) == [[1]] * 15


def test_a_clip_of_one_frame_keeps_what_it_has():
    assert ids([[person(99)]]) == [[1]]


@pytest.mark.parametrize("live", [False, True])
def test_a_track_is_joined_across_an_occlusion(live):
    frames = [[person(100 + 8 * n)] * (not 20 <= n < 45) for n in range(70)]
    done = track(frames, live=live)
    assert {i for each in done for i in each.ids} == {1}
    if live:
        assert [len(each) for each in done] == [0] * 2 + [1] * 18 + [0] * 27 + [1] * 23
    else:
        assert done[30].bridged.all() and done[30].boxes[0] == pytest.approx(person(340)[0], abs=1)


def test_appearance_tells_who_turned_back_behind_a_pillar():
    def pair(n):
        away = 8 * abs(n - 30)
        return [person(490 - away, colour=0), person(510 + away, score=0.8, colour=1)] * (away > 40)

    assert ids([pair(n) for n in range(60)]) == [[1, 2]] * 60


def test_an_identical_object_that_enters_after_one_has_left_is_new():
    walk = [[person(30 + 20 * n)] for n in range(48)]
    assert ids(walk + [[]] * 25 + walk) == [[1]] * 48 + [[]] * 25 + [[2]] * 48


def test_identical_objects_that_cross_keep_their_ids_and_boxes_are_smoothed(rng):
    true = np.array([[person(400 + 3 * n)[0], person(580 - 3 * n, 120)[0]] for n in range(60)])
    noisy = true + rng.normal(0, 1.5, true.shape)
    done = track([[(a, 0.9, 0), (b, 0.8, 0)] for a, b in noisy], rate=25)
    assert [each.ids.tolist() for each in done] == [[1, 2]] * 60
    assert np.std([each.boxes for each in done] - true) < 0.5 * np.std(noisy - true)


@given(seeds)
def test_any_detections_give_distinct_ids_within_the_picture_and_little_is_held(seed):
    rng = np.random.default_rng(seed)
    tracker, time, done = Tracker() if seed % 2 else Tracker.looking_ahead(), 0.0, []
    for number in range(60):
        ours = found(random_boxes(rng, n := rng.integers(5), 60, (0, 60)), rng.uniform(0.02, 1, n))
        time += rng.choice([0.001, 0.1, 0.3, 9], p=[0.1, 0.5, 0.35, 0.05])
        seen = Observed(ours, ours.scores / 0.5, APPEARANCES[rng.integers(3, size=n)])
        done += tracker.push(Record("", 100, 100, ours, number, time), seen)
    done += tracker.flush()
    assert [record.frame for record in done] == list(range(60))
    for each in (record.found for record in done):
        assert len(set(each.ids)) == len(each) and (each.boxes[:, 2:] >= each.boxes[:, :2]).all()
        assert ((each.boxes >= 0) & (each.boxes <= 100)).all()


@given(seeds)
def test_no_box_beyond_the_reach_of_a_state_is_likely_enough(seed):
    rng = np.random.default_rng(seed)
    start, measurements = (kalman.measured(random_boxes(rng, n, 400)) for n in (3, 500))
    states, least = (
        kalman.predicted(kalman.started(start), rng.random((3, 1)) / 5),
        rng.normal(-5, 4),
    )
    noise = kalman.BOX_NOISE * rng.choice([1, 2.5], (500, 1))
    likely = kalman.log_density(states[:, None], measurements, noise) > least
    apart = (
        abs(measurements - states[:, None, 0])[..., :2]
        / np.exp(measurements[:, 2:].max(axis=1))[:, None]
    )
    assert (apart[likely] <= kalman.reach(states, least, 2.5 * kalman.BOX_NOISE)).all()


@pytest.mark.parametrize("called", ["cccct" * 12, "t" * 20 + "c" * 40, "ct" * 5 + "c" * 50])
@pytest.mark.parametrize("both", [False, True], ids=["one box", "a box for each class"])
def test_an_object_is_one_track_of_the_class_that_it_mostly_has(called, both):
    tracker, done = Tracker.looking_ahead(), []
    for n, label in enumerate(called):
        box, other = person(100 + 7 * n)[0], "c" if label == "t" else "t"
        ours = found([box, np.add(box, 2)], [0.9, 0.7], [label, other])[: 1 + both]
        done += tracker.push(Record("", 1000, 400, ours, n, n / 10), Observed.of([ours]))
    rows = [each for record in done + tracker.flush() for each in record.found]
    assert {(each.id, each.label) for each in rows} == {(1, "c")}
    assert "".join(each.frame_label or "c" for each in rows) == called


def test_a_face_and_the_person_around_it_are_two_tracks():
    tracker, done = Tracker.looking_ahead(), []
    for n in range(30):
        ours = found([person(100 + 5 * n)[0], [92 + 5 * n, 100, 108 + 5 * n, 120]], [1, 1], [*"pf"])
        ours = ours[[n != 10, n < 9 or n == 10 or n > 20]]
        done += tracker.push(Record("", 1000, 400, ours, n, n / 10), Observed.of([ours]))
    rows = [each for record in done + tracker.flush() for each in record.found]
    assert {(x.id, x.label, x.frame_label) for x in rows} == {(1, "p", None), (2, "f", None)}


@pytest.mark.parametrize("every", [1, 2])
def test_a_face_that_moves_its_own_width_each_frame_is_one_track(astronaut, tmp_path, every):
    frames = np.full((8, 160, 720, 3), 128, np.uint8)
    for number, frame in enumerate(frames):
        frame[:, 70 * number :][:, :130] = astronaut[:320:2, 100:360:2]
    clip = write_video(tmp_path / "a.mp4", frames, rate=4)
    records = detector.run(clip, "face", track=True, every=every)
    assert [record.found.ids.tolist() for record in records] == [[1]] * (8 // every)


def test_the_six_people_of_the_sample_clip_are_six_tracks(data):
    (row,) = detector.count(data("video"), every=2)
    assert (row["in"], row["out"], row["peak"]) == (6, 6, 1)
