"""Counting at a real site: many files, clock times, visits, photos, and advice."""

import json
import shutil
from collections import Counter
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from PIL import Image

import detector
from detector import DetectError, Detections
from detector.media.joined import in_recording_order
from scripts.example_data import write_clip
from tests.counting.walks import DOOR, SQUARE, along, table, walks
from tests.helpers import assert_fails, frames_of, seeds

MIDDLE = {"middle": ("50%", 0, "50%", "100%")}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def totals(rows):
    return {key: sum(int(row[key] or 0) for row in rows) for key in ("in", "out")}


def test_videos_that_are_joined_count_as_the_whole_does(example):
    frames = [pixels for _, pixels in frames_of(example / "clip.mp4")]
    Path("day").mkdir()
    for number in range(10):
        write_clip(Path("day", f"part{number + 3}.mp4"), frames[2 * number : 2 * number + 2])
    shutil.copy(example / "photo.jpg", "day/thumbnail.jpg")
    places = {"lines": MIDDLE, "zones": {"left": "0,0 200,0 200,320 0,320"}, "interval": 0.5}
    whole = detector.count(example / "clip.mp4", "face", **places)
    joined = detector.count("day", "face", join=True, out="out", **places)
    assert totals(whole) == {"in": 1, "out": 1}
    for ours, theirs in zip(joined, whole, strict=True):
        assert ours == pytest.approx(theirs | {"source": "day/part3.mp4 to part12.mp4"}, abs=0.15)
    times = [time for time, _ in frames_of("out/part3-joined.mp4")]
    assert times == pytest.approx(np.arange(20) / 10, abs=1e-3)


def test_a_damaged_part_is_named_and_the_rest_are_counted(example, detect):
    for name in "ac":
        shutil.copy(example / "clip.mp4", f"{name}.mp4")
    Path("b.mp4").write_text("lost")
    result = detect("count", "a.mp4", "b.mp4", "c.mp4", "-m", "face", "--join")
    assert_fails(result, "b.mp4")
    assert "4.0 s" in result.stdout


def test_parts_keep_the_order_typed_but_not_that_of_a_glob():
    assert in_recording_order(["p1", "p10", "p2"], str) == ["p1", "p2", "p10"]
    assert in_recording_order(["night", "morning", "noon"], str) == ["night", "morning", "noon"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(seeds)
def test_records_that_are_joined_count_as_the_whole_does_wherever_they_are_cut(seed):
    rng = np.random.default_rng(seed)
    paths = [along(range(100, 500, 8), 250), along(range(500, 100, -8), 390)]
    cuts, ids = [0, *sorted(rng.choice(np.arange(2, 48), 2, replace=False)), 50], bool(seed % 4)
    files = [
        walks(*(p[a:b] for p in paths[:: (-1) ** n]), ids=ids, name=f"part{n}")
        for n, (a, b) in enumerate(pairwise(cuts))
    ]
    whole = detector.count(walks(*paths, ids=ids), lines=DOOR, zones=SQUARE)
    joined = detector.count(files, lines=DOOR, zones=SQUARE, join=True)
    assert [row | {"source": ""} for row in joined] == [row | {"source": ""} for row in whole]
    assert totals(whole) == {"in": 3, "out": 3}


def test_join_refuses_what_is_no_recording(example, detect):
    clip, file = example / "clip.mp4", walks(along([9, 9]))
    assert_fails(
        detect("count", clip, "http://127.0.0.1:9/", "--join"), "not for a camera", status=2
    )
    assert_fails(detect("count", clip, file, "--join"), "not both", status=2)
    assert_fails(detect("count", example / "test", "--join"), "there is none", status=2)


@pytest.mark.parametrize("started", ["2026-05-14 08:59:58", "2026-05-14T8:59:58", "8:59:58"])
def test_started_gives_rows_and_visits_the_hours_of_the_day(started, detect):
    file = walks(along(range(50, 550, 10)))
    words = "--line", "door=300,0,300,480", "--interval", 3600, "--started", started, "--out", "out"
    for _ in range(2):  # such a table is no live source's, so it is replaced
        assert detect("count", file, *words, "--csv", "a.csv", "--visits", "v.csv").exit_code == 0
    day = "2026-05-14" if "2026" in started else str(datetime.now().date())
    rows = [(row["start"][:19], row["end"][11:19], row["in"]) for row in table("a.csv")]
    assert rows == [(f"{day}T08:59:58", "09:00:00", "0"), (f"{day}T09:00:00", "09:00:03", "1")]
    assert [row["start"][11:23] for row in table("v.csv")] == ["09:00:00.500"]


def test_started_must_be_a_time_and_is_not_for_live_sources(detect):
    for text in "noon", "25:00", "14/05/2026", "0830":
        assert_fails(detect("count", walks(along([9])), "--started", text), "such as", status=2)
    live = walks(along([9, 9]), clock=1.8e9)
    assert_fails(detect("count", live, "--started", "08:00"), "own clock", status=2)


def test_visits_say_who_where_when_which_way_and_how_long():
    through = along(range(100, 500, 10))
    leaves, stays = along(range(350, 550, 5)), along([*range(100, 250, 10), *[250] * 25])
    file = walks(through, leaves, stays, along([380] * 40))
    rows = detector.count(file, lines=DOOR, zones=SQUARE, visits="v.csv")
    visits = [tuple(row.values())[1:] for row in table("v.csv")]
    assert sorted(visits) == [
        ("1", "person", "door", "2.0", "2.0", "in", ""),
        ("1", "person", "till", "1.0", "3.1", "both", "2.1"),
        ("2", "person", "till", "0.0", "1.1", "out", "1.1"),
        ("3", "person", "till", "1.0", "3.9", "in", "2.9"),
        ("4", "person", "till", "0.0", "3.9", "none", "3.9"),
    ]
    assert totals(rows) == {"in": 3, "out": 2}


def test_visits_do_not_replace_a_table_of_counts(detect):
    detect("count", walks(along([9, 9])), "--csv", "a.csv")
    assert_fails(detect("count", "a.jsonl", "--visits", "a.csv"), "not a table of visits")
    assert_fails(detect("count", "a.jsonl", "--visits", "b", "--csv", "b"), "same place", status=2)


def test_a_line_may_be_for_one_source(detect):
    files = [walks(along(range(100, 500, 10)), name=name) for name in ("gate1", "gate10", "yard")]
    lines = "door=300,0,300,480@gate1", "door=300,480,300,0@2"
    detect("count", *files, *(f"--line={line}" for line in lines), "--csv", "a.csv")
    rows = [(row["source"], row["name"], row["in"], row["out"]) for row in table("a.csv")]
    assert rows == [
        ("gate1.mp4", "door", "1", "0"),
        ("gate10.mp4", "door", "0", "1"),
        ("yard.mp4", "picture", "0", "0"),
    ]
    assert_fails(detect("count", *files, "--line", "a=1,1,1,99@gat"), "not there", status=2)
    (row,) = detector.count(files[0], lines={"a@b": (300, 0, 300, 480, "@1")})
    assert (row["name"], row["in"]) == ("a@b", 1)


def test_the_mixed_records_of_several_cameras_are_counted_apart():
    parts = [walks(along(range(100, 500, step)), clock=1.8e9, name=f"c{step}") for step in (10, 8)]
    lines = [line for part in parts for line in Path(part).read_text().splitlines(keepends=True)]
    Path("both.jsonl").write_text("".join(sorted(lines, key=lambda x: json.loads(x)["clock"])))
    assert detector.count("both.jsonl", lines=DOOR) == detector.count(parts, lines=DOOR)


def test_label_keeps_one_class_of_records(caplog):
    file = walks(along(range(100, 500, 10)), label="car")
    assert totals(detector.count(file, lines=DOOR, label="car"))["in"] == 1 and not caplog.text
    assert totals(detector.count(file, lines=DOOR, label="cars"))["in"] == 0
    assert "Did you mean 'car'?" in caplog.text


class Numbered:
    """It finds as many of each class as a picture's red and green say."""

    labels, threshold = ("source", "=cat"), 0.5

    def detect(self, image):
        labels = np.repeat(self.labels, image[0, 0, :2])
        boxes = [[10 * n, 5, 10 * n + 8, 20] for n in range(len(labels))]
        return Detections(boxes, [0.9] * len(labels), labels)


def test_a_folder_of_photos_has_a_row_for_each_and_a_column_for_each_class(example):
    Path("photos").mkdir()
    for name, colour in ("a", (2, 1, 0)), ("b", (0, 0, 0)):
        Image.new("RGB", (60, 40), colour).save(f"photos/{name}.png")
    detector.count("photos", Numbered(), csv="a.csv", json="a.jsonl")
    wanted = ["source,source (class),'=cat", "photos/a.png,2,1", "photos/b.png,0,0"]
    assert Path("a.csv").read_text().splitlines() == wanted
    detector.count("a.jsonl", zones={"left": "0,0 9,0 9,40 0,40"}, lines=MIDDLE, csv="a.csv")
    assert Path("a.csv").read_text().splitlines()[1:] == [
        "photos/a.png,left,1,0",
        "photos/b.png,left,0,0",
    ]
    rows = detector.count(["a.jsonl", walks(along([9, 9]), name="b")], csv="a.csv")
    assert [row["peak"] for row in table("a.csv")][:2] == ["2", "1"] and rows[-1]["peak"] == 1


def test_eval_gives_the_error_in_each_photos_count(tmp_path, detect):
    Path("photos").mkdir()
    for name, red in ("a", 3), ("b", 0), ("c", 1):
        Image.new("RGB", (60, 40), (red, 0, 0)).save(f"photos/{name}.png")
    rows = [f"{name}.png,source,0,5,8,20\n" for name in "abc"]
    Path("photos/labels.csv").write_text("filename,class,xmin,ymin,xmax,ymax\n" + "".join(rows))
    count = detector.evaluate("photos", Numbered(), out="scored").metrics()["count"]
    assert count == pytest.approx(
        {"threshold": 0.5, "mean_absolute_error": 1, "mean_error": 1 / 3, "exact": 1 / 3}
    )
    assert Counter(row["error"] for row in table("scored/count_errors.csv")) == Counter(
        ["2", "-1", "0"]
    )


def test_a_count_of_0_in_a_changing_picture_says_what_to_try(example, astronaut, signs, detect):
    clip = example / "clip.mp4"
    assert "--min-size" in detect("count", clip, "-m", signs).stderr
    said = detect("count", clip, "-m", "face", "--line", "a=390,0,390,50").stderr
    assert "tracked 1 object, but none crossed" in said
    assert not detect("count", clip, "-m", "face").stderr
    write_clip("still.mp4", [astronaut[300:]] * 20)
    assert not detect("count", "still.mp4", "-m", "face").stderr


def test_the_advice_names_the_classes_that_label_left_out(example, caplog):
    class Phones:
        labels, threshold = ("car", "phone"), 0.5

        def detect(self, image):
            return Detections([[0, 0, 50, 50]], [0.9], ["phone"])

    detector.count(example / "clip.mp4", Phones(), label="car")
    assert "no car was found. The model saw 'phone'" in caplog.text
    with pytest.raises(DetectError, match="option of count"):
        detector.run(example / "clip.mp4", join=True)
