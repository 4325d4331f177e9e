import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import detector
from detector.datasets.dataset import read_dataset
from detector.media.images import read_image
from detector.viz.draw import region
from tests.helpers import DETECT, assert_fails, records, wait_for_lines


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
    ("kind", "name"), [("yolo", ""), ("voc", ""), ("coco", "a.json"), ("csv", "a.csv")]
)
def test_exports_read_back_as_labels(example, signs, tmp_path, detect, kind, name):
    for photo in sorted((example / "test").glob("*.jpg"))[:3]:
        shutil.copy(photo, tmp_path)
    result = detect("run", tmp_path, "-m", signs, "--json", "-", "--export", kind, tmp_path / name)
    for record, sample in zip(
        records(result.stdout), read_dataset(tmp_path).require_sound().samples, strict=True
    ):
        np.testing.assert_allclose(
            sample.boxes, [each["box"] for each in record["detections"]], atol=0.51
        )
        assert sample.labels.tolist() == [each["label"] for each in record["detections"]]
    if not name:
        assert_fails(
            detect("run", tmp_path, "-m", signs, "--export", kind, tmp_path), "never overwritten"
        )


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
