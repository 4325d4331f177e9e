import json

import cv2
import numpy as np
import pytest

import detector
from detector.explain.hoggles import INVERTIBLE, cells_of, invert
from detector.learn.calibration import sigmoid
from detector.media.images import read_image
from tests.helpers import CASCADE


@pytest.mark.parametrize(("kind", "least"), [("hog", 0.6), ("dalal-triggs", 0.2)])
def test_an_inversion_resembles_its_photo(astronaut, kind, least):
    photo = cv2.resize(astronaut[:256, 100:356], (128, 128), interpolation=cv2.INTER_AREA)
    picture = invert(cells_of(INVERTIBLE[kind], photo))
    assert np.corrcoef(picture.ravel(), photo.mean(axis=2).ravel())[0, 1] > least


@pytest.mark.parametrize("name", ["face-hog", CASCADE, "face"])
@pytest.mark.slow
def test_cells_and_bias_add_up_to_the_score_of_the_detection(example, tmp_path, detect, name):
    detect("explain", example / "photo.jpg", "-m", name, "--out", tmp_path)
    best = json.loads((tmp_path / "photo_detections.json").read_text())[0]
    total = np.sum(best["cells"]) + best["bias"]
    assert total == pytest.approx(best["raw_score"], abs=1e-4)
    lines = [(1, 0)] if name == "face" else [t.calibration for t in detector.load(name).templates]
    scores = sigmoid(np.dot(lines, (total, 1)))
    assert np.abs(scores - best["score"]).min() < (0.05 if name == "face" else 1e-6)
    heat = read_image(tmp_path / "photo_heat.png").mean(axis=2)
    assert heat[110:130, 215:235].mean() > 1.5 * heat.mean()


def test_a_model_is_drawn_with_its_support_vectors(example, signs, tmp_path, detect):
    detect("explain", "-m", signs, "--data", example, "--out", tmp_path / "a")
    detect("explain", "-m", CASCADE, "--out", tmp_path / "b")
    detect("explain", "-m", "person", "--out", tmp_path / "c")
    pictures = {str(p.relative_to(tmp_path)): read_image(p) for p in tmp_path.glob("*/*")}
    names = [f"a/{kind}_{n}.png" for kind in ("support_vectors", "template") for n in (1, 2)]
    assert sorted(pictures) == [*names, "b/template_1.png", "c/stage_1.png"]
    assert all(picture.std() > 30 for picture in pictures.values())


def test_a_tiny_image_is_explained_too(tmp_path, detect):
    cv2.imwrite(str(tmp_path / "dot.png"), np.zeros((1, 1), np.uint8))
    assert detect("explain", tmp_path / "dot.png", "--out", tmp_path).exit_code == 0
    assert json.loads((tmp_path / "dot_detections.json").read_text()) == []
