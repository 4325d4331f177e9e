"""`--blur` fails safe."""

import json
from contextlib import closing
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from PIL import Image

import detector
from detector import DetectError
from detector.cli.run import BLUR_STYLES
from detector.core.boxes import as_boxes, covered, scaled
from detector.media.frames import Page
from detector.media.images import Picture, encode_image, read_image, write_image
from detector.media.stamps import Stamp
from detector.pipeline import review
from detector.pipeline.hide import Cover
from detector.pipeline.options import RunOptions
from detector.pipeline.run import run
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


def pictures_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("[!.]*.*"))


def covering(name, box):
    Path("mend.csv").write_text("image,x1,y1,x2,y2,score\n{},{},{},{},{},1\n".format(name, *box))
    return "--proposals", "mend.csv"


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
    assert pictures_in("photos/out") == ["a.mp4", "contact_sheet.jpg", "sub/a.jpg", "sub/wall.png"]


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


def test_the_contact_sheet_shows_hidden_copies_with_the_doubtful_first(tmp_path, detect):
    result = detect("run", "photos", "-m", "face", "--blur-style", "solid", "--out", "out")
    assert "contact_sheet.jpg" in result.stderr
    wall, face = np.array_split(read_image(tmp_path / "out" / "contact_sheet.jpg"), 2, axis=1)
    assert np.ptp(wall[60:240, 40:280]) < 5 and wall[150, 150, 0] == pytest.approx(99, abs=3)
    assert face[90:230, 100:210].max() < 20


def test_the_review_ranks_near_misses_then_guesses_then_empty_copies_then_low_scores():
    none, elsewhere = found([], []), found(HEAD + 300, [0.3])
    sure, fair, weak = (found(HEAD, [score]) for score in (0.99, 0.6, 0.1))
    pairs = [(elsewhere, none), (sure + elsewhere, sure)]
    pairs += [(each, each) for each in (weak, none, fair, sure)]
    page, ranks = Page(0, 0, Picture(np.zeros((600, 600, 3), np.uint8))), []
    for candidates, kept in pairs:
        photo = review.SourceReview("a", timed=False, photo=True, keeps_patches=False)
        photo.see(page.pixels, page, cover := Cover(kept, candidates, kept.boxes), cover)
        ranks += [tile.rank for tile in photo.tiles()]
    assert ranks == sorted(set(ranks), reverse=True)


def test_what_was_left_in_doubt_is_listed_and_a_faint_guess_is_not(tmp_path, caplog):
    class Guesser:
        labels, threshold = ("face",), 0.5

        def __init__(self, score):
            self.score = score

        def detect(self, image, **options):
            middle = np.tile(image.shape[1::-1], 2) / 2 + (-20, -20, 20, 20)  # in any orientation
            return found([middle, [0, 0, 30, 30]], [0.9, self.score], "face")

    for score in 0.15, 0.4:
        caplog.clear()
        list(detector.run("photos/sub", Guesser(score), blur=True, threshold=0.5, out="o"))
        assert ("Someone may be left visible" in caplog.text) == (score == 0.4)


def test_many_copies_keep_the_most_doubtful_on_several_sheets(monkeypatch, tmp_path, detect):
    monkeypatch.setattr(review, "ON_A_SHEET", 1)
    detect("run", "photos", "--blur", "--out", "out")
    assert len(list((tmp_path / "out").glob("contact_sheet*.jpg"))) == 2
    monkeypatch.setattr(review, "MOST_SHEETS", 1)
    assert "the 1 most doubtful of" in detect("run", "photos", "--blur", "--out", "out").stderr
    (only,) = (tmp_path / "out").glob("contact_sheet*.jpg")
    assert np.ptp(read_image(only)[60:240, 40:280]) < 5  # the wall


@pytest.mark.parametrize("gain", [0.2, 0.08])
@pytest.mark.parametrize("backlit", [False, True])
def test_a_dark_face_is_hidden(astronaut, tmp_path, detect, gain, backlit):
    photo = np.hstack([astronaut[:300] * gain, np.full((300, 200, 3), 250 if backlit else 5)])
    write_image(tmp_path / "dark.png", photo.astype(np.uint8))
    detect("run", "dark.png", "-m", "face", "--blur-style", "solid", "--out", "out")
    assert not read_image(tmp_path / "out" / "dark.png")[70:170, 185:265].any()


def test_a_small_face_is_hidden_in_a_large_photo_too(astronaut, tmp_path, detect):
    photo = np.full((2000, 3000, 3), 128, np.uint8)
    photo[:76, :76] = cv2.resize(astronaut, (76, 76), None, 0, 0, cv2.INTER_AREA)
    write_image(tmp_path / "large.png", photo)
    detect("run", "large.png", "-m", "face", "--blur-style", "solid", "--out", "out")
    assert not read_image(tmp_path / "out" / "large.png")[12:24, 28:38].any()


def test_a_miss_of_most_of_a_second_is_covered_at_any_frame_rate(portrait, tmp_path, detect):
    stripes = np.indices((160, 200, 3))[1].astype(np.uint8) // 4 % 2 * 255
    write_video(tmp_path / "a.mp4", [portrait] * 2 + [stripes] * 85 + [portrait] * 2, rate=100)
    detect("run", "a.mp4", "-m", "face", "--blur", "--out", "out")
    assert max(sharpness(pixels) for _, pixels in frames_of(tmp_path / "out" / "a.mp4")) < 0.02


def test_a_copy_with_only_guesses_in_it_is_listed(tmp_path, detect, monkeypatch):
    monkeypatch.setattr("detector.pipeline.hide.SURE", 1.1)
    said = detect("run", "photos", "-m", "face", "--blur", "--out", "out").stderr
    assert "a.jpg" in said.partition("Only faint guesses were hidden in 1 file")[2]


@pytest.mark.parametrize("source", ["moved", "moved/sub", "moved/sub/a.jpg"])
def test_a_mended_copy_replaces_the_one_that_leaked(tmp_path, detect, source):
    detect("run", "photos", *covering("a.jpg", (0, 0, 9, 9)), "--blur", "--out", "first")
    assert sharpness(read_image(tmp_path / "first/sub/a.jpg")) > 0.1
    Path("photos").rename("moved"), Path("first").rename("out")
    result = detect("run", source, *covering("a.jpg", HEAD[0]), "--blur", "--out", "out")
    copies = [name for name in pictures_in("out") if "wall" not in name and "contact" not in name]
    assert result.exit_code == 0 and {Path(name).name for name in copies} == {"a.jpg"}
    assert all(sharpness(read_image(tmp_path / "out" / name)) < 0.02 for name in copies)
    sheet = read_image(tmp_path / "out" / "contact_sheet.jpg")
    assert sheet.shape[1] > 2 * review.SIDE and not list(Path("out").glob("contact_sheet-*"))


def test_mending_into_a_folder_below_leaves_no_contact_sheet_of_the_leak(tmp_path, detect):
    detect("run", "photos", *covering("a.jpg", (0, 0, 9, 9)), "--blur", "--out", "out")
    detect("run", "photos/sub/a.jpg", "--blur", "--out", "out/sub")
    assert pictures_in("out") == ["sub/a.jpg", "sub/contact_sheet.jpg", "sub/wall.png"]
    assert sharpness(read_image(tmp_path / "out/sub/a.jpg")) < 0.02


def test_mending_one_photo_leaves_the_other_copies_hidden(tmp_path, detect):
    detect("run", "photos", "--blur", "--out", "out")
    before = (tmp_path / "out/sub/a.jpg").read_bytes()
    detect("run", "photos", *covering("wall.png", HEAD[0]), "--blur-style", "solid", "--out", "out")
    assert (tmp_path / "out/sub/a.jpg").read_bytes() == before
    assert read_image(tmp_path / "out/sub/wall.png").min() == 0


def test_a_hidden_copy_never_replaces_that_of_another_picture(portrait, tmp_path, detect):
    write_image(tmp_path / "other" / "a.jpg", portrait[:, ::-1].copy())
    detect("run", "photos/sub/a.jpg", "--blur", "--out", "out")
    for _ in range(2):
        detect("run", "other/a.jpg", "--blur", "--out", "out")
    assert pictures_in("out") == ["a-2.jpg", "a.jpg", "contact_sheet.jpg"]
    unknown = Stamp(hidden=True).put_in(encode_image(portrait, ".jpg"))
    (tmp_path / "out" / "a.jpg").write_bytes(unknown)
    assert_fails(detect("run", "photos/sub/a.jpg", "--blur", "--out", "out"), "Delete it")


@pytest.mark.parametrize("suffix", ["mp4", "gif", "png"])
def test_only_a_whole_clip_replaces_its_hidden_copy(portrait, tmp_path, detect, suffix):
    frames, name = [np.roll(portrait, n, axis=1) for n in range(3)], f"clip.{suffix}"
    if suffix == "mp4":
        write_video(tmp_path / name, frames)
    else:
        first, *rest = map(Image.fromarray, frames)
        first.save(name, save_all=True, append_images=rest, duration=100)
    for style in ("box", "solid"):
        assert detect("run", name, "--blur-style", style, "--out", "out").exit_code == 0
    assert pictures_in("out") == [name, "contact_sheet.jpg"]
    whole = (tmp_path / "out" / name).read_bytes()
    with closing(detector.run(name, blur=True, out="out")) as scans:
        next(scans), next(scans)
    assert (tmp_path / "out" / name).read_bytes() == whole


@pytest.mark.parametrize("place", ["out", "out/sub", "out/new/deeper"])
def test_no_command_puts_a_picture_in_or_under_a_folder_of_hidden_copies(
    example, tmp_path, detect, place
):
    detect("run", "photos", "--blur", "--out", "out")
    (tmp_path / "out" / "contact_sheet.jpg").unlink()
    before, photo = sorted(tmp_path.rglob("*")), example / "photo.jpg"
    classifier = Path(__file__).parents[1] / "released" / "format-1" / "classifier.npz"
    for words in (
        ["run", photo, "--out"],
        ["run", photo, "-m", "face", "--crops"],
        ["count", photo, "--out"],
        ["check", example / "test", "--out"],
        ["explain", photo, "--out"],
        ["eval", example / "test", "-m", "face", "--out"],
        ["classify", "run", photo, "-m", classifier, "--out"],
        ["classify", "eval", example / "kinds", "-m", classifier, "--out"],
    ):
        assert_fails(detect(*words, place), "never put in one folder")
    assert sorted(tmp_path.rglob("*")) == before


def test_a_folder_whose_hidden_copies_are_gone_takes_sharp_ones(tmp_path, detect):
    detect("run", "photos", "--blur", "--out", "out")
    assert detect("run", "photos", "--out", "beside").exit_code == 0
    for name in pictures_in("out"):
        (tmp_path / "out" / name).unlink()
    assert detect("run", "photos", "--out", "out").exit_code == 0


def test_a_resumed_run_lists_and_shows_the_first_parts_copies(portrait, tmp_path, detect):
    write_image(tmp_path / "photos" / "blank.png", 0 * portrait)
    words = "run", "photos", "--blur", "--out", "out", "--json", "a.jsonl"
    with closing(detector.run("photos", blur=True, out="out", json="a.jsonl")) as scans:
        assert next(scans).source.endswith("blank.png")
    (tmp_path / "out" / "contact_sheet.jpg").unlink()  # as after a kill
    listed = detect(*words, "--resume").stderr.partition("Nothing was hidden in 2 files")[2]
    assert "blank.png" in listed and "wall.png" in listed
    assert read_image(tmp_path / "out" / "contact_sheet.jpg").shape[1] > 3 * review.SIDE


def test_the_sound_is_kept_and_named_unless_it_is_muted(portrait, tmp_path, detect):
    with av.open(str(tmp_path / "a.mp4"), "w") as output:
        video = output.add_stream("libx264", 10, width=200, height=160)
        audio = output.add_stream("aac", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.ones((1, 4096), "f"), "fltp", "mono")
        sound.sample_rate = 8000
        for frame in [av.VideoFrame.from_ndarray(portrait, "rgb24") for _ in "abc"] + [None]:
            output.mux(video.encode(frame))
        output.mux(audio.encode(sound) + audio.encode(None))
    for extra, tracks in ([], 1), (["--mute"], 0):
        said = detect("run", "a.mp4", "--blur", "--out", "out", *extra).stderr
        with av.open(str(tmp_path / "out" / "a.mp4")) as copy:
            assert len(copy.streams.audio) == said.count("The sound was kept in 1 file") == tracks


@pytest.mark.parametrize("source", ["a.mp4", "a.jsonl", "photos/sub/a.jpg", "still.jsonl"])
@pytest.mark.slow
def test_a_count_hides_every_picture_and_counts_the_same(portrait, tmp_path, detect, source):
    write_video(tmp_path / "a.mp4", [portrait] * 8)
    # These records have no face, and not every frame.
    detect("run", "a.mp4", "--threshold", 1, "--every", 3, "--json", "a.jsonl")
    detect("run", "photos/sub/a.jpg", "--threshold", 1, "--json", "still.jsonl")
    model = None if source.endswith("jsonl") else "face"
    rows = detector.count(source, model, blur_style="solid", out="out")
    assert rows == detector.count(source, model)
    names = [
        name for name in pictures_in("out") if name not in ("a-counts.png", "contact_sheet.jpg")
    ]
    assert "a-grid.jpg" in names and all(Stamp.of(Path("out", name)).hidden for name in names)
    for name in names:
        copy = Path("out", name)
        for pixels in [p for _, p in frames_of(copy)] if name == "a.mp4" else [read_image(copy)]:
            assert np.median(pixels[60:110, 70:120, 2]) < 40, name
