"""`--blur` fails safe."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given

from detector import DetectError
from detector.cli.run import BLUR_STYLES
from detector.core.boxes import as_boxes, covered, scaled
from detector.media.images import read_image, write_image
from detector.media.stamps import Stamp
from detector.results.records import Record
from detector.running import review
from detector.running.following import Follower
from detector.running.options import RunOptions
from detector.running.run import run
from detector.viz.covers import STYLES, with_covers
from detector.viz.draw import region
from tests.helpers import (
    HEAD,
    assert_fails,
    found,
    frames_of,
    random_boxes,
    run_faces,
    seeds,
    sharpness,
    write_video,
)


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
    assert len(list((tmp_path / "photos" / "out").rglob("*.*"))) == 8  # with two contact sheets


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


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_face_on_its_side_or_upside_down_is_hidden(astronaut, tmp_path, detect, turns):
    write_image(tmp_path / "turned.png", np.ascontiguousarray(np.rot90(astronaut[:300], turns)))
    detect("run", "turned.png", "-m", "face", "--blur", "--out", "out")
    copy = np.rot90(read_image(tmp_path / "out" / "turned.png"), -turns)
    assert sharpness(copy[40:200, 130:330]) < 0.02
    assert (copy[220:, :80] == astronaut[220:300, :80]).all()


def test_a_face_that_fills_the_picture_is_hidden(astronaut, tmp_path, detect):
    close = cv2.resize(astronaut[85:165, 190:260], (420, 480), interpolation=cv2.INTER_CUBIC)
    write_image(tmp_path / "close.png", close)
    detect("run", "close.png", "-m", "face", "--blur-style", "solid", "--out", "out")
    assert (read_image(tmp_path / "out" / "close.png") == 0).mean() > 0.97


def test_it_finds_smaller_faces_than_a_plain_run(astronaut, tmp_path, detect):
    write_image(tmp_path / "small.png", cv2.resize(astronaut, (56, 56), None, 0, 0, cv2.INTER_AREA))
    head = as_boxes([175, 60, 275, 180]) * 56 / 512
    for words, wanted in (([], False), (["--blur", "--out", "out"], True)):
        (record,) = run_faces(detect, "small.png", *words)[1]
        boxes = as_boxes([each["box"] for each in record["detections"]])
        assert (covered(head, boxes) > 0.6).any() == wanted


@pytest.mark.parametrize("style", BLUR_STYLES)
@given(seeds)
def test_every_style_leaves_no_detail_in_a_box_and_changes_nothing_far_away(style, seed):
    rng = np.random.default_rng(seed)
    noise, box = rng.integers(0, 256, (150, 150, 3), np.uint8), random_boxes(rng, 1, 140, (30, 70))
    box -= 20
    copy = with_covers(noise, box, style)
    assert region(copy, box[0]).std() < 0.3 * noise.std()
    region(copy, scaled(box, 1.8)[0])[:] = region(noise, scaled(box, 1.8)[0])
    assert (copy == noise).all()


def test_the_styles_differ_and_each_implies_blur(tmp_path, detect):
    assert tuple(STYLES) == BLUR_STYLES
    copies = set()
    for style in BLUR_STYLES:
        detect("run", "photos", "-m", "face", "--blur-style", style, "--out", style)
        copies.add((tmp_path / style / "sub" / "a.jpg").read_bytes())
        assert Stamp.of(tmp_path / style / "sub" / "a.jpg").hidden
    assert len(copies) == len(BLUR_STYLES)


def followed(frames, drops_blips=True):
    """Each frame is a list of boxes with their scores."""
    follower, done = Follower(10, 4, 10, drops_blips), []
    for rows in frames:
        rows = np.reshape(rows, (-1, 5))
        done += follower.push(Record("", 900, 200, found(rows[:, :4], rows[:, 4])))
    return done + follower.flush()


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


def test_the_contact_sheet_shows_hidden_copies_with_the_doubtful_first(tmp_path, detect):
    result = detect("run", "photos", "-m", "face", "--blur-style", "solid", "--out", "out")
    assert "contact_sheet.jpg" in result.stderr
    wall, face = np.array_split(read_image(tmp_path / "out" / "contact_sheet.jpg"), 2, axis=1)
    assert np.ptp(wall[60:240, 40:280]) < 5 and wall[150, 150, 0] == pytest.approx(99, abs=3)
    assert face[90:230, 100:210].max() < 20


def test_doubt_ranks_empty_copies_then_near_misses_then_weak_boxes():
    none, elsewhere = found([], []), found(HEAD + 300, [0.03])
    sure, weak = found(HEAD, [0.99]), found(HEAD, [0.1])
    ranks = [
        review.Doubt.of(candidates, kept, kept.boxes).rank
        for candidates, kept in ((none, none), (sure + elsewhere, sure), (weak, weak), (sure, sure))
    ]
    assert ranks == sorted(set(ranks), reverse=True)


def test_many_copies_keep_the_most_doubtful_on_several_sheets(monkeypatch, tmp_path, detect):
    monkeypatch.setattr(review, "ON_A_SHEET", 1)
    detect("run", "photos", "--blur", "--out", "out")
    assert len(list((tmp_path / "out").glob("contact_sheet*.jpg"))) == 2
    kept = review.Review(3)
    for rank in (5, 1, 9, 7, 3):
        kept.add(review.Tile(rank, "", b""))
    assert sorted(tile.rank for tile in kept.tiles) == [5, 7, 9]
