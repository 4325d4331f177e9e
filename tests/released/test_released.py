"""What a release wrote opens in every later one. The files were trained on our example signs."""

import json
from pathlib import Path

import numpy as np
import pytest

import detector
from detector import Detections, classify
from detector.media.images import read_image
from detector.training.config import load_config
from tests.helpers import SCENE, assert_same

FIRST, SECOND = (Path(__file__).with_name(f"format-{n}") for n in (1, 2))
EXPECTED = {
    folder / name: wanted
    for folder in (FIRST, SECOND)
    for name, wanted in json.loads((folder / "expected.json").read_text()).items()
}


@pytest.mark.parametrize("path", EXPECTED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_detector_finds_what_it_did_and_is_saved_whole(path, tmp_path):
    model, (box, score) = detector.load(path), EXPECTED[path]
    found = model.detect(SCENE, 0)
    np.testing.assert_allclose(found.boxes[0], box, atol=0.02)
    assert found.scores[0] == pytest.approx(score, abs=2e-4) and model.card["held_out"]["ap"] > 0.9
    model.save(tmp_path / path.name)
    assert_same(detector.load(tmp_path / path.name).detect(SCENE, 0), found)


def test_a_two_stage_model_of_format_2_finds_what_it_did_and_is_saved_whole(tmp_path, detect):
    """That release's `--config best` trained it, on a tiny random backbone."""
    model = detector.load(SECOND / "two-stage.npz")
    wanted = Detections(*zip(*json.loads((SECOND / "two-stage.json").read_text()), strict=True))
    assert_same(model.detect(SCENE, 0.05), wanted, 1e-3)
    assert model.threshold == 0.44 and model.card["held_out"]["images"] == 18
    assert "up to 2 orientations" in detect("info", SECOND / "two-stage.npz").stdout
    model.save(tmp_path / "again.npz")
    assert_same(detector.load(tmp_path / "again.npz").detect(SCENE, 0), model.detect(SCENE, 0))


def test_format_2s_limit_on_a_crowd_has_no_effect():
    crowd = np.tile(read_image(SCENE), (5, 5, 1))
    assert len(detector.load(SECOND / "two-stage.npz").detect(crowd)) >= 45


def test_the_classifier_still_tells_the_signs_apart(example):
    assert classify.evaluate(example / "kinds", FIRST / "classifier.npz")["accuracy"] == 1


@pytest.mark.parametrize(
    ("path", "wanted"),
    [
        (
            FIRST / "config.toml",
            {"features": "channels", "trees": 1024, "mirror": False, "near_iou": 0.25, "slack": 2},
        ),
        (SECOND / "hog.toml", {"learner": "svm", "doubt": 0.4, "floor": -0.9, "rounds": 2}),
    ],
)
def test_a_config_means_the_same(path, wanted, caplog):
    assert wanted.items() <= load_config(path).values().items() and not caplog.text


def test_a_config_of_the_two_stage_best_opens_and_its_retired_keys_are_named(caplog):
    wanted = {"method": "transfer", "effort": 0.5, "mirror": False, "tilt": 10}
    assert wanted.items() <= load_config(SECOND / "best.toml").values().items()
    assert "passes has no effect" in caplog.text and "crop has no effect" in caplog.text


def test_records_are_counted_as_they_were(tmp_path, detect):
    places = "--line", "door=50%,0,50%,100%", "--zone", "left=0,0,50%,0,50%,100%,0,100%"
    detect("count", SECOND / "records.jsonl", *places, "--csv", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == (SECOND / "counts.csv").read_text()
