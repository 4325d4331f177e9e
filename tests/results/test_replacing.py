"""We replace only what we wrote, and only with a finished result."""

import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pillow_heif
import portalocker
import pytest
from PIL import Image

import detector
from detector import DetectError
from detector.core.files import write_whole
from detector.datasets.loading import read_dataset
from detector.media.images import write_image
from detector.pipeline.frames import Summary
from detector.pipeline.options import RunOptions
from detector.pipeline.run import run
from tests.helpers import DETECT, assert_fails, records, write_video

NAMED = [("--json",), *(("--export", kind) for kind in ("csv", "coco", "coco-results"))]
outputs = pytest.mark.parametrize("option", NAMED, ids=" ".join)


@pytest.fixture(autouse=True)
def photos(portrait, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        write_image(tmp_path / "photos" / f"{name}.jpg", portrait)


@outputs
def test_only_a_finished_run_replaces_our_result(tmp_path, detect, option):
    path, words = tmp_path / "old", ["-m", "face", *option, "old"]
    detect("run", "photos", *words)
    path.chmod(0o600)
    whole = path.read_bytes()
    assert_fails(detect("run", "typo.jpg", *words), "typo.jpg")
    assert sorted(os.listdir()) == [".detect-receipts", "old", "photos"]
    assert_fails(
        detect("run", "photos/a.jpg", "typo", *words), "earlier old is kept", "old.partial"
    )
    assert path.read_bytes() == whole
    assert detect("run", "photos/a.jpg", *words).exit_code == 0
    assert 0 < len(path.read_bytes()) < len(whole) and path.stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir()) == [".detect-receipts", "old", "photos"]


@outputs
@pytest.mark.parametrize(
    "content",
    [
        "image,x1,y1,x2,y2,label\na.jpg,1,2,3,4,cat\n",
        "image,x1,y1,x2,y2,label,score,frame,time,id\r\na.jpg,1,2,3,4,cat,,,,\r\n",
        "<annotation></annotation>",
        '{"images": [], "annotations": []}',
        '{"source": "a.jpg", "detections": []}\n',
    ],
    ids=lambda content: content[:30],
)
def test_a_users_file_is_never_replaced(tmp_path, detect, option, content):
    (tmp_path / "theirs").write_bytes(content.encode())
    assert_fails(detect("run", "photos", *option, "theirs"), "theirs exists and is not")
    assert (tmp_path / "theirs").read_bytes() == content.encode()


@pytest.mark.parametrize("option", [*NAMED, ("--csv",)], ids=" ".join)
def test_what_is_replaced_depends_only_on_the_users_folder(tmp_path, detect, option):
    def into(path):
        command = "count" if option == ("--csv",) else "run"
        return detect(command, "photos", "-m", "face", *option, path)

    into("first/draft")
    shutil.copytree("first", "copied"), shutil.move("first", "renamed")
    assert into("copied/draft").exit_code == into("renamed/draft").exit_code == 0
    edited = (tmp_path / "renamed/draft").read_bytes().replace(b"face", b"Anna")
    (tmp_path / "renamed/draft").write_bytes(edited)
    shutil.move("renamed", "again")
    assert_fails(into("again/draft"), "has been edited")
    if option != ("--json",):
        assert_fails(into(shutil.copy("again/draft", "alone")), "left as it is")
    (tmp_path / "copied/draft").chmod(0o444)
    assert_fails(into("copied/draft"), "read-only")
    assert (tmp_path / "again/draft").read_bytes() == edited


@pytest.mark.parametrize("words", [("run", "--json"), ("count", "--csv")], ids=" ".join)
def test_a_clip_that_is_cut_off_leaves_whole_results(portrait, tmp_path, detect, rng, words):
    frames = [portrait ^ rng.integers(0, 16, portrait.shape, np.uint8) for _ in range(40)]
    content = write_video(tmp_path / "a.mkv", frames, "mjpeg", pix_fmt="yuvj420p").read_bytes()
    words = words[0], "a.mkv", "-m", "face", words[1], "result"
    detect(*words)
    whole = (tmp_path / "result").read_bytes()
    (tmp_path / "a.mkv").write_bytes(content[: len(content) // 2])
    assert_fails(detect(*words), "cut off", "result.partial")
    assert (tmp_path / "result").read_bytes() == whole


@pytest.mark.parametrize(("kind", "suffix"), [("labelme", "json"), ("voc", "xml"), ("yolo", "txt")])
def test_our_own_drafts_are_replaced_and_edited_ones_are_kept(
    tmp_path, detect, caplog, kind, suffix
):
    words = "run", "moved", "-m", "face", "--export", kind, "moved"
    detect("run", "photos", "-m", "face", "--threshold", 1, "--export", kind, "photos")
    shutil.move("photos", "moved")
    ours, edited = (tmp_path / "moved" / f"{name}.{suffix}" for name in "ab")
    empty = ours.read_bytes()
    edited.write_bytes(correction := edited.read_bytes() + b"\n")
    with closing(detector.run("moved", "face", export={kind: "moved"})) as scans:
        assert next(scans) and "Keeping 1 label file" in caplog.text
    assert detect(*words).exit_code == 0
    assert ours.read_bytes() != empty and edited.read_bytes() == correction


def test_a_draft_never_replaces_that_of_another_image(portrait, tmp_path, detect):
    write_image(tmp_path / "photos" / "a.png", portrait)
    assert_fails(detect("run", "photos", "--export", "labelme", "photos"), "is another image's")
    assert '"a.jpg"' in (tmp_path / "photos" / "a.json").read_text()


def test_drafts_of_photos_that_labelme_cannot_open_are_named(portrait, tmp_path, detect):
    image, exif = Image.fromarray(portrait), Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(image).save("photos/phone.heic")
    image.save("photos/turned.avif", exif=exif), image.save("photos/plain.avif")
    said = detect("run", "photos", "--export", "labelme", "photos").stderr
    named = said.partition("labelme cannot open")[2]
    assert "phone.heic" in named and "turned.avif" in named and "plain.avif" not in named


def test_the_records_themselves_are_not_locked_while_they_are_written(tmp_path):
    with closing(run(["photos"], RunOptions(json="a.jsonl"))) as events:
        next(events)
        with (tmp_path / "a.jsonl").open("rb") as file:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
            assert len(records(file.read())) == 1
    assert sorted(os.listdir()) == [".detect-receipts", "a.jsonl", "photos"]


def test_a_classifiers_report_and_a_detectors_never_replace_each_other(example, signs, detect):
    classifier = Path(__file__).parents[1] / "released" / "format-1" / "classifier.npz"
    commands = (
        ["eval", example, "-m", signs],
        ["classify", "eval", example / "kinds", "-m", classifier],
    )
    for name, (first, second) in ("a", commands), ("b", commands[::-1]):
        assert (
            detect(*first, "--out", name).exit_code == detect(*first, "--out", name).exit_code == 0
        )
        assert_fails(detect(*second, "--out", name), "metrics.json exists and is not")


def test_a_full_disk_leaves_whole_rows_in_a_live_table(tmp_path):
    program = (
        "from detector.counting.table import *\n"
        "table = Table('a.csv', may_be_live=True)\n"
        "while True: table.add([dict.fromkeys(COLUMNS, 1234567)], live=True)"
    )
    limited = ["bash", "-c", 'ulimit -f 1; exec "$@"', "-", sys.executable, "-B", "-c", program]
    assert "Cannot write a.csv" in subprocess.run(limited, capture_output=True, text=True).stderr
    _, *rows, rest = (tmp_path / "a.csv").read_bytes().split(b"\r\n")
    assert len(rows) > 5 and len(set(rows)) == 1 and not rest


def test_an_interrupted_second_run_keeps_the_first_and_resumes(tmp_path, detect):
    detect("run", "photos", "--json", "a.jsonl")
    first = (tmp_path / "a.jsonl").read_text()
    with closing(run(["photos"], RunOptions(("face",), json="a.jsonl"))) as outcomes:
        next(outcomes)
    assert (tmp_path / "a.jsonl").read_text() == first
    assert (
        "after 1 records"
        in detect("run", "photos", "-m", "face", "--json", "a.jsonl", "--resume").stderr
    )
    assert (tmp_path / "a.jsonl").read_text() == detect(
        "run", "photos", "-m", "face", "--json", "-"
    ).stdout
    assert not (tmp_path / "a.jsonl.partial").exists()


def test_a_second_run_on_one_json_file_is_refused(tmp_path, detect):
    outcomes = run(["photos"], RunOptions(json="a.jsonl"))
    next(outcomes)
    for extra in ([], ["--resume"]):
        assert_fails(detect("run", "photos", "--json", "a.jsonl", *extra), "Another run")
    assert (
        sum(isinstance(each, Summary) for each in outcomes) == 3
        and len(records((tmp_path / "a.jsonl").read_text())) == 3
    )


@pytest.mark.parametrize("moved", [False, True], ids=["here", "from another machine"])
@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["-m", "face-hog"], "--model"),
        (["-m", "person"], "--model"),
        (["-m", "face", "--threshold", "1"], "--threshold"),
        (["-m", "face", "--min-size", "70"], "--min-size"),
    ],
)
def test_resuming_with_other_settings_is_refused(tmp_path, detect, words, named, moved):
    detect("run", "photos/a.jpg", "-m", "face", "--json", name := "a.jsonl")
    before = (tmp_path / name).read_text()
    name = shutil.move(name, "b.jsonl") if moved else name
    assert_fails(
        detect("run", "photos", *words, "--json", name, "--resume"), "other settings", named
    )
    assert (tmp_path / name).read_text() == before
    assert (
        detect("run", "photos", "-m", "face", "--threads", 1, "--json", name, "--resume").exit_code
        == 0
    )


def test_a_model_replaces_only_a_model(tmp_path, example, detect):
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.write("photos/a.jpg")
    np.savez("arrays.npz", settings=np.arange(3))
    write_whole(tmp_path / "m.npz.checkpoint", "notes")
    assert_fails(detect("train", example, "-o", "m.npz"), "is not a checkpoint")
    detect("convert", "person-opencv", "hog.yml")
    for name in ("photos.zip", "arrays.npz", "hog.yml"):
        before = (tmp_path / name).read_bytes()
        assert_fails(detect("train", example, "-o", name), "is not a model")
        assert_fails(detect("classify", "train", example / "kinds", "-o", name), "is not a model")
        with pytest.raises(DetectError, match="is not a model"):
            detector.load("face").save(name)
        if name != "hog.yml":
            assert_fails(detect("convert", "hog.yml", name), "is not a model")
        assert (tmp_path / name).read_bytes() == before
    for _ in range(2):
        assert detect("convert", "hog.yml", "ours").exit_code == 0


def test_a_report_replaces_the_whole_of_an_earlier_one_and_nothing_else(
    tmp_path, example, signs, detect
):
    words = "eval", example, "-m", signs, "--out"
    detect(*words, "scored")
    write_whole(tmp_path / "scored" / "notes.txt", "mine")
    assert (tmp_path / "scored" / "confusion.csv").exists()
    assert detect(*words, "scored", "--label", "stop").exit_code == 0
    kept = ["metrics.json", "miss_rate.png", "notes.txt", "pr.csv", "pr.png", "report.html"]
    assert sorted(os.listdir("scored")) == ["count_errors.csv", *kept]
    for name in ("metrics.json", "report.html", "confusion.csv", "pr.png"):
        write_whole(tmp_path / f"with {name}" / name, "mine")
        assert_fails(detect(*words, f"with {name}"), f"{name} exists")


def test_a_contact_sheet_replaces_only_a_contact_sheet(tmp_path, example, detect):
    for _ in range(2):
        detect("check", example / "test", "--out", "checked")
    assert os.listdir("checked") == ["contact_sheet.jpg"]
    shutil.copy("photos/a.jpg", "checked/contact_sheet.jpg")
    assert "contact_sheet-2.jpg" in detect("check", example / "test", "--out", "checked").stdout


def test_a_yolo_export_takes_the_numbers_of_the_set_that_it_joins(tmp_path, detect):
    shutil.copytree("photos", "set/images/train")
    write_whole(tmp_path / "set/data.yaml", "train: images/train\nnames: [cat, face]\n")
    write_whole(tmp_path / "set/labels/train/a.txt", "0 .5 .5 .2 .2\n")
    words = "run", "set/images/train/b.jpg", "--export", "yolo", "set/labels/train"
    assert_fails(detect(*words), "data.yaml has no class 'person'")
    assert detect(*words, "-m", "face").exit_code == 0
    assert [s.labels.tolist() for s in read_dataset("set").samples] == [["cat"], ["face"]]
    (tmp_path / "set/data.yaml").unlink()
    assert_fails(detect(*words), "numbers are unknown")
    assert sorted(os.listdir("set/labels/train")) == [".detect-receipts", "a.txt", "b.txt"]


@pytest.mark.parametrize(
    "words",
    [["photos", "--out", "full"], ["a.mp4", "--out", "full"], ["a.mp4", "--export", "csv", "full"]],
    ids=" ".join,
)
@pytest.mark.slow
def test_a_full_disk_names_the_file_and_leaves_no_part_of_it(tmp_path, portrait, words):
    write_video(tmp_path / "a.mp4", [portrait] * 200)
    command = [*DETECT, "run", "-m", "face"]
    subprocess.run([*command, "photos"], check=True)  # so that the kernels are cached
    limited = ["bash", "-c", 'ulimit -f 2; exec "$@"', "-", *command]
    done = subprocess.run([*limited, *words], capture_output=True, text=True)
    assert done.returncode == 1 and "Cannot write full" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 4


def test_an_export_on_another_drive_has_absolute_paths(tmp_path, detect, monkeypatch):
    def relpath(path, start=None):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", relpath)
        detect("run", "photos", "--export", "csv", "a.csv", "--export", "coco", "a.json")
    for name in ("a.csv", "a.json"):
        assert str(tmp_path / "photos" / "a.jpg") in (tmp_path / name).read_text()
