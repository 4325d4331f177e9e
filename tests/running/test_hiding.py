"""`--blur` fails safe."""

import json

import numpy as np
import pytest

from detector import DetectError
from detector.media.images import read_image, write_image
from detector.running.options import RunOptions
from detector.running.run import run
from tests.helpers import assert_fails, frames_of, run_faces, sharpness, write_video


@pytest.fixture(autouse=True)
def photos(portrait, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(tmp_path / "photos" / "sub" / "a.jpg", portrait)
    write_image(tmp_path / "photos" / "sub" / "wall.png", np.full_like(portrait, 99))


def test_with_no_model_it_hides_faces_and_lists_where_it_hid_nothing(portrait, tmp_path, detect):
    assert RunOptions(blur=True, out=tmp_path).chosen_models == ("face", "person")
    result = detect("run", "photos", "--blur", "--out", "out")
    assert sharpness(read_image(tmp_path / "out/sub/a.jpg")) < 0.02 and sharpness(portrait) > 0.1
    listed = result.stderr.partition("Nothing was hidden in 1 file")[2]
    assert "wall.png" in listed and "a.jpg" not in listed


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["--out", "out"], ["--blur", "--out", "out"]),
        (["--crops", "out"], ["--blur", "--out", "out"]),
        (["--blur", "--out", "out"], ["--out", "out"]),
        (["--blur", "--out", "out"], ["--crops", "out/sub"]),
        ([], ["--blur", "--out", "out", "--crops", "out"]),
        ([], ["--blur", "--out", "out", "--crops", "photos/../out/crops"]),
        ([], ["--blur", "--out", "photos"]),
    ],
    ids=" ".join,
)
def test_hidden_and_sharp_pictures_never_share_a_folder(tmp_path, detect, first, second):
    detect("run", "photos", "-m", "face", *first)
    before = sorted(tmp_path.rglob("*"))
    assert_fails(detect("run", "photos", "-m", "face", *second), "never put in one folder")
    assert sorted(tmp_path.rglob("*")) == before


def test_hidden_copies_of_every_kind_may_share_a_folder(portrait, tmp_path, detect):
    write_video(tmp_path / "photos" / "a.mp4", [portrait] * 2)
    for _ in range(2):
        assert detect("run", "photos", "--blur", "--out", "photos/out").exit_code == 0
    assert len(list((tmp_path / "photos" / "out").rglob("*.*"))) == 6


def test_the_rules_are_the_librarys(tmp_path):
    with pytest.raises(DetectError, match="drop --every"):
        RunOptions(blur=True, out=tmp_path, every=2)
    with pytest.raises(DetectError, match="one folder"):
        next(run(["photos"], RunOptions(blur=True, out=tmp_path)))


@pytest.mark.parametrize("extra", [[], ["--threshold", "0.9"]], ids=" ".join)
def test_every_proposal_is_hidden_whatever_its_score(tmp_path, detect, rng, extra):
    write_image(tmp_path / "noise.png", rng.integers(0, 256, (160, 200, 3), np.uint8))
    given = {"source": "noise.png", "detections": [{"box": [60, 40, 130, 130], "score": 0}]}
    (tmp_path / "p.jsonl").write_text(json.dumps(given))
    detect("run", "noise.png", "--proposals", "p.jsonl", "--blur", "--out", "out", *extra)
    assert sharpness(read_image(tmp_path / "out" / "noise.png")) < 0.02


def test_a_box_that_bridges_a_long_gap_is_hidden(portrait, tmp_path, detect):
    stripes = np.indices((160, 200, 3))[1].astype(np.uint8) // 4 % 2 * 255
    clip = write_video(tmp_path / "a.mp4", [portrait] * 3 + [stripes] * 9 + [portrait] * 3)
    _, scanned = run_faces(detect, clip, "--blur", "--track", "--out", "out")
    assert scanned[7]["detections"][0]["bridged"]
    assert max(sharpness(pixels) for _, pixels in frames_of(tmp_path / "out" / "a.mp4")) < 0.02
