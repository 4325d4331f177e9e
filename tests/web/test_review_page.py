"""`detect run --review` in Chromium."""

import signal

import numpy as np
import pytest
from PIL import Image

from detector.media.images import read_image
from scripts.browser import click, drag, serving
from tests.helpers import frames_of, sharpness, write_video
from tests.web.driving import answer, press, saved, shows

SIZE = 600, 160


@pytest.fixture
def scene(portrait, rng):
    """Two faces, with noise between them."""
    return np.hstack([portrait, rng.integers(0, 256, portrait.shape, np.uint8), portrait])


def sharp(pixels):
    return [bool(sharpness(pixels[:, x : x + 200]) > 0.05) for x in (0, 200, 400)]


def test_a_photos_patches_are_added_and_removed_with_the_mouse(page, scene, tmp_path, detect):
    (photos := tmp_path / "photos" / "day").mkdir(parents=True)
    Image.fromarray(scene).save(photos / "a.png")
    Image.fromarray(scene[:, :200]).save(photos / "b.png")
    Image.fromarray(scene[:, 200:400]).save(photos / "c.png")
    words, out = ("run", photos.parent, "-m", "face", "--blur"), tmp_path / "hidden"
    with serving(*words, "--review", "--out", out) as process:
        page.goto(process.address)
        shows(page, "#name", "c.png")  # nobody was seen in it, so it comes first
        untouched = (out / "day/b.png").stat().st_mtime_ns
        page.locator("#list .item", has_text="a.png").click()
        shows(page, "#name", "a.png")
        drag(page, SIZE, (255, 35), (335, 135))
        click(page, SIZE, (95, 90))
        page.click("[data-action=remove]")
        shows(page, "#copies", "1 file must be written again")
        saved(page)
        assert sharp(read_image(out / "day/a.png")) == [False, True, False]
        page.click("[data-action=finish]")
        assert process.wait(60) == 0
    assert sharp(read_image(out / "day/a.png")) == [True, False, False]
    assert (out / "day/b.png").stat().st_mtime_ns == untouched and not list(out.rglob("*.json"))
    for more in ("--out", out), ("--out", tmp_path / "new", "--boxes", f"{out}.edits.json"):
        assert detect(*words, *more).exit_code == 0
        assert sharp(read_image(more[1] / "day/a.png")) == [True, False, False]


def test_a_clip_is_mended_with_the_keys_and_written_after_ctrl_c(page, scene, tmp_path):
    clip = write_video(tmp_path / "a.mp4", [scene] * 20, options={"crf": "10", "g": "5"})
    with serving("run", clip, "-m", "face", "--review", "--out", tmp_path / "hidden") as process:
        page.goto(process.address)
        shows(page, "#clock", "0.00 s")
        press(page, "s")
        shows(page, "[data-action=remove]", "Keep this person sharp")
        press(page, "Delete")
        shows(page, "#copies", "must be written")
        press(page, "t")
        answer(page, "1")
        shows(page, "#clock", "1.00 s")
        press(page, "b", *["Shift+ArrowDown"] * 3, "i", ".", ".", ".")
        shows(page, "#clock", "1.30 s")
        press(page, "o")
        shows(page, "#about", "from 1.00 s to 1.30 s")
        saved(page)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    left, middle, right = np.transpose([sharp(x) for _, x in frames_of(tmp_path / "hidden/a.mp4")])
    assert np.flatnonzero(~middle).tolist() == [10, 11, 12, 13]
    assert sorted([left.sum(), right.sum()]) == [0, 20]
