"""A user's own class works wherever a model does."""

import threading

import numpy as np
import pytest
from PIL import Image

import detector
from detector import DetectError, Detections
from detector.explain.evidence import explainer_for
from detector.media.images import read_image
from scripts.example_data import voc, write_clip


class RedThing:
    labels, threshold = ("red",), 0.5

    def detect(self, image, **options):
        rows, cols = ((image[:, :, 0] > 150) & (image[:, :, 1] < 100)).nonzero()
        if not len(rows):
            return Detections()
        box = cols.min(), rows.min(), cols.max() + 1, rows.max() + 1
        return Detections([box], [0.9], ["red"])


def scene(x):
    pixels = np.full((240, 320, 3), 128, np.uint8)
    pixels[40:80, x : x + 30] = 230, 20, 20
    return pixels


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("red")
    write_clip(folder / "clip.mp4", [scene(x) for x in range(20, 200, 6)])
    Image.fromarray(scene(50)).save(folder / "a.png")
    (folder / "a.xml").write_text(voc([("red", 50, 40, 80, 80)]))
    return folder


def returning(found, **members):
    usual = {"labels": ["a", "b"], "threshold": 0.3, "detect": lambda self, image: found}
    return type("Mine", (), usual | members)()


def test_it_runs_and_is_tracked(folder, tmp_path):
    (photo,) = detector.run(folder / "a.png", RedThing(), json=tmp_path / "a.jsonl")
    assert photo.found.boxes.tolist() == [[50, 40, 80, 80]] and photo.found.scores.tolist() == [0.9]
    records = detector.run(folder / "clip.mp4", RedThing(), track=True, motion=True)
    assert [record.found.ids.tolist() for record in records] == [[1]] * 30


def test_it_counts(folder):
    (row,) = detector.count(folder / "clip.mp4", RedThing(), lines={"middle": (120, 0, 120, 120)})
    assert (row["label"], row["in"], row["out"]) == ("red", 1, 0)


def test_it_hides(folder, tmp_path):
    list(detector.run(folder / "a.png", RedThing(), blur_style="solid", out=tmp_path))
    hidden = read_image(tmp_path / "a.png")
    assert not hidden[40:80, 50:80].any() and (hidden[:, 100:] == 128).all()


def test_it_is_scored(folder, tmp_path):
    assert detector.evaluate(folder, RedThing(), out=tmp_path).ap == 1
    assert (tmp_path / "report.html").exists()


def test_limits_that_it_ignores_are_applied_for_it():
    boxes = [[0, 0, 9, 9], [0, 0, 50, 50], [280, 200, 400, 300], [0, 0, 99, 99], [1, 1, 40, 40]]
    model = detector.load(returning(Detections(boxes, [0.9, 0.3, 0.8, 0.9, 0.2], list("abaaa"))))
    found = model.detect(scene(0), min_size=15, max_size=60)
    assert found.boxes.tolist() == [[280, 200, 320, 240], [0, 0, 50, 50]]
    assert found.class_ids.tolist() == [0, 1]
    assert len(model.detect(scene(0), regions=[[100, 0, 320, 240]])) == 1


def test_it_is_called_from_one_thread_in_order(folder):
    class Watcher(RedThing):
        def detect(self, image, **options):
            found = super().detect(image)
            calls.append((found.boxes[0, 0], threading.get_ident()))
            return found

    calls = []
    list(detector.run(folder / "clip.mp4", Watcher()))
    assert calls == sorted(calls) and len({thread for _, thread in calls}) == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RedThing, "not its class"),
        (returning(Detections(), labels="cat"), "must list its classes"),
        (returning(Detections(), threshold=None), "threshold of Mine"),
        (returning([]), "returned list"),
        (returning(Detections([0, 0, 9, 9], [88], ["a"])), "not from 0 to 1"),
        (returning(Detections([9, 9, 5, 5], [0.9], ["a"])), "x1, y1, x2, y2"),
        (returning(Detections([0, 0, 9, 9], [0.9], ["dog"])), "'dog', which is not in its labels"),
        (object(), "detect method"),
    ],
)
def test_a_class_that_breaks_the_protocol_is_told_how(folder, model, message):
    with pytest.raises(DetectError, match=message):
        list(detector.run(folder / "a.png", model))


def test_what_only_our_models_can_do_is_refused_plainly(tmp_path):
    model = detector.load(RedThing())
    with pytest.raises(DetectError, match="cannot score given boxes"):
        model.score_boxes(scene(0), [[0, 0, 9, 9]])
    with pytest.raises(DetectError, match="cannot hold"):
        model.save(tmp_path / "a.npz")
    with pytest.raises(DetectError, match="can look only inside"):
        explainer_for(model)
