"""`detect count --draw` in Chromium."""

import csv
import shlex

from scripts.browser import click, drag, serving
from tests.helpers import assert_fails
from tests.web.driving import answer, press, shows

SIZE = 400, 320


def test_totals_follow_a_line_and_the_options_repeat_the_count(page, example, tmp_path, detect):
    words = "count", example / "clip.mp4", "-m", "face"
    with serving(*words, "--draw", "--csv", tmp_path / "a.csv") as process:
        page.goto(process.address)
        shows(page, "#scan", "white trails")
        drag(page, SIZE, (50, 10), (50, 310))
        shows(page, ".totals", "0 in, 0 out")
        drag(page, SIZE, (50, 100), (200, 100))
        shows(page, ".totals", "0 in, 1 out")
        page.click("[data-action=flip]")
        shows(page, ".totals", "1 in, 0 out")
        page.click("[data-action=rename]")
        answer(page, "<b>my door")
        page.click("[data-action=zone]")
        for corner in (20, 20), (380, 20), (380, 300), (20, 300), (20, 20):
            click(page, SIZE, corner)
        shows(page, ".totals", "1 at most")
        page.click("[data-action=finish]")
        assert process.wait(60) == 0
        said = process.stdout.read()
    options = shlex.split(said.splitlines()[0].partition("--draw: ")[2])
    again = detect(*words, *options, "--csv", tmp_path / "b.csv")
    assert "<b>my door (face): 1 in, 0 out" in again.stdout and said.endswith(again.stdout)
    first, second = (list(csv.reader((tmp_path / f"{n}.csv").open())) for n in "ab")
    assert first == second and len(first) == 3


def test_the_keys_alone_draw_on_a_records_file(page, example, tmp_path, detect):
    detect("count", example / "clip.mp4", "-m", "face", "--json", tmp_path / "a.jsonl")
    with serving("count", tmp_path / "a.jsonl", "--draw", "--zone", "old=5,5,50,5,5,50") as process:
        page.goto(process.address)
        shows(page, "#shapes", "old")
        shows(page, "#scan", "white trails")
        press(page, "s", "Delete", "l", *["Shift+ArrowUp"] * 3, "Enter")
        press(page, *["Shift+ArrowDown"] * 6, "Enter", "f", "Control+z", ".")
        shows(page, ".totals", "0 in, 1 out")
        shows(page, "#clock", "1.0 s")
        press(page, "q")
        assert process.wait(60) == 0
        said = process.stdout.read()
    assert "line1 (face): 0 in, 1 out" in said and "old" not in said


def test_a_line_outside_the_picture_is_refused_before_the_page_opens(example, detect):
    words = "count", example / "clip.mp4", "--draw", "--port=0", "--line=a=900,0,900,50"
    assert_fails(detect(*words), "outside the picture", status=2)
