"""`--boxes`, and the files of edits."""

import numpy as np
import pytest
from PIL import Image

import detector
from detector.core.boxes import as_boxes
from detector.media.images import read_image
from detector.media.scrubbing import Scrubber
from detector.pipeline.edits import Edit, EditsFile
from detector.pipeline.keeping import keeping
from detector.pipeline.review import Patches
from tests.helpers import assert_fails, found, frames_of, sharpness, write_video

LABELS = {
    "a.csv": "image,x1,y1,x2,y2\na.png,255,35,335,135\n",
    "labels/a.txt": "0 0.7375 0.53 0.2 0.625\n",
    "a.json": '{"blur_edits": 1, "sources": [{"source": "photos/a.png", "edits": '
    '[{"hide": [255, 35, 335, 135]}]}]}',
}


@pytest.fixture
def photos(tmp_path, portrait, rng):
    (folder := tmp_path / "photos").mkdir()
    for name in "ab":
        noise = rng.integers(0, 256, portrait.shape, np.uint8)
        Image.fromarray(np.hstack([portrait, noise])).save(folder / f"{name}.png")
    return folder


def sharp(path):
    return [bool(sharpness(read_image(path)[:, x:]) > 0.05) for x in (0, 200)]


@pytest.mark.parametrize("name", LABELS)
def test_boxes_are_hidden_as_well_as_what_is_found(photos, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(LABELS[name])
    list(detector.run(photos, out=tmp_path / "out", boxes=tmp_path / name))
    assert [sharp(tmp_path / f"out/{x}.png") for x in "ab"] == [[False, False], [False, True]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,x1,y1,x2,y2\nother.png,1,1,9,9\n", "no labels for any of these"),
        ('{"blur_edits": 1, "sources": [{"source": "a", "edits": [{"hide": [1]}]}]}', "hide"),
        ('{"blur_edits": 2}', "later version"),
    ],
)
def test_boxes_that_cannot_be_used_stop_the_run_before_any_copy(
    photos, tmp_path, detect, text, cause
):
    (path := tmp_path / ("a.json" if text[0] == "{" else "a.csv")).write_text(text)
    assert_fails(detect("run", photos, "--boxes", path, "--out", tmp_path / "out"), cause)
    assert not list(tmp_path.glob("out/*"))


def test_edits_follow_a_moved_photo_but_not_another_of_its_name(photos, tmp_path, caplog):
    edits = (Edit((1.0, 2.0, 3.0, 4.0)),)
    EditsFile(tmp_path / "e.json").save(photos / "a.png", edits)
    moved = (photos / "a.png").rename(tmp_path / "a.png")
    (photos / "b.png").rename(photos / "a.png")
    file = EditsFile(tmp_path / "e.json")
    assert (file.of(moved), file.of(photos / "a.png")) == (edits, ()) and "changed" in caplog.text
    assert not any(file.of_all([photos / "a.png"]).values()) and "not in this run" in caplog.text


def passing(number):
    """Two patches on someone who stands, and one on someone who walks past."""
    boxes = [[100, 0, 140, 40], [105, 5, 135, 45], [10 * number, 0, 10 * number + 40, 40]]
    return Patches(
        number / 10, (300, 200), as_boxes(boxes), np.array([7, 8, 9]), as_boxes([]), None
    )


def test_what_passes_the_object_kept_sharp_stays_hidden():
    kept = keeping(list(map(passing, range(20))), 3, 0, {}).keep
    assert len(kept) == 40 and {row[1] for row in kept} == {100, 105}


def test_a_tracked_person_is_kept_sharp_across_trails_but_not_while_another_is_there():
    frames = [passing(n)._replace(trails=np.arange(3) + 3 * n) for n in range(20)]
    bodies = ([[88, 0, 152, 190], [10 * n - 12, 0, 10 * n + 52, 190]] for n in range(20))
    people = {n / 10: found(x, [1, 1]).with_columns(ids=[1, 2]) for n, x in enumerate(bodies)}
    kept = keeping(frames, 0, 0, people).keep
    assert {row[1] for row in kept} == {100, 105}
    assert sorted({round(10 * row[0]) for row in kept} & {0, 5, 9, 10, 11, 15, 19}) == [
        0,
        5,
        15,
        19,
    ]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_scrubbing_gives_the_frames_that_decoding_in_turn_does(tmp_path, astronaut, name, rng):
    frames = [astronaut[n : n + 48, 200:264] for n in range(80)]
    clip = write_video(tmp_path / name, frames, options={"g": "12"})
    wanted, scrubber = frames_of(clip), Scrubber(clip, False)
    for number in [*rng.integers(80, size=12).tolist(), 79, 0, 78, 79]:
        assert np.array_equal(scrubber.at(number / 10).pixels, wanted[number][1])
    assert np.array_equal(scrubber.at(99).pixels, wanted[-1][1])
