"""Outside YOLO files."""

import pickle

import numpy as np
import onnx
import pytest
from hypothesis import given
from PIL import Image

import detector
from detector import DetectError
from detector.core.boxes import iou
from detector.media.images import read_image
from detector.models.onnx.detector import Input, letterboxed
from scripts.example_data import voc, write_clip
from tests.helpers import assert_fails, assert_same, records, seeds
from tests.models.tiny_yolos import LAYOUTS, NAMES, constant_graph, tiny_yolo

RED, GREEN = [64, 128, 128, 192], [320, 0, 384, 64]


def picture(*squares, size=(512, 256)):
    pixels = np.full((*size[::-1], 3), 90, np.uint8)
    for (x1, y1, x2, y2), colour in zip(squares or (RED, GREEN), np.eye(3) * 255, strict=False):
        pixels[y1:y2, x1:x2] = colour
    return pixels


@pytest.fixture
def yolo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(picture()).save("a.png")
    return tiny_yolo(tmp_path / "tiny.onnx", metadata=NAMES)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "kind",
    [{}, {"half": True}, {"shape": ["n", 3, "h", "w"]}, {"shape": (2, 3, 192, 256)}],
    ids=["float32", "float16", "free size", "batch"],
)
@pytest.mark.parametrize("named", [True, False])
def test_each_layout_gives_the_boxes_in_the_pictures_pixels(tmp_path, layout, kind, named):
    metadata = {"imgsz": "[256, 256]"} | (NAMES if named else {})
    model = detector.load(tiny_yolo(tmp_path / "m.onnx", layout, metadata=metadata, **kind))
    found = model.detect(picture())
    found = found[np.argsort(found.class_ids)]
    assert found.labels.tolist() == (["red", "green"] if named else ["0", "1"])
    np.testing.assert_allclose(found.boxes, [RED, GREEN], atol=0.1)
    np.testing.assert_allclose(found.scores, 0.9, atol=0.01)


def test_weights_of_8_bits_and_a_pickled_model_give_the_same(yolo, tmp_path):
    model = detector.load(tiny_yolo(tmp_path / "q.onnx", int8=True, metadata=NAMES))
    assert_same(model.detect(picture()), detector.load(yolo).detect(picture()), 1e-3)
    assert_same(
        pickle.loads(pickle.dumps(model)).detect(picture(), threads=2), model.detect(picture())
    )


@given(seeds)
def test_the_letterbox_equals_the_obvious_one(seed):
    rng = np.random.default_rng(seed)
    pixels, yolox = rng.integers(256, size=(*rng.integers(1, 65, 2), 3), dtype=np.uint8), seed % 2
    images, (x, y), _ = letterboxed(
        pixels, 1, Input((64, 96), ["float16", "float32"][seed // 2 % 2]), yolox
    )
    wanted = np.full((96, 64, 3), 114.0)
    wanted[y : y + len(pixels), x : x + pixels.shape[1]] = pixels
    wanted = wanted[:, :, ::-1] if yolox else wanted / 255
    assert np.array_equal(images[0], wanted.transpose(2, 0, 1).astype(images.dtype))
    assert (x, y) == ((0, 0) if yolox else ((64 - pixels.shape[1]) // 2, (96 - len(pixels)) // 2))


@pytest.mark.parametrize("layout", ["v8", "nms"])
def test_tiles_find_each_small_object_once_and_a_large_one_whole(tmp_path, layout):
    model = detector.load(tiny_yolo(tmp_path / "m.onnx", layout, metadata=NAMES))
    pixels = np.full((1024, 1024, 3), 90, np.uint8)
    small = np.array([[x, y, x + 32, y + 32] for x in (0, 224, 416, 992) for y in (192, 800)])
    for x1, y1, x2, y2 in small:
        pixels[y1:y2, x1:x2] = 255, 0, 0
    pixels[512:640, 640:768] = 0, 255, 0
    assert model.detect(pixels).labels.tolist() == ["green"]
    found = model.detect(pixels, 0.8, min_size=24, threads=2)
    assert (iou(small, found.boxes) > 0.9).sum(axis=1).tolist() == [1] * 8
    assert (found.labels == "red").sum() == 8 and [640, 512, 768, 640] in found.boxes.tolist()


def test_a_graph_whose_own_nms_is_full_says_so(tmp_path, caplog):
    model = detector.load(tiny_yolo(tmp_path / "m.onnx", "nms", (1, 3, 384, 384), room=100))
    assert len(model.detect(picture(size=(384, 384)))) and not caplog.text
    assert len(model.detect(picture([0, 0, 384, 384], size=(384, 384)))) == 100
    assert "at most 100 objects" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.names", "\ufeffrot\r\ngrün\r\n\r\n".encode()),
        ("m.txt", "rot\ngrün".encode("utf-16")),
        ("Classes.txt", "rot\ngrün\n".encode()),
        ("coco.names", "rot\ngrün\n".encode()),
        ("data.yaml", "nc: 2\nnames: {0: rot, 1: grün}".encode()),
    ],
)
def test_names_come_from_a_file_beside_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert detector.load(tiny_yolo(tmp_path / "m.onnx", "yolox")).labels == ("rot", "grün")


def test_names_that_do_not_fit_are_never_used(tmp_path, caplog):
    path = tiny_yolo(tmp_path / "m.onnx", "yolox")
    (tmp_path / "coco.names").write_text("a\nb\nc")
    assert detector.load(path).labels == ("0", "1") and "lists 3 classes" in caplog.text
    (tmp_path / "a.names").write_text("a\nb"), (tmp_path / "b.names").write_text("b\na")
    with pytest.raises(DetectError, match="both list classes"):
        detector.load(path)
    (tmp_path / "m.names").write_text("a")
    with pytest.raises(DetectError, match=r"lists 1 classes, and .* has 2"):
        detector.load(path)


def rows(count, *values):
    return np.tile(np.array(values, float), (1, count, 1))


POSE = rows(84, 9, 9, 9, 9, 0.1, 30, 30, 0.5).transpose(0, 2, 1)


@pytest.mark.parametrize(
    ("outputs", "more"),
    [
        ([np.zeros((1, 1000))], {}),
        ([POSE], {}),
        ([POSE * 0], {"metadata": {"task": "pose"}}),
        ([np.zeros((1, 116, 84)), np.zeros((1, 32, 16, 16))], {}),
        ([rows(84, 30, 30, 30, 30, 0.1, 0.1, 0.1)], {}),
        ([rows(84, 30, 30, 30, 30, 0.1, 0.1, 0.1)], {"metadata": {"names": "['a', 'b', 'c']"}}),
        ([rows(300, 0.5, 0.5, 0.1, 0.1, 0.9, 1)], {}),
        ([rows(300, 0, 0, 30, 30, 0.9, 0.3)], {}),
        ([np.zeros((1, 6, 84))], {"metadata": {"names": "['a', 'b', 'c']"}}),
        ([np.zeros((1, 6, 84))], {"shape": (1, 64, 64, 3)}),
        ([np.zeros((1, 6, 84))], {"shape": (1, 3, 10**5, 10**5)}),
    ],
    ids=[
        "classifier",
        "pose",
        "named pose",
        "masks",
        "transposed",
        "named transposed",
        "DETR",
        "two scores",
        "other names",
        "channels last",
        "huge",
    ],
)
def test_any_other_graph_gets_one_line_that_names_its_shapes(tmp_path, detect, outputs, more):
    result = detect("info", constant_graph(tmp_path / "m.onnx", *outputs, **more))
    assert_fails(result, f"takes {more.get('shape', (1, 3, 64, 64))}", "gives (")
    assert "shape" in more or f"gives {outputs[0].shape}" in result.stderr
    assert result.stderr.count("\n") == 1


def test_damaged_files_and_other_programs_models_get_a_message(yolo, tmp_path, rng):
    whole = yolo.read_bytes()
    for content in b"", b"<html>Sign in</html>", whole[: len(whole) // 2], rng.bytes(999):
        (tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(DetectError, match="cannot be read as an ONNX model"):
            detector.load(tmp_path / "bad.onnx")
    (tmp_path / "bad.onnx").write_bytes(whole.replace(b"CumSum", b"Custom"))
    with pytest.raises(DetectError, match="onnxruntime cannot run"):
        detector.load(tmp_path / "bad.onnx")
    (tmp_path / "a.pt").write_bytes(b"PK")
    with pytest.raises(DetectError, match="Export it to ONNX"):
        detector.load(tmp_path / "a.pt")


def test_weights_are_read_from_its_folder_and_from_nowhere_else(tmp_path):
    (folder := tmp_path / "models").mkdir()
    apart = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    path = tiny_yolo(folder / "m.onnx", metadata=NAMES, **apart)
    assert len(detector.load(path).detect(picture())) == 2
    (folder / "weights").rename(tmp_path / "weights")
    (folder / "link").symlink_to(tmp_path / "weights")
    for location in "../weights", str(tmp_path / "weights"), "link":
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            next(each for each in tensor.external_data if each.key == "location").value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(DetectError, match="not a file in its folder"):
            detector.load(path)


def test_names_are_data_and_never_code(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert detector.load(tiny_yolo(tmp_path / "m.onnx", metadata={"names": code})).labels == (
        "0",
        "1",
    )
    assert not (tmp_path / "ran").exists()


def test_it_works_with_every_command(yolo, tmp_path, detect):
    assert "YOLOv8" in detect("info", yolo).stdout
    detect("run", "a.png", "-m", yolo, "--label", "RED", "--export", "yolo", "drafts")
    assert (tmp_path / "drafts" / "classes.txt").read_text().split() == ["red"]
    detect(
        "run", "a.png", "-m", yolo, "--label", "green", "--blur-style", "solid", "--out", "hidden"
    )
    hidden = read_image(tmp_path / "hidden" / "a.png")
    assert not hidden[:64, 320:384].any() and hidden[128:192, 64:128, 0].all()
    (tmp_path / "a.xml").write_text(
        voc([("red", *RED), ("green", *GREEN)])
        .replace("320</w", "512</w")
        .replace("240</h", "256</h")
    )
    assert "mAP 1.000" in detect("eval", "a.xml", "-m", yolo).stdout
    write_clip(tmp_path / "a.mp4", [picture()] * 9)
    tracked = records(detect("run", "a.mp4", "-m", yolo, "--track", "--json", "-").stdout)
    assert sorted(each["id"] for each in tracked[-1]["detections"]) == [1, 2]
    assert [(row["label"], row["peak"]) for row in detector.count("a.mp4", yolo, label=1)] == [
        ("green", 1)
    ]
    assert_fails(detect("explain", "a.png", "-m", yolo, "--out", "why"), "can look only inside")
    assert_fails(detect("convert", yolo, "a.xml.yml"), "OpenCV can load only")


def test_an_unknown_label_gets_a_suggestion(yolo, tmp_path, detect):
    assert_fails(detect("run", "a.png", "-m", yolo, "--label", "gren"), "'green'?", status=2)
    assert_fails(detect("count", "a.png", "--label", "persons"), "'person'?", status=2)
    bare = tiny_yolo(tmp_path / "bare.onnx")
    assert_fails(detect("run", "a.png", "-m", bare, "--label", "red"), ".names file", status=2)


@pytest.mark.slow
def test_a_cluster_gives_the_local_result(yolo):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster:
        (record,) = detector.run("a.png", yolo, scheduler=cluster.scheduler_address)
    assert_same(record.found, detector.load(yolo).detect("a.png"))
