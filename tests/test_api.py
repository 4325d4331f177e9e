import doctest
import io
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import cv2
import numpy as np
import pytest
from PIL import Image

import detector
from detector.media.images import read_image
from tests.helpers import HEAD, assert_same, frames_of, records, sharpness


@pytest.mark.parametrize("options", [{}, {"track": True}, {"every": 3, "start": 0.5}], ids=str)
def test_run_gives_the_records_of_the_command_and_their_images(example, detect, options):
    clip, frames = example / "clip.mp4", frames_of(example / "clip.mp4")
    words = [f"--{k}" if v is True else f"--{k}={v}" for k, v in options.items()]
    printed = detect("run", clip, "-m", "face", "--json", "-", *words).stdout.splitlines()
    kept = []
    for record in detector.run(clip, "face", **options):
        assert np.array_equal(record.image, frames[record.frame][1])
        kept.append(record)
    assert [record.to_json() for record in kept] == printed
    for record in kept[3], kept[1], kept[-1]:
        assert np.array_equal(record.image, frames[record.frame][1])


def test_run_is_lazy_and_a_bad_file_raises_after_the_rest(example, tmp_path):
    (tmp_path / "a.jpg").write_text("no")
    shutil.copy(example / "photo.jpg", tmp_path / "b.jpg")
    models = ["person-hog", detector.load("face")]
    with closing(detector.run(tmp_path, models, json=tmp_path / "out" / "a.jsonl")) as scans:
        assert not (tmp_path / "out").exists()
        record = next(scans)
        assert record.image.flags.writeable
        assert np.array_equal(record.image, read_image(tmp_path / "b.jpg")) and record.frame is None
        assert [(record.labels[each.class_id], each.label) for each in record.found] == [
            ("face",) * 2
        ]
        with pytest.raises(detector.DetectError, match=r"a\.jpg is unreadable"):
            next(scans)
    assert len(records((tmp_path / "out" / "a.jsonl").read_text())) == 1


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: detector.run("a.mp4", trak=True), "Did you mean 'track'"),
        (lambda: detector.run("a.mp4", "persn"), "Did you mean 'person'"),
        (lambda: detector.run("a.mp4", every=0), "whole number"),
        (lambda: detector.run("a.mp4", start="1"), "seconds"),
        (lambda: detector.run(np.zeros((9, 9, 3))), "model.detect"),
        (lambda: detector.run([]), "no source"),
        (lambda: detector.count("a.mp4", lines=[0, 0, 9, 9]), "map names"),
        (lambda: detector.draw(np.zeros((9, 9)), [[0, 0, 9, 9]]), "takes Detections"),
        (lambda: detector.hide(np.zeros((9, 9)), [5, 5, 2, 2]), "x1, y1, x2, y2"),
        (lambda: detector.hide(np.zeros((9, 9)), HEAD, "mosiac"), "'mosaic'"),
        (lambda: detector.load().detect(b"no"), "not an image"),
        (lambda: detector.load().detect(io.StringIO("no")), "'rb'"),
        (lambda: detector.load().detect(None), "not NoneType"),
    ],
)
def test_bad_arguments_get_a_message(call, phrase):
    with pytest.raises(detector.DetectError, match=phrase):
        call()


def test_bytes_files_and_bgr_arrays_are_the_same_image(example):
    model, path = detector.load("face"), example / "photo.jpg"
    expected, used = model.detect(path), io.BytesIO(path.read_bytes())
    Image.open(used).load()
    with path.open("rb") as file:
        for image in path.read_bytes(), bytearray(path.read_bytes()), file, used:
            assert_same(model.detect(image), expected)
    assert_same(model.detect(read_image(path)[:, :, ::-1], bgr=True), expected)
    assert_same(model.detect(path, bgr=True), expected)


def test_draw_and_hide_make_the_commands_copies(portrait, tmp_path, detect):
    Image.fromarray(portrait).save(tmp_path / "a.png")
    detect("run", tmp_path / "a.png", "-m", "face", "--out", tmp_path / "out")
    found, bgr = detector.load("face").detect(portrait), cv2.imread(str(tmp_path / "a.png"))
    assert np.array_equal(detector.draw(portrait, found), read_image(tmp_path / "out" / "a.png"))
    for make in detector.draw, detector.hide:
        assert np.array_equal(make(bgr, found, bgr=True)[:, :, ::-1], make(portrait, found))
    assert sharpness(detector.hide(portrait, HEAD, "ellipse")) < 0.02 < sharpness(portrait)


def test_detections_iterate_and_give_columns():
    found = detector.Detections([[1, 2, 3, 4], [5, 6, 7, 8]], [0.9, 0.8], ["b", "a"], ids=[7, -1])
    found = found.numbered(["a", "b"])
    assert [(each.class_id, each.id) for each in found] == [(1, 7), (0, None)]
    assert [tuple(each) for each in found] == [([1, 2, 3, 4], 0.9, "b"), ([5, 6, 7, 8], 0.8, "a")]
    first = {name: column[0] for name, column in found.columns().items()}
    assert first == {
        "x1": 1,
        "y1": 2,
        "x2": 3,
        "y2": 4,
        "score": 0.9,
        "label": "b",
        "class_id": 1,
        "id": 7,
    }


def test_the_version_is_the_commands(detect):
    assert detect("--version").stdout.split()[-1] == detector.__version__


def test_the_summary_of_a_clip_is_no_head_count(example, detect):
    said = detect("run", example / "clip.mp4", "-m", "face", "--track").stdout
    assert "20 detections in 20 frames, 1 track; face: 1.0 a frame, at most 1 at once" in said


def test_leaving_a_run_early_and_exiting_keeps_what_there_is(example, tmp_path):
    program = (
        "import sys, detector\n"
        "scans = detector.run(sys.argv[1], 'face', out='out', export={'csv': 'a.csv'})\n"
        "for record in scans:\n"
        "    if record.frame == 5: break"
    )
    words = [sys.executable, "-c", program, example / "clip.mp4"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and not done.stderr
    assert len(frames_of(tmp_path / "out" / "clip.mp4")) == 6
    assert (tmp_path / "a.csv").read_text().count("\n") == 7


@pytest.mark.parametrize("name", ["clip.mp4", "test"])
def test_records_give_their_images_on_any_thread_and_when_pickled(example, name):
    expected = [record.image.copy() for record in detector.run(example / name, "face")]
    kept = list(detector.run(example / name, "face"))
    with ThreadPoolExecutor(4) as threads:
        images = list(threads.map(lambda record: record.image, kept * 3))
    assert all(map(np.array_equal, images, expected * 3))
    for record, image in zip(kept, expected, strict=True):
        copy = pickle.loads(pickled := pickle.dumps(record))
        assert len(pickled) < 5000 and copy.to_json() == record.to_json()
        assert np.array_equal(copy.image, image)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_records_give_their_images_after_a_fork(example):
    program = (
        "import os, sys, detector\n"
        "kept = list(detector.run(sys.argv[1], 'face-hog'))\n"
        "sums = [record.image.sum() for record in kept]\n"
        "kept[3].image\n"
        "child = os.fork()\n"
        "assert [record.image.sum() for record in kept[5:] + kept] == sums[5:] + sums\n"
        "sys.exit(child and os.waitpid(child, 0)[1] > 0)"
    )
    subprocess.run([sys.executable, "-c", program, example / "clip.mp4"], check=True, timeout=120)


@pytest.mark.parametrize("name", ["__doc__", *sorted({*detector.__all__} - {"DetectError"})])
def test_each_public_name_has_an_example_that_holds(name, example, signs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example, tmp_path / "example"))
    shutil.copyfile(signs, "signs.npz")
    names = {"detector": detector, "model": detector.load("face"), "frames": frames_of("clip.mp4")}
    subject, runner = (
        detector if name == "__doc__" else getattr(detector, name),
        doctest.DocTestRunner(),
    )
    for test in doctest.DocTestFinder(recurse=subject is not detector).find(
        subject, name, globs=names
    ):
        runner.run(test)
    assert runner.tries and not runner.failures
