"""`detect label` in Chromium."""

import json
import shutil
import subprocess
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import detector
from detector.datasets.loading import read_dataset
from scripts.browser import click, drag, serving
from tests.helpers import image
from tests.web.driving import answer, press, saved, shows

SIZE = 400, 300
ODD = "<img src=x onerror=oops()>"


@pytest.fixture
def folder(tmp_path):
    image(tmp_path / "photos" / "a.jpg", SIZE)
    return tmp_path / "photos"


def shapes(path):
    listed = json.loads(path.read_text())["shapes"]
    return [(each["label"], pytest.approx(np.ravel(each["points"]), abs=1.5)) for each in listed]


def opened(page, process, hint="Drag a box"):
    page.goto(process.address)
    shows(page, "#hint", hint)
    return page


def test_boxes_are_drawn_changed_and_accepted_with_the_mouse(page, folder):
    with serving("label", folder) as process:
        drag(opened(page, process), SIZE, (50, 40), (150, 140))
        answer(page, ODD)
        drag(page, SIZE, (100, 100), (120, 110))  # moves it
        drag(page, SIZE, (170, 150), (200, 160))  # its corner
        drag(page, SIZE, (350, 250), (250, 200))
        page.click("[data-action=addClass]")
        answer(page, "dog")
        drag(page, SIZE, (10, 200), (60, 280))
        page.click("[data-action=remove]")
        saved(page)
        assert shapes(folder / "a.json") == [
            (ODD, [70, 50, 200, 160]),
            ("dog", [250, 200, 350, 250]),
        ]
        assert not read_dataset(folder).samples and not page.locator("aside img").count()

        page.click("[data-action=undo]")
        click(page, SIZE, (30, 240))
        page.locator("#classes .item", has_text=ODD).click()
        page.click("[data-action=rename]")
        answer(page, "cat")
        shows(page, "#classes", "cat")
        page.click("[data-action=done]")
        page.click("[data-action=finish]")
        assert process.wait(20) == 0 and "Done: 1 of 1" in process.stdout.read()
    assert read_dataset(folder).samples[0].labels.tolist() == ["cat", "dog", "cat"]


def test_the_keys_alone_label_a_folder_and_an_unreadable_photo_is_passed_over(page, folder):
    image(folder / "c.png", SIZE)
    (folder / "b.jpg").write_bytes((folder / "a.jpg").read_bytes()[:700])
    with serving("label", folder, stderr=subprocess.PIPE) as process:
        opened(page, process)
        page.locator("#list .item", has_text="a.jpg").click()
        shows(page, "#name", "a.jpg")
        press(page, "Enter")
        shows(page, "#notice", "press E")
        press(page, "b")
        answer(page, "cat")
        saved(page)
        before = np.ravel(json.loads((folder / "a.json").read_text())["shapes"][0]["points"])
        press(
            page,
            "ArrowRight",
            "Shift+ArrowDown",
            "+",
            "b",
            "Delete",
            "Control+z",
            "Control+Shift+Z",
        )
        press(page, "0", "s", "c")
        answer(page, "dog")
        press(page, "d")
        shows(page, "#name", "c.png")
        shows(page, "#notice", "b.jpg")
        press(page, "e", "a")
        shows(page, "#name", "a.jpg")
        press(page, "Enter", "q")
        assert process.wait(20) == 0 and "b.jpg" in process.stderr.read()
    first, empty = read_dataset(folder).samples
    moved = first.boxes[0] - before
    assert first.labels.tolist() == ["dog"] and not len(empty.boxes)
    assert moved / moved[0] == pytest.approx([1, 0, 1, 1], abs=0.02) and moved[0] > 0


def test_a_draft_is_no_label_until_it_is_accepted(page, folder, astronaut):
    Image.fromarray(astronaut).save(folder / "a.jpg")
    with serving("label", folder, "-m", "face") as process:
        opened(page, process, "drafted 1 dashed box")
        assert not (folder / "a.json").exists()
        drag(page, (512, 512), (300, 300), (400, 400))
        saved(page)
        assert shapes(folder / "a.json") == [("face", [300, 300, 400, 400])]
        opened(page, process, "drafted 1 dashed box")
        press(page, "Enter")
        saved(page)
    assert len(read_dataset(folder).samples[0].boxes) == 2


def test_the_model_learns_drafts_and_is_saved(page, weights, example, tmp_path):
    shutil.copytree(example / "first", folder := tmp_path / "signs")
    shutil.copy(example / "test" / "000.jpg", folder / "new.jpg")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with serving("label", folder) as process:
        page.set_default_timeout(240_000)
        opened(page, process, "The model drafted")
        shows(page, "#score", "held-out AP")
        press(page, "m")
        shows(page, "#command", "model.npz")
    assert detector.evaluate(example / "test", folder / "model.npz").ap > 0.7
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_second_tab_and_a_killed_server_lose_nothing(page, folder):
    with serving("label", folder) as process:
        other = opened(page.context.new_page(), process)
        drag(opened(page, process), SIZE, (10, 10), (60, 60))
        answer(page, "cat")
        saved(page)
        drag(other, SIZE, (100, 10), (160, 60))
        shows(other, "#classes", "cat")
        if other.locator("dialog").count():  # it had not yet heard of that class
            answer(other, "cat")
        shows(other, "#notice", "Both sets of changes are kept")
        process.kill()
        drag(page, SIZE, (200, 10), (260, 60))
        shows(page, "#notice", "detect has stopped")
        shows(page, "#saved", "Not saved")
    with serving("label", folder, port=urlsplit(process.address).port) as again:
        saved(opened(other, again, "press Enter"))
    assert sorted(box.expected[0] for _, box in shapes(folder / "a.json")) == pytest.approx(
        [10, 100, 200], abs=1.5
    )


def test_a_full_disk_is_named_and_the_edit_is_saved_once_there_is_room(page, folder):
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux")
    with serving("label", folder) as process:
        drag(opened(page, process), SIZE, (10, 10), (60, 60))
        answer(page, "cat")
        saved(page)
        before, limits = (folder / "a.json").read_text(), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, limits[1]))
        drag(page, SIZE, (100, 10), (160, 60))
        shows(page, "#notice", "Cannot write")
        assert (folder / "a.json").read_text() == before and len(list(folder.iterdir())) == 2
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
        saved(page)
    assert len(shapes(folder / "a.json")) == 2
