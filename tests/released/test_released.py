"""What a release wrote opens in every later one. The files were trained on our example signs."""

import json
from pathlib import Path

import numpy as np
import pytest

import detector
from detector import classify
from detector.training.config import load_config
from tests.helpers import assert_same

FIRST = Path(__file__).with_name("format-1")
EXPECTED = json.loads((FIRST / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_detector_finds_what_it_did_and_is_saved_whole(name, tmp_path):
    model, (box, score) = detector.load(FIRST / name), EXPECTED[name]
    found = model.detect(FIRST / "scene.png", 0)
    np.testing.assert_allclose(found.boxes[0], box, atol=0.02)
    assert found.scores[0] == pytest.approx(score, abs=2e-4) and model.card["held_out"]["ap"] > 0.9
    model.save(tmp_path / name)
    assert_same(detector.load(tmp_path / name).detect(FIRST / "scene.png", 0), found)


def test_the_classifier_still_tells_the_signs_apart(example):
    assert classify.evaluate(example / "kinds", FIRST / "classifier.npz")["accuracy"] == 1


def test_the_config_means_the_same():
    values = load_config(FIRST / "config.toml").values()
    wanted = {"features": "channels", "trees": 1024, "mirror": False, "near_iou": 0.25, "slack": 2}
    assert wanted.items() <= values.items()
