import json
import shutil

import numpy as np
import pytest
from PIL import Image

from detector import classify
from detector.classify import training
from detector.classify.geography import kilometres, mode
from tests.helpers import assert_fails, records

POSITIONS = {"stop": (48.85, 2.35), "yield": (-33.87, -70.65)}


@pytest.mark.slow  # it tries the pretrained network
def test_with_no_options_it_shows_its_table_and_labels_detections(example, signs, tmp_path, detect):
    model = tmp_path / "kinds.npz"
    assert "log loss" in detect("classify", "train", example / "kinds", "-o", model).stdout
    assert (
        "Accuracy 1.000"
        in detect("classify", "eval", example / "kinds", "-m", model, "--out", tmp_path).stdout
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["accuracy"], metrics["roc_auc"], metrics["images"]) == (1, 1, 24)
    assert all(
        (tmp_path / name).exists()
        for name in ("roc.png", "pr.png", "confusion.csv", "confusion.png")
    )
    answers = records(
        detect("classify", "run", example / "kinds/test/yield", "-m", model, "--json", "-").stdout
    )
    assert [answer["label"] for answer in answers] == ["yield"] * 12
    (record,) = records(
        detect(
            "run", example / "test/000.jpg", "-m", signs, "--classify", model, "--json", "-"
        ).stdout
    )
    assert sorted((d["label"], d["detected_as"]) for d in record["detections"]) == [
        ("stop", "stop"),
        ("yield", "yield"),
    ]
    assert "Classes: stop, yield" in detect("info", model).stdout
    assert_fails(detect("run", example / "photo.jpg", "-m", model), "holds a classifier")


@pytest.mark.parametrize(
    ("features", "classifier"),
    [
        ("pixels", "linear"),
        ("gist+colour", "poly"),
        ("textons+lines+hog", "intersection"),
        ("hog", "knn-chi2"),
        (None, "pyramid-match"),
        (None, "spatial-pyramid"),
    ],
)
@pytest.mark.slow
def test_each_kind_learns_and_survives_its_file(example, tmp_path, features, classifier):
    model = classify.train(
        example / "kinds", tmp_path / "m.npz", features=features, classifier=classifier
    )
    images = sorted((example / "kinds" / "test").glob("*/*"))
    np.testing.assert_allclose(
        classify.load(tmp_path / "m.npz").predict(images).decisions,
        model.predict(images).decisions,
        atol=1e-5,
    )
    assert classify.evaluate(example / "kinds", model)["accuracy"] > 0.9


def test_a_large_set_switches_to_nystrom_and_says_so(example, tmp_path, detect, monkeypatch):
    monkeypatch.setattr(training, "EXACT_UP_TO", 20)
    result = detect(
        "classify", "train", example / "kinds", "--features", "hog", "-o", tmp_path / "m.npz"
    )
    assert "Nyström" in result.stderr
    assert classify.evaluate(example / "kinds", tmp_path / "m.npz")["accuracy"] == 1


def test_bad_folders_get_a_message(example, tmp_path, detect):
    words = [
        "classify",
        "train",
        tmp_path / "set",
        "--features",
        "pixels",
        "-o",
        tmp_path / "m.npz",
    ]
    shutil.copytree(example / "kinds/train/stop", tmp_path / "set" / "stop")
    assert_fails(detect(*words), "a single class")
    (tmp_path / "set" / "yield").mkdir()
    assert_fails(detect(*words), "has no readable image")
    shutil.copytree(example / "kinds/train/yield", tmp_path / "set" / "yield", dirs_exist_ok=True)
    (tmp_path / "set" / "yield" / "bad.jpg").write_text("x")
    assert_fails(detect(*words), "bad.jpg is unreadable")
    assert classify.load(tmp_path / "m.npz").card["images"] == 48
    assert_fails(detect(*words, "--classifier", "rfb"), "Did you mean 'rbf'")


@pytest.fixture
def geotagged(example, tmp_path):
    for path in (example / "kinds").glob("*/*/*.jpg"):
        (latitude, longitude), exif = POSITIONS[path.parent.name], Image.Exif()
        exif[0x8825] = {
            1: "NS"[latitude < 0],
            2: (abs(latitude), 0.0, 0.0),
            3: "EW"[longitude < 0],
            4: (0.0, 60 * abs(longitude), 0.0),
        }
        (copy := tmp_path / "photos" / path.relative_to(example / "kinds")).parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.open(path).save(copy, exif=exif)
    return tmp_path / "photos"


def test_positions_are_estimated_and_neighbours_drawn(geotagged, tmp_path, detect):
    detect(
        "classify",
        "train",
        geotagged,
        "--gps",
        "--features",
        "hog",
        "-o",
        model := tmp_path / "m.npz",
    )
    query = geotagged / "test" / "yield" / "000.jpg"
    (answer,) = records(
        detect(
            "classify", "run", query, "-m", model, "--json", "-", "--out", tmp_path / "out"
        ).stdout
    )
    assert answer["mode"] == pytest.approx(POSITIONS["yield"]) == answer["nearest"]
    assert all("train/yield" in neighbour["source"] for neighbour in answer["neighbours"])
    assert (tmp_path / "out" / "000.jpg").exists()
    assert "mode: median error 0.0 km" in detect("classify", "eval", geotagged, "-m", model).stdout


def test_a_model_holds_no_positions_or_absolute_paths_unless_asked(geotagged, tmp_path):
    assert not classify.train(
        geotagged, tmp_path / "m.npz", features="hog", classifier="knn"
    ).has_positions
    with np.load(tmp_path / "m.npz") as file:
        assert '"positions": null' in str(file["settings"]) and str(tmp_path) not in str(
            file["settings"]
        )


def test_distance_and_mode_work_across_the_date_line():
    assert kilometres(np.array([[0, 179.5]]), np.array([[0, -179.5]]))[0] == pytest.approx(
        111.19, abs=0.01
    )
    densest = mode(np.array([[50, 8], [10, 179.9], [10, -179.9]]))
    assert np.abs(densest) == pytest.approx([10, 180], abs=0.01)


def test_a_classifier_holds_its_network(weights, example, tmp_path):
    classify.train(example / "kinds", tmp_path / "m.npz", features="network", weights=weights)
    assert classify.evaluate(example / "kinds", tmp_path / "m.npz")["accuracy"] == 1
