"""How `--blur` follows boxes from frame to frame."""

import numpy as np
import pytest
from hypothesis import given

from detector.core.boxes import as_boxes, covered, sizes
from detector.pipeline.hide import Cover, Follower
from tests.helpers import HEAD, found, seeds


def followed(frames, drops_blips=True, rate=10):
    """Each frame is a list of boxes with their scores."""
    follower, done = Follower(rate, live=not drops_blips), []
    for rows in frames:
        rows = np.reshape(rows, (-1, 5))
        ours = found(rows[:, :4], rows[:, 4])
        done += follower.push(Cover(ours, ours, ours.boxes))
    return [(cover, cover.boxes) for cover in done + follower.flush()]


def test_a_fast_object_is_hidden_through_a_miss_and_at_both_ends():
    true = as_boxes([[30 * n, 50, 30 * n + 40, 110] for n in range(26)])
    seen = [*range(3, 9), *range(17, 23)]
    done = followed([[[*box, 0.2]] if n in seen else [] for n, box in enumerate(true)])
    for box, (_, hidden) in zip(true, done, strict=True):
        assert len(hidden) == 1 and covered(box[None], hidden)[0, 0] > 0.95


@pytest.mark.parametrize(
    ("scores", "drops_blips", "frames_hidden"),
    [([0.3], True, 0), ([0.9], True, 9), ([0.1, 0, 0.1], True, 11), ([0.3], False, 9)],
)
def test_only_a_weak_box_of_one_frame_is_a_blip(scores, drops_blips, frames_hidden):
    frames = [[[*HEAD[0], score]] if score else [] for score in [0] * 15 + scores + [0] * 15]
    done = followed(frames, drops_blips)
    assert sum(len(hidden) for _, hidden in done) == frames_hidden
    assert any(len(record.found) for record, _ in done) == bool(frames_hidden)


@pytest.mark.parametrize(("seen", "hidden"), [(3, False), (4, True)])
def test_at_30_frames_a_second_a_guess_needs_four(seen, hidden):
    done = followed([[]] * 5 + [[[*HEAD[0], 0.3]]] * seen + [[]] * 5, rate=30)
    assert any(len(boxes) for _, boxes in done) == hidden


@given(seeds)
def test_a_box_that_jumps_to_and_fro_gives_no_sweeping_patch(seed):
    rng = np.random.default_rng(seed)
    xs = 200 + np.arange(rng.integers(2, 9)) % 2 * rng.uniform(2, 20)
    done = followed([[]] * 15 + [[[x, 50, x + 20, 70, 0.9]] for x in xs] + [[]] * 15, rate=30)
    assert 20 <= max(sizes(boxes).max(initial=0) for _, boxes in done) <= 41
