from dataclasses import replace
from pathlib import Path

import numpy as np

import detector
from detector.core.boxes import as_boxes
from detector.core.candidates import Candidates
from detector.core.sample import Sample
from detector.learn.calibration import sigmoid
from detector.training.calibration import HeldOut, HeldOutImage


def chance_of_a_strong_hit(exhaustive):
    """Each photo has two strong hits, one of them labelled. Backgrounds have a weak one."""
    boxes, no = as_boxes([[0, 0, 40, 100], [100, 0, 140, 100]]), np.zeros(1, bool)
    labelled = Sample(Path(), boxes[:1], np.array(["person"]), no, no, exhaustive)
    strong = Candidates.at(np.zeros((2, 2)), boxes, np.full(2, 3.0), "person", 0, 0)
    photo = HeldOutImage(labelled, (200, 100), strong)
    background = replace(photo, sample=Sample(Path()), found=strong[:1].changed(scores=np.zeros(1)))
    held = HeldOut(detector.load("person"), [[0]], [photo, background] * 100)
    lines = held.calibrate([[0]], (1.0, 0.0))
    return sigmoid(np.array(3 * lines[0][0] + lines[0][1]))


def test_objects_that_a_set_is_known_to_leave_unlabelled_do_not_lower_the_scores():
    assert 0.45 < chance_of_a_strong_hit(exhaustive=True) < 0.55
    assert chance_of_a_strong_hit(exhaustive=False) > 0.95
