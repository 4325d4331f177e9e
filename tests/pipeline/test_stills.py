import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms
from pycocotools.coco import COCO

import detector
from detector.core.files import write_whole
from detector.datasets.loading import read_dataset
from detector.media.images import read_image, write_image
from detector.viz.draw import region
from tests.helpers import (
    DETECT,
    assert_fails,
    has_head,
    records,
    run_faces,
    sharpness,
    wait_for_lines,
    write_video,
)


@pytest.fixture
def many(example, tmp_path):
    (folder := tmp_path / "many").mkdir()
    for number in range(300):
        shutil.copy(example / "test" / f"{number % 12:03d}.jpg", folder / f"{number}.jpg")
    return folder


def test_records_have_the_documented_shape(example, detect):
    result = detect(
        "run",
        example / "photo.jpg",
        example / "kinds/test/stop/000.jpg",
        "-m",
        "person",
        "-m",
        "face",
        "--json",
        "-",
    )
    photo, nothing = records(result.stdout)
    assert photo | {"detections": []} == {
        "source": str(example / "photo.jpg"),
        "frame": None,
        "time": None,
        "width": 512,
        "height": 512,
        "detections": [],
    }
    assert list(photo["detections"][0]) == ["box", "score", "label"]
    assert "face" in [each["label"] for each in photo["detections"]] and nothing["detections"] == []


def test_unreadable_files_are_named_and_the_batch_goes_on(example, tmp_path, detect):
    whole = (example / "photo.jpg").read_bytes()
    contents = {
        "half.jpg": whole[:9000],
        "empty.png": b"",
        "text.jpg": b"hello",
        "z é [1].JPG": whole,
        "._z.jpg": b"x",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    result = detect("run", tmp_path, tmp_path / "absent.jpg", "--json", "-")
    assert_fails(
        result, "half.jpg is unreadable", "empty.png", "text.jpg", "absent.jpg", "4 failed"
    )
    assert [record["source"] for record in records(result.stdout)] == [
        str(tmp_path / "z é [1].JPG")
    ]


def test_nothing_overwrites_an_input_or_another_result(example, tmp_path, detect):
    inputs = [tmp_path / name for name in ("a/1.jpg", "b/1.jpg", "a/1.png", "a/1.gif")]
    for path in inputs:
        path.parent.mkdir(exist_ok=True)
        Image.open(example / "photo.jpg").save(path)
    before = [path.read_bytes() for path in inputs]
    detect("run", *inputs, "--out", tmp_path / "out")
    assert len(list((tmp_path / "out").rglob("*.*"))) == 4
    detect("run", tmp_path / "a", "-m", "face", "--out", tmp_path / "a")
    assert len(list((tmp_path / "a").iterdir())) == 6
    assert_fails(detect("run", tmp_path / "b", "--json", inputs[1]), "would overwrite")
    assert [path.read_bytes() for path in inputs] == before


def test_a_closed_pipe_ends_quietly(many):
    with subprocess.Popen(
        [*DETECT, "run", many, "--threshold", "0"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


def test_a_full_disk_leaves_whole_lines(many, tmp_path):
    limited = ["bash", "-c", 'ulimit -f 2; exec "$@"', "-", *DETECT]
    subprocess.run([*DETECT, "run", many / "0.jpg"], check=True)  # so that the kernels are cached
    done = subprocess.run(
        [*limited, "run", many, "--json", tmp_path / "a.jsonl"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "Cannot write" in done.stderr and "Traceback" not in done.stderr
    assert len(records((tmp_path / "a.jsonl").read_text())) > 3


@pytest.mark.slow
def test_resuming_after_a_kill_gives_the_unbroken_records(many, signs, tmp_path, detect):
    words, path = ["run", many, "-m", signs, "--json"], tmp_path / "a.jsonl"
    with subprocess.Popen([*DETECT, *words, path], stdout=subprocess.DEVNULL) as process:
        wait_for_lines(path, 20, process)
        process.kill()
    path.write_bytes(path.read_bytes()[:-30])
    assert path.read_text().count("\n") < 299
    detect(*words, path, "--resume", "--export", "csv", tmp_path / "a.csv")
    assert path.read_text() == detect(*words, "-").stdout
    assert len(read_dataset(tmp_path / "a.csv").samples) == 300


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_local_output(
    many, example, signs, tmp_path, detect
):
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster:
        address, path = cluster.scheduler_address, tmp_path / "a.jsonl"
        words = [*DETECT, "run", many.name, "-m", signs, "--json", path, "--scheduler", address]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, cwd=tmp_path) as process:
            wait_for_lines(path, 40, process)
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert process.returncode == 0
        local = detect("run", many, "-m", signs, "--json", "-").stdout
        assert path.read_text() == local.replace(f"{tmp_path}/", "")
        config = {"C": 0.02, "rounds": 1, "negatives": 1000, "copies": 2}
        models = [
            detector.train(example, config=config, label="stop", scheduler=s)
            for s in (None, address)
        ]
        assert np.array_equal(*(model.templates[0].first.weights for model in models))
        assert (
            detector.evaluate(example, signs, scheduler=address).metrics()
            == detector.evaluate(example, signs).metrics()
        )


@pytest.mark.parametrize(
    ("kind", "name"),
    [("yolo", ""), ("voc", ""), ("labelme", ""), ("coco", "a.json"), ("csv", "a.csv")],
)
def test_exports_read_back_as_labels(example, signs, tmp_path, detect, kind, name):
    for photo in sorted((example / "test").glob("*.jpg"))[:3]:
        shutil.copy(photo, tmp_path)
    result = detect("run", tmp_path, "-m", signs, "--json", "-", "--export", kind, tmp_path / name)
    for record, sample in zip(
        records(result.stdout), read_dataset(tmp_path).require_valid().samples, strict=True
    ):
        np.testing.assert_allclose(
            sample.boxes, [each["box"] for each in record["detections"]], atol=0.51
        )
        assert sample.labels.tolist() == [each["label"] for each in record["detections"]]


@pytest.mark.parametrize("kind", ["yolo", "voc", "labelme"])
def test_a_draft_in_a_folder_of_its_own_reads_back_with_the_photos(
    example, signs, tmp_path, detect, kind
):
    for number, name in enumerate(("photos/a/1.jpg", "photos/b/1.jpg")):
        write_whole(tmp_path / name, (example / "test" / f"00{number}.jpg").read_bytes())
    result = detect(
        "run", tmp_path / "photos", "-m", signs, "--json", "-", "--export", kind, tmp_path / "draft"
    )
    samples = read_dataset([tmp_path / "draft", tmp_path / "photos"]).require_valid().samples
    for record, sample in zip(records(result.stdout), samples, strict=True):
        assert record["source"] == str(sample.path)
        np.testing.assert_allclose(
            sample.boxes, [d["box"] for d in record["detections"]], atol=0.51
        )
    alone = detect("check", tmp_path / "draft")
    assert (alone.exit_code == 0) if kind == "labelme" else "name their folder too" in alone.stderr


def test_coco_results_take_the_ids_of_a_set(example, signs, tmp_path, detect):
    photo = example / "test" / "000.jpg"
    names = [{"id": 5, "name": "yield"}, {"id": 9, "name": "stop"}]
    labels = {
        "info": {},
        "images": [{"id": 77, "file_name": str(photo)}],
        "annotations": [],
        "categories": names,
    }
    (tmp_path / "set.json").write_text(json.dumps(labels))
    detect(
        "run",
        photo,
        "-m",
        signs,
        "--export",
        "coco-results",
        tmp_path / "r.json",
        "--coco-ids",
        tmp_path / "set.json",
    )
    loaded = COCO(tmp_path / "set.json").loadRes(str(tmp_path / "r.json")).anns.values()
    assert {(a["image_id"], a["category_id"], a["label"]) for a in loaded} == {
        (77, 5, "yield"),
        (77, 9, "stop"),
    }


def test_proposals_are_scored_in_place_of_a_scan(example, tmp_path, detect):
    boxes = [{"box": box, "score": 1} for box in ([175, 60, 275, 180], [300, 300, 380, 400])]
    (tmp_path / "p.jsonl").write_text(
        json.dumps({"source": "elsewhere/photo.jpg", "detections": boxes})
    )
    words = ["-m", "face", "--proposals", tmp_path / "p.jsonl", "--json", "-"]
    (record,) = records(detect("run", example / "photo.jpg", *words).stdout)
    assert [each["box"] for each in record["detections"]] == [[175, 60, 275, 180]]
    assert_fails(detect("run", example / "test" / "000.jpg", *words), "matches any")


def test_blur_hides_the_face_and_leaves_no_metadata(astronaut, tmp_path, detect):
    exif = Image.Exif()
    exif[0x010E] = "secret place"
    Image.fromarray(astronaut).save(tmp_path / "a.jpg", exif=exif, comment="secret note")
    detect(
        "run",
        tmp_path / "a.jpg",
        "-m",
        "face",
        "--blur",
        "--out",
        tmp_path / "out",
        "--crops",
        tmp_path / "crops",
    )
    assert b"secret" not in (tmp_path / "out" / "a.jpg").read_bytes()
    face = region(read_image(tmp_path / "out" / "a.jpg"), np.array([175, 60, 275, 180]))
    # Unblurred, 16% of the steps are this large. The seam between two patches may be.
    assert (np.abs(np.diff(face.astype(int), axis=1)) > 15).mean() < 0.02
    assert len(read_image(tmp_path / "crops" / "face" / "a_1.jpg")) > 90


def test_every_file_in_a_folder_is_scanned_named_or_counted(portrait, tmp_path, detect):
    image = Image.fromarray(portrait)
    for name in ("a.jpg", "no suffix", "b.jpg.bak", ".hidden.jpg"):
        image.save(tmp_path / name, "JPEG")
    image.save(tmp_path / "raw.DNG", "TIFF")
    pillow_heif.from_pillow(image).save(tmp_path / "b.heic")
    Image.fromarray(portrait[:, :, 1].astype(np.float32)).save(tmp_path / "floats.tif")
    write_video(tmp_path / "c.h264", [portrait] * 3)
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe.jpg")
    for name in ("a.xml", "b.xml", "notes.txt"):
        (tmp_path / name).write_text("text")
    result, scanned = run_faces(detect, tmp_path)
    assert_fails(result, "raw.DNG is unreadable", "loop is unreadable", "pipe.jpg is", "3 failed")
    assert "3 files other than images and videos (2 .xml, 1 .txt)" in result.stderr
    assert "1 file with a hidden name" in result.stderr
    assert len(scanned) == 8 and all(map(has_head, scanned))
    assert [r["time"] for r in scanned if r["source"].endswith("h264")] == [0, 0.1, 0.2]


def test_a_video_is_read_whatever_its_suffix(portrait, tmp_path, detect):
    write_video(tmp_path / "a.mp4", [portrait] * 3).rename(tmp_path / "a.bin")
    (tmp_path / "notes.txt").write_text("text " * 999)
    result, scanned = run_faces(detect, tmp_path / "notes.txt", tmp_path / "a.bin")
    assert_fails(result, "notes.txt")
    assert len(scanned) == 3


def test_a_copy_that_cannot_be_written_does_not_end_the_batch(portrait, tmp_path, detect):
    for name in ("in/a/1.jpg", "in/b/1.jpg"):
        write_image(tmp_path / name, portrait)
    write_whole(tmp_path / "out" / "a", "in the way")
    assert_fails(detect("run", tmp_path / "in", "--out", tmp_path / "out"), "Cannot write", "1.jpg")
    assert (tmp_path / "out" / "b" / "1.jpg").exists()


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_every_frame_or_page_is_scanned_and_copied(portrait, tmp_path, detect, suffix):
    pages = np.full_like(portrait, 160), portrait, np.full_like(portrait, 250)
    first, *rest = map(Image.fromarray, pages)
    first.save(
        path := tmp_path / f"a.{suffix}", save_all=True, append_images=rest, duration=[50, 200, 80]
    )
    result, scanned = run_faces(detect, path, "--blur", "--out", tmp_path / "out")
    assert result.exit_code == 0 and [bool(r["detections"]) for r in scanned] == [
        False,
        True,
        False,
    ]
    times = [None] * 3 if suffix == "tif" else [0, 0.05, 0.25]
    assert [(r["frame"], r["time"]) for r in scanned] == list(enumerate(times))
    with Image.open(tmp_path / "out" / path.name) as copy:
        copy.seek(1)
        pixels = np.asarray(copy.convert("RGB"))
        assert copy.n_frames == 3 and (suffix == "tif" or copy.info["duration"] == 200)
    assert (
        sharpness(pixels) < 0.03
        and np.abs(pixels[:, 190:].astype(int) - portrait[:, 190:]).mean() < 9
    )


def test_erased_pixels_are_not_scanned_and_stay_erased(portrait, tmp_path, detect):
    rgba = np.dstack([np.hstack([portrait] * 2), np.tile(np.repeat([255, 0], 200), (160, 1))])
    write_image(tmp_path / "a.png", rgba.astype(np.uint8))
    _, (record,) = run_faces(detect, tmp_path / "a.png", "--out", tmp_path / "out")
    copy = np.asarray(Image.open(tmp_path / "out" / "a.png"))
    assert has_head(record) and (copy[:, 200:] == (255, 255, 255, 0)).all()
    assert np.array_equal(copy[150:, :200], rgba[150:, :200])


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_copies_and_crops_keep_the_colour_profile(portrait, tmp_path, detect, suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(portrait).save(path := tmp_path / f"a.{suffix}", icc_profile=profile)
    run_faces(detect, path, "--out", tmp_path / "out", "--crops", tmp_path / "out")
    written = list((tmp_path / "out").rglob("*.*"))
    assert [Image.open(each).info["icc_profile"] for each in written] == [profile] * 2


@pytest.mark.parametrize("inside", [".", "found"])
def test_a_run_does_not_scan_an_earlier_runs_pictures(portrait, tmp_path, detect, inside):
    write_image(tmp_path / "sub" / "a.jpg", portrait)
    write_image(tmp_path / "b.png", portrait)
    write_video(tmp_path / "c.mp4", [portrait])
    words = ["--out", tmp_path / inside, "--crops", tmp_path / inside]
    _, first = run_faces(detect, tmp_path, *words)
    for again in ([], words, ["--out", tmp_path / "other"]):
        result, second = run_faces(detect, tmp_path, *again)
        assert second == first and "that detect wrote" in result.stderr
    assert len(run_faces(detect, tmp_path / "other")[1]) == 3
