import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detector
from detector.core.boxes import as_boxes
from detector.core.candidates import Candidates
from detector.core.sample import Sample
from detector.learn.calibration import sigmoid
from detector.metrics.protocols import score_label
from detector.training.calibration import best_threshold, known_only
from detector.training.sliding.validation import HeldOut, HeldOutImage
from detector.training.verdict import verdict
from scripts.example_data import voc
from tests.helpers import found, sample


def chance_of_a_strong_hit(exhaustive):
    """Each photo has two strong hits, one of them labelled. Backgrounds have a weak one."""
    boxes, no = as_boxes([[0, 0, 40, 100], [100, 0, 140, 100]]), np.zeros(1, bool)
    labelled = Sample(Path(), boxes[:1], np.array(["person"]), no, no, exhaustive)
    strong = Candidates.at(np.zeros((2, 2)), boxes, np.full(2, 3.0), "person", 0, 0)
    photo = HeldOutImage(labelled, (200, 100), strong)
    background = replace(photo, sample=Sample(Path()), found=strong[:1].changed(scores=np.zeros(1)))
    held = HeldOut(detector.load("person-hog"), [[0]], [photo, background] * 100)
    lines = held.calibrate([[0]], (1.0, 0.0))
    return sigmoid(np.array(3 * lines[0][0] + lines[0][1]))


def test_objects_that_a_set_is_known_to_leave_unlabelled_do_not_lower_the_scores():
    assert 0.45 < chance_of_a_strong_hit(exhaustive=True) < 0.55
    assert chance_of_a_strong_hit(exhaustive=False) > 0.95


def test_the_threshold_lies_where_f1_is_best():
    boxes = np.array([[20 * n, 0, 20 * n + 10, 10] for n in range(5)])
    samples = [sample(boxes[:3])]
    result = score_label(samples, [found(boxes, [0.4, 0.3, 0.2, 0.1, 0.05])], "a")
    assert 0.1 < best_threshold([result], samples) < 0.2


def test_a_bad_model_is_called_useless_and_gets_a_command_that_works(tmp_path, rng, detect):
    (folder := tmp_path / "my photos").mkdir()
    for number in range(10):
        Image.fromarray(rng.integers(0, 256, (160, 200, 3), np.uint8)).save(
            folder / f"{number}.png"
        )
        (folder / f"{number}.xml").write_text(
            voc([("a", x := 9 * number, 30, x + 50, 80)], (200, 160))
        )
    words = "train", folder, "-o", tmp_path / "m.npz", "--no-mirror"
    said = detect(*words, "--set", "rounds=1", "--set", "C=0.01", "--set", "copies=1").stdout
    (command,) = (line for line in said.splitlines() if line.startswith("  detect train"))
    assert "useless" in said
    assert shlex.split(command) == [
        "detect",
        *map(str, words[:4]),
        "--config",
        "best",
        "--no-mirror",
    ]


def test_where_labels_are_incomplete_a_box_away_from_them_is_not_held_against_the_model():
    on, off = [0, 0, 10, 10], [50, 50, 60, 60]
    samples = [replace(sample([on]), exhaustive=False), sample([])]
    scores = [score_label(samples, [found([off, on], [0.9, 0.8]), found([off], [0.7])], "a")]
    assert (scores[0].ap, known_only(scores, samples)[0].ap) == (0.5, 1)
    scores = [score_label(samples, [found([on], [0.8]), found([off], [0.9])], "a")]
    assert known_only(scores, samples)[0].ap == 0.5


@pytest.mark.parametrize(
    ("method", "photos", "aps", "wanted"),
    [
        ("transfer", 12, (0.9, 0.3), "label more, above all of 'dog' (AP 0.30)."),
        ("transfer", 500, (0.9, 0.3), "label more, above all of 'dog'"),
        ("transfer", 500, (0.6, 0.3), "finetune\nLabel more of the rare classes too: 'dog' (20)."),
        ("finetune", 500, (0.6, 0.9), "wrong and missing boxes"),
    ],
)
def test_the_verdict_names_the_step_that_fits_the_cause(method, photos, aps, wanted):
    by_label = dict(zip(("cat", "dog"), aps, strict=True))
    card = {
        "held_out": {"ap": np.mean(aps), "objects": 100, "ap_by_label": by_label},
        "config": {"method": method},
        "images": photos,
        "objects": 520,
        "objects_by_label": {"cat": 500, "dog": 20},
    }
    assert wanted in verdict(replace(detector.load("face"), card=card), lambda name: name)
