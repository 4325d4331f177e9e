import json
import shutil
import time
import tracemalloc
from datetime import datetime
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import detector
from detector.core.errors import DetectError
from detector.media.images import read_image
from tests.counting.walks import DOOR, SQUARE, along, table, walks
from tests.helpers import assert_fails, frames_of, seeds, write_video


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("xs", "expected"),
    [
        (range(100, 500, 10), (1, 0)),
        (range(500, 100, -10), (0, 1)),
        ([100, 600], (1, 0)),
        ([200, 300, 400], (1, 0)),
        ([200, *[290, 312] * 20, 400], (1, 0)),
        ([200, *[290, 312] * 20, 200], (0, 0)),
        ([290, 312] * 20, (0, 0)),
        ([200, 400, 200, 400], (2, 1)),
        ([290, 310, 400], (1, 0)),
    ],
    ids=str,
)
def test_a_crossing_counts_once_it_is_clear(xs, expected):
    (row,) = detector.count(walks(along(xs)), lines=DOOR)
    assert (row["in"], row["out"], row["average"], row["stay"]) == (*expected, None, None)


def test_a_line_is_a_segment_and_an_object_is_at_its_feet():
    people = [along(range(100, 500, 10), y) for y in (190, 210, 290, 310)]
    round_and_back = [(200, 250), (200, 400), (400, 400), (400, 250), (200, 250)]
    (row,) = detector.count(walks(*people, round_and_back), lines={"a": "300,200,300,300"})
    assert (row["in"], row["out"]) == (2, 1)


def test_the_pictures_edge_loses_nobody():
    leaving = [(100, y) for y in range(400, 481, 10)]
    cut_off = along(range(100, 500, 10), 480)
    lines = {"low": (0, 470, 200, 470), "tall": (300, 0, 300, 479)}
    rows = detector.count(walks(leaving, cut_off), lines=lines)
    assert [(row["in"], row["out"]) for row in rows] == [(0, 1), (1, 0)]


def test_a_zone_has_visits_an_average_a_peak_and_stays():
    through, waits = along(range(5, 605, 10)), [None] * 20 + along([300] * 40)
    lingers = along([150, *[195, 205] * 20, 150], 250)
    (row,) = detector.count(walks(through, waits), zones=SQUARE)
    assert (row["start"], row["end"], row["in"], row["out"], row["peak"]) == (0, 6, 2, 1, 2)
    assert row["average"] == 1 and row["stay"] == pytest.approx(3, abs=0.1)
    assert detector.count(walks(lingers), zones=SQUARE)[0]["in"] == 0


def test_a_narrow_zone_and_one_just_entered_count():
    strip = {"mat": "290,0 310,0 310,480 290,480"}
    assert detector.count(walks(along(range(100, 500, 4))), zones=strip)[0]["in"] == 1
    assert detector.count(walks(along([150] + [205] * 20)), zones=SQUARE)[0]["in"] == 1


@pytest.mark.parametrize("step", [3, 11, 37, 150])
@pytest.mark.parametrize(
    "zone",
    ["310,0 330,0 330,480 310,480", "330,0 310,0 310,480 330,480", "320,290 400,480 240,480"],
    ids=["strip", "the other way round", "tip of a triangle"],
)
def test_whoever_passes_through_a_zone_came_in_and_went_out(zone, step):
    there, back = along(range(100, 620, step)), along(range(600, 80, -step), 305)
    (row,) = detector.count(walks(there, back), zones={"z": zone})
    assert (row["in"], row["out"]) == (2, 2) and row["peak"] >= 1


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(seeds)
def test_a_recording_played_backwards_swaps_in_and_out(seed):
    """So appearing and vanishing are treated alike."""
    rng, paths = np.random.default_rng(seed), []
    for length in rng.integers(2, 40, 4):
        path = (300 + rng.normal(0, 12, (length, 2)).cumsum(axis=0)).tolist()
        paths.append(([None] * rng.integers(20) + path + [None] * 50)[:50])
    (forwards,), (backwards,) = (
        detector.count(walks(*(path[::way] for path in paths)), lines=DOOR) for way in (1, -1)
    )
    assert (forwards["in"], forwards["out"]) == (backwards["out"], backwards["in"])


def test_someone_who_vanishes_just_past_a_line_and_comes_back_went_in_and_out():
    there = along(range(100, 315, 10))
    (row,) = detector.count(walks(there, [None] * 99 + there[::-1] + [None] * 20), lines=DOOR)
    assert (row["in"], row["out"]) == (1, 1)


def test_people_who_are_in_a_zone_at_the_start_did_not_come_in():
    stays, missed_at_first = along([300] * 50), [None] * 2 + along([250] * 46)
    (row,) = detector.count(walks(stays, missed_at_first, along(range(350, 600, 5))), zones=SQUARE)
    assert (row["in"], row["out"], row["peak"]) == (0, 1, 3)


def test_whoever_is_there_when_a_camera_starts_slowly_did_not_come_in(tmp_path):
    path = tmp_path / walks([None] * 43 + along([300] * 30), clock=2e9)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:1] + lines[40:]))
    assert {(row["in"], row["out"]) for row in detector.count(path)} == {(0, 0)}


@pytest.mark.parametrize("ids", [False, True])
def test_an_object_counts_once_under_the_class_that_it_mostly_has(tmp_path, ids):
    """It is a truck for longer than the tracker looks ahead, and as it crosses."""
    path = tmp_path / walks(along(np.linspace(150, 600, 300)), ids=ids, label="car")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:130]).replace("car", "truck") + "".join(lines[130:]))
    rows = detector.count(path, lines=DOOR, zones=SQUARE, interval=5)
    cars = [row for row in rows if row["label"] == "car"]
    assert [sum(row[way] for row in cars) for way in ("in", "out")] == [2, 1]
    assert not any(row["in"] or row["out"] or row["peak"] for row in rows if row not in cars)


@pytest.mark.parametrize(
    ("place", "advice"),
    [
        ("--line=a=0,10,640,10", "too near the top edge"),
        ("--zone=a=0,0,640,0,640,40,0,40", "too near the top edge"),
        ("--line=a=300,0,300,200", "Draw it on the ground"),
        ("--line=a=0,200,640,200", None),
    ],
)
def test_a_place_that_feet_do_not_reach_is_named(detect, place, advice):
    walks([(100, y) for y in range(100, 250, 10)] + along(range(100, 500, 10), 250))
    said = detect("count", "a.jsonl", place).stderr
    assert advice in said if advice else not said


def test_two_models_of_one_class_count_as_one_does(example):
    line = {"a": "210,0,210,100%"}
    (row,) = detector.count(example / "clip.mp4", ["face", "face-hog"], lines=line)
    assert (row["in"], row["out"]) == (0, 1)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs time.tzset")
@pytest.mark.parametrize("day", [(2026, 10, 24), (2027, 3, 27)])
@pytest.mark.parametrize("hours", [1, 6, 24])
def test_intervals_keep_to_the_local_clock_when_it_changes(monkeypatch, day, hours):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        walks(along([300] * 400), rate=1 / 600, clock=datetime(*day).timestamp())
        rows = detector.count("a.jsonl", interval=3600 * hours)
    time.tzset()
    starts = [datetime.fromisoformat(row["start"]) for row in rows]
    assert all(start.hour % hours == start.minute == 0 for start in starts)
    assert len(rows) == len(set(starts)) == pytest.approx(400 / (6 * hours), abs=1)


@pytest.mark.parametrize("recounted", [False, True])
def test_a_clip_that_is_too_small_for_a_line_is_named_and_the_batch_goes_on(
    example, portrait, tmp_path, detect, recounted
):
    (tmp_path / "clips").mkdir()
    write_video(tmp_path / "clips" / "a.mp4", [portrait] * 3)
    shutil.copy(example / "clip.mp4", "clips/b.mp4")
    detect("run", "clips", "-m", "face", "--track", "--json", "a.jsonl")
    source = ["a.jsonl"] if recounted else ["clips", "-m", "face"]
    result = detect("count", *source, "--line", "a=205,0,205,320", "--csv", "a.csv")
    assert_fails(result, "a.mp4: The line 'a' lies outside the picture, which is 200x160")
    assert [(row["source"][-5:], row["out"]) for row in table("a.csv")] == [("b.mp4", "1")]


def test_rows_are_written_as_they_are_made(detect):
    def peak(seconds):
        walks(along([9, 9]), rate=2 / seconds)
        tracemalloc.start()
        detect("count", "a.jsonl", "--interval", 1, "--csv", "a.csv")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(table("a.csv")) == seconds
        return most

    peak(2)  # imports
    assert peak(20_000) < 1.5 * peak(4000)


def test_a_crossing_is_in_the_interval_in_which_it_happened():
    rows = detector.count(walks(along(range(208, 400, 5))), lines=DOOR, interval=1)
    assert [(r["start"], r["end"], r["in"]) for r in rows] == [
        (0, 1, 0),
        (1, 2, 1),
        (2, 3, 0),
        (3, 3.9, 0),
    ]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(seeds)
def test_intervals_add_up_and_a_reversed_line_swaps_in_and_out(seed):
    rng = np.random.default_rng(seed)
    paths = [(300 + rng.normal(0, 25, (n, 2)).cumsum(axis=0)).tolist() for n in (30, 60, 90)]
    places = {"lines": DOOR | {"back": (300, 480, 300, 0)}, "zones": SQUARE}
    door, back, till = whole = detector.count(walks(*paths), **places)
    assert (door["in"], door["out"]) == (back["out"], back["in"])
    parts = detector.count("a.jsonl", interval=rng.uniform(0.1, 4), **places)
    for k, row in enumerate(whole):
        assert all(sum(part[key] for part in parts[k::3]) == row[key] for key in ("in", "out"))
    seconds = sum(part["average"] * (part["end"] - part["start"]) for part in parts[2::3])
    assert seconds == pytest.approx(9 * till["average"], abs=0.1)
    assert max(part["peak"] for part in parts[2::3]) == till["peak"]


def test_records_without_ids_are_tracked_and_the_whole_picture_is_the_default(detect):
    walks([None] * 9 + along(range(100, 500, 10)), along([600] * 99, 450), ids=False)
    assert (
        "picture (person): 1 in, 1 out; 1.4 there on average, 2 at most"
        in detect("count", "a.jsonl").stdout
    )


def test_a_live_sources_records_have_clock_times():
    noon = datetime(2030, 5, 6, 12).timestamp()
    rows = detector.count(walks(along([300] * 100), rate=1, clock=noon - 30))
    assert [row["end"][11:19] for row in rows] == ["12:00:00", "12:01:00", "12:01:10"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_records_as_windows_saves_them_count_the_same(tmp_path, encoding):
    expected = detector.count(walks(along(range(100, 500, 10))), lines=DOOR)
    text = (tmp_path / "a.jsonl").read_text().replace("\n", "\r\n\r\n")
    (tmp_path / "b.txt").write_bytes(text.encode(encoding))
    assert detector.count("b.txt", lines=DOOR) == expected


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda text: text[:-30], "line 40: not JSON"),
        (lambda text: text + text, "line 41: its time is not after"),
        (lambda text: text.replace('"width": 640, ', ""), '"width"'),
        (lambda _: "", "holds no records"),
        (lambda _: json.dumps([{"bbox": [1, 2, 3, 4]}]), '"source" is missing'),
    ],
)
def test_bad_records_are_named(tmp_path, detect, change, phrase):
    path = tmp_path / walks(along(range(100, 500, 10)))
    path.write_text(change(path.read_text()))
    assert_fails(detect("count", path), phrase)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("--line a=700,0,700,480", "outside the picture, which is 640x480"),
        ("--line a=0,100%,100%,100%", "on its very edge"),
        ("--line a=0.5,0,0.5,1", "as in 50%"),
        ("--line a=1,2,3", "needs X1,Y1,X2,Y2"),
        ("--line a=1,2,3,nan", "'nan' where a number"),
        ("--zone a=0,0,9,9", "three points"),
        ("--zone a=0,0,9,9,18,18", "no area"),
        ("--zone a=0,0,99,0,0,99,99,99", "crosses itself"),
        ("--zone a=700,0,800,0,800,99", "outside the picture"),
        ("--line a=9,0,9,99 --zone a=0,0,99,0,0,99", "Two lines or zones"),
        ("--interval 0", "at least 0.1"),
    ],
)
def test_wrong_usage_is_named_and_writes_nothing(tmp_path, detect, words, phrase):
    result = detect("count", walks(along([9, 9])), *words.split(), "--csv", "a.csv", "--out", "out")
    assert_fails(result, phrase, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


def test_names_stay_text_and_shares_are_of_the_picture(tmp_path, detect):
    walks(along(range(100, 500, 10)), label="@$x_$")
    lines = "--line", "=1+1=50%,0,50 %,100%", "--line", "Tür, $^$=(320, 0), (320, 480)"
    assert detect("count", "a.jsonl", *lines, "--csv", "a.csv", "--out", ".").exit_code == 0
    assert [list(row.values()) for row in table("a.csv")] == [
        ["gone.mp4", "0.0", "4.0", name, "'@$x_$", "1", "0", "", "", ""]
        for name in ("'=1+1", "Tür, $^$")
    ]
    assert read_image(tmp_path / "a-grid.jpg").shape == (480, 640, 3)


def test_only_our_own_unedited_table_is_replaced_and_only_by_a_whole_one(tmp_path, detect):
    words = "count", walks(along(range(100, 500, 10))), "--csv"
    assert_fails(detect(*words, "a.jsonl"), "not a table of counts")
    assert (
        detect(*words, "a.csv").exit_code == detect(*words, "a.csv", "--interval", 1).exit_code == 0
    )
    assert_fails(detect(*words, "a.csv", "absent.mp4"), "a.csv.partial")
    assert len(table("a.csv")) == 4
    (tmp_path / "a.csv").write_bytes((tmp_path / "a.csv").read_bytes() + b"my note")
    assert_fails(detect(*words, "a.csv"), "has been edited")


@pytest.mark.slow
def test_a_video_and_its_records_give_the_same_table_and_pictures(example, tmp_path, detect):
    line = "--line", "a=50%,0,50%,100%", "--zone", "b=0,0,100%,0,100%,100%", "--interval", 1
    scan = example / "clip.mp4", "-m", "face", "--json", "a.jsonl"
    for name, source in ("one", scan), ("two", ["a.jsonl"]):
        result = detect("count", *source, *line, "--csv", f"{name}.csv", "--out", name)
        assert result.exit_code == 0, result.output
        names = {path.name for path in (tmp_path / name).iterdir()}
        assert names == {"clip.mp4", "clip-grid.jpg", "clip-map.jpg", "clip-counts.png"}
    assert table("one.csv") == table("two.csv") and len(table("one.csv")) == 4
    one, two = (
        np.array([p for _, p in frames_of(f"{name}/clip.mp4")], int) for name in ("one", "two")
    )
    assert len(one) == 20 and np.abs(one - two).mean() < 1
    assert np.abs(one[9, -40, one.shape[2] // 2] - (255, 190, 0)).max() < 60


def test_a_photo_has_only_the_number_in_each_zone(example, tmp_path):
    halves = {"top": "0,0,100%,0,100%,60%,0,60%", "bottom": "0,60%,100%,60%,100%,100%,0,100%"}
    rows = detector.count(example / "photo.jpg", "face", zones=halves, out="out")
    assert [(row["start"], row["in"], row["peak"]) for row in rows] == [
        (None, None, 1),
        (None, None, 0),
    ]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"photo.jpg", "photo-grid.jpg"}


def test_too_many_intervals_are_refused_before_any_row(portrait, tmp_path):
    rows = []
    with pytest.raises(DetectError, match="Choose longer"):
        detector.count(walks(along([9, 9]), rate=1 / 600_000), interval=1, on_row=rows.append)
    write_video(tmp_path / "long.mkv", [portrait] * 600, rate=Fraction(1, 200), options={"bf": "0"})
    with pytest.raises(DetectError, match="Choose longer"):
        detector.count("long.mkv", interval=0.1, json="b.jsonl", on_row=rows.append)
    assert not rows and not (tmp_path / "b.jsonl").exists()


def test_live_rows_after_a_long_table_are_not_replaced(tmp_path, detect):
    header = b"source,start,end,name,label,in,out,average,peak,stay\r\n"
    live = b"s,2020-01-01T00:00:00+00:00,2020-01-01T00:01:00+00:00,a,face,1,0,,,\r\n"
    content = header + b"a.mp4,0.0,1.0,a,face,0,0,,,\r\n" * 5000 + live
    (tmp_path / "a.csv").write_bytes(content)
    assert_fails(detect("count", walks(along([9, 9])), "--csv", "a.csv"), "counts of a live source")
    assert (tmp_path / "a.csv").read_bytes() == content
