from dataclasses import replace
from pathlib import Path

import numpy as np

import detector
from detector.core.boxes import as_boxes
from detector.core.sample import Sample
from detector.learn.calibration import sigmoid
from detector.training.holdout import Sighting, calibrate


def chance_of_a_strong_hit(exhaustive):
    """Each photo has two strong hits, one of them labelled. Backgrounds have a weak one."""
    boxes, no = as_boxes([[0, 0, 40, 100], [100, 0, 140, 100]]), np.zeros(1, bool)
    labelled = Sample(Path(), boxes[:1], np.array(["person"]), no, no, exhaustive)
    photo = Sighting(labelled, (200, 100), [(boxes, np.full(2, 3.0), 0)])
    background = replace(photo, sample=Sample(Path()), hits=[(boxes[:1], np.zeros(1), 0)])
    lines = calibrate(detector.load("person"), [photo, background] * 100, [[0]], (1.0, 0.0))
    return sigmoid(np.array(3 * lines[0][0] + lines[0][1]))


def test_objects_that_a_set_is_known_to_leave_unlabelled_do_not_lower_the_scores():
    assert 0.45 < chance_of_a_strong_hit(exhaustive=True) < 0.55
    assert chance_of_a_strong_hit(exhaustive=False) > 0.95
