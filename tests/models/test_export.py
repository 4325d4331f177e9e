"""`detect convert MODEL OUT.onnx`."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import detector
from detector.core.boxes import iou
from detector.models.export.graph import export
from detector.models.network.single_stage import SingleStageDetector
from detector.models.nms import Nms
from detector.training.network.plan import Plan
from detector.training.network.starts import on_backbone
from tests.helpers import TWO_STAGE, assert_fails


@pytest.fixture(scope="module")
def face(tmp_path_factory):
    export(detector.load("face"), path := tmp_path_factory.mktemp("onnx") / "model.onnx")
    return path


def assert_alike(theirs, ours, least, close, tolerance):
    """Nearly every detection from a score of `least` is in the other too."""
    for some, others in (theirs, ours), (ours, theirs):
        some = some[some.scores >= least]
        same = (iou(some.boxes, others.boxes) > close) & (some.labels[:, None] == others.labels)
        same &= np.abs(some.scores[:, None] - others.scores) < tolerance
        assert len(some) and same.any(axis=1).mean() > 0.95


@pytest.mark.parametrize("name", ["face", "person"])
def test_a_bundled_model_finds_the_same_as_a_graph(name, astronaut, portrait, tmp_path, detect):
    detect("convert", name, path := tmp_path / "a.onnx")
    onnx.checker.check_model(path, full_check=True)
    ours, theirs = detector.load(name), detector.load(path)
    assert (theirs.labels, theirs.threshold) == (ours.labels, ours.threshold)
    large, crowd = astronaut.repeat(3, 0).repeat(3, 1), np.tile(astronaut[::4, ::4], (3, 4, 1))
    for image, min_size in (astronaut[:, 3:], None), (large, None), (crowd, 20):
        found = (model.detect(image, 0, min_size) for model in (theirs, ours))
        assert_alike(*found, 0.6, 0.8, 0.15)


@pytest.mark.parametrize(
    "nms",
    [
        Nms(1, 0.7, 0.5, one_label=True, sharing=(("a", "b"),)),
        Nms(1, 1.3, 0.45, soft=0.3),
        Nms(1, 0, 0.3),
    ],
)
def test_the_graph_decodes_and_suppresses_as_we_do(toy_mobilenet, astronaut, tmp_path, rng, nms):
    sizes = {"anchor": 32, "base_size": 20, "min_size": 20, "min_size_factors": (1, 1)}
    plan = Plan(labels=("a", "b", "c"), mosaic=64, mosaics=1, steps=1, **sizes)
    network = on_backbone(toy_mobilenet, plan, astronaut[None, :128, :128], rng).network
    for level in network.levels:
        level.head[:, 4:] *= 15
    ours = SingleStageDetector(
        network=network.with_scores(1, 3), names=plan.labels, nms=nms, size_penalty=2, **sizes
    )
    export(ours := replace(ours, reject_below=-3, large_penalty=1), tmp_path / "a.onnx")
    image = astronaut[:171, 150:323]
    found = (model.detect(image, 0) for model in (detector.load(tmp_path / "a.onnx"), ours))
    assert_alike(*found, 0.05, 0.9, 1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (16, 193), (101, 7), (240, 320)])
def test_blank_and_tiny_images_give_nothing(face, shape):
    assert not detector.load(face).detect(np.full(shape, 128, np.uint8))


def test_it_runs_with_only_onnxruntime_and_numpy(face, astronaut, tmp_path):
    for name in "numpy", "onnxruntime":
        folder = Path(__import__(name).__file__).parent
        for path in folder, *folder.parent.glob(f"{name}.libs"):
            (tmp_path / path.name).symlink_to(path)
    np.save(tmp_path / "image.npy", astronaut)
    program = (
        "import sys; sys.path.append('.'); import numpy, onnxruntime\n"
        "session = onnxruntime.InferenceSession(sys.argv[1])\n"
        "print(session.run(['boxes'], {'image': numpy.load('image.npy')})[0][:1].tolist())"
    )
    said = subprocess.check_output([sys.executable, "-IS", "-c", program, face], cwd=tmp_path)
    assert (
        iou(np.array(json.loads(said)), detector.load("face").detect(astronaut).boxes)[0, 0] > 0.95
    )


def test_the_docs_python_and_service_find_the_face(face, example, monkeypatch, capsys):
    text, scope = (
        (Path(__file__).parents[2] / "docs/export.md").read_text(),
        {"__name__": "service"},
    )
    monkeypatch.chdir(face.parent)
    Path("photo.jpg").write_bytes(photo := (example / "photo.jpg").read_bytes())
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, scope)
    client = scope["app"].test_client()
    assert capsys.readouterr().out.startswith("face 0.9")
    assert [each["label"] for each in client.post("/", data=photo).json] == ["face"]
    assert client.post("/", data=b"text").status_code == 400


def test_what_cannot_be_written_or_replaced_is_refused(face, tmp_path, detect):
    path = tmp_path / "a.onnx"
    for model, cause in ("face-hog", "OpenCV"), (TWO_STAGE, "Train it again"), (face, "already"):
        assert_fails(detect("convert", model, path), cause)
    assert [detect("convert", "face", path).exit_code for _ in range(2)] == [0, 0]
    path.write_bytes(path.read_bytes().replace(b"base_size", b"base_side"))
    assert_fails(detect("info", path), "damaged")
    path.write_bytes(b"someone's YOLO")
    assert_fails(detect("convert", "face", path), "left as it is")
