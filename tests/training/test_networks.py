"""Whole trainings of networks. All but those that take `weights` start from random ones."""

import importlib.util
import json
import logging
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detector
from detector.core import boxes as geometry
from detector.datasets.loading import read_dataset
from detector.media.images import read_image
from detector.models.network.int8 import Int8Network
from detector.training.checkpoint import Checkpoint
from detector.training.network import trainer
from detector.training.network.photos import Photo, Photos
from detector.training.network.starts import Start
from scripts import example_data
from scripts.bench_objects import rows_of, write_labels
from tests.helpers import DETECT, assert_fails, assert_same, records

QUICK = {"base": "best", "steps": 200, "batch": 2, "rounds": 2}
SCRATCH = {"method": "network", "steps": 300, "batch": 8, "channels": 16, "layers": 2, "anchor": 24}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def train_toy(example, toy_mobilenet):
    def train(output=None, data=example, config=QUICK, **more):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(trainer, "mobilenet", lambda _: toy_mobilenet)
            return detector.train(data, output, config=config, **more)

    return train


@pytest.fixture(scope="module")
def toy(train_toy, tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "toy.npz"
    train_toy(path)
    return path


@pytest.fixture(scope="module")
def photo(example):
    return read_image(example / "test" / "000.jpg")


def test_the_real_network_tells_arrows_apart_by_their_direction(weights, tmp_path, rng, detect):
    backdrops, rows = example_data.photos(), {"train": [], "test": []}
    for number in range(30):
        canvas, objects = example_data.scene(rng, backdrops, ["arrow"])
        for _, x1, y1, x2, y2 in objects:
            turns = rng.integers(4)
            canvas[y1:y2, x1:x2] = np.rot90(canvas[y1:y2, x1:x2], turns)
            row = f"{number}.jpg,{('right', 'up', 'left', 'down')[turns]},{x1},{y1},{x2},{y2}\n"
            rows["train" if number < 18 else "test"].append(row)
        Image.fromarray(canvas).save(tmp_path / f"{number}.jpg")
    for split, lines in rows.items():
        (tmp_path / f"{split}.csv").write_text(
            "filename,class,xmin,ymin,xmax,ymax\n" + "".join(lines)
        )
    words = "--config", "best", "--weights", weights.parent, "-o", tmp_path / "m.npz"
    subprocess.run([*DETECT, "train", tmp_path / "train.csv", *words], check=True)
    assert detector.evaluate(tmp_path / "test.csv", tmp_path / "m.npz").ap > 0.9
    assert "MobileNetV4" in detect("info", tmp_path / "m.npz").stdout


def test_ten_photos_of_raccoons_make_a_useful_detector(weights, data, tmp_path):
    photos = read_dataset(data("objects/raccoon/train")).samples
    model = detector.train(write_labels(tmp_path / "a.csv", rows_of(photos[:10])), config="best")
    assert (
        detector.evaluate(write_labels(tmp_path / "b.csv", rows_of(photos[10:70])), model).ap > 0.7
    )


def test_a_saved_model_holds_all_that_it_needs_and_gives_one_label_to_an_object(toy, example):
    with np.load(toy) as arrays:
        json.loads(str(arrays["settings"]), parse_constant=pytest.fail)  # JSON has no infinity
    result = detector.evaluate(example, toy)
    assert result.ap > 0.5
    for found in result.detections:
        boxes = found[found.scores >= 0.25].boxes
        assert np.triu(geometry.iou(boxes, boxes), 1).max(initial=0) < 0.7


def test_the_model_is_the_same_on_one_thread_and_when_resumed(train_toy, toy, photo, tmp_path):
    def save_and_stop(checkpoint, *state):
        save(checkpoint, *state)
        raise KeyboardInterrupt

    save = Checkpoint.save
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_stop)
        train_toy(tmp_path / "m.npz")
    rounds = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "save", lambda _, number, *state: rounds.append(number))
        resumed = train_toy(tmp_path / "m.npz", resume=True, threads=1)
    assert rounds == [2]
    assert_same(resumed.detect(photo, 0), detector.load(toy).detect(photo, 0))


def test_a_cluster_trains_and_scores_as_this_process_does(train_toy, toy, example, photo):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster:
        model = train_toy(scheduler=cluster.scheduler_address)
        assert_same(model.detect(photo, 0), detector.load(toy).detect(photo, 0), 1e-3)
        remote = detector.evaluate(example, model, scheduler=cluster.scheduler_address)
    assert remote.metrics() == detector.evaluate(example, model).metrics()


def test_proposals_keep_their_place_and_objects_outscore_background(toy, photo):
    model = detector.load(toy)
    best = model.detect(photo, 0)[:1]
    given = np.vstack([best.boxes, [[130, 0, 190, 50], [5, 5, 5, 5]]])
    scored = model.score_boxes(photo, given)
    np.testing.assert_array_equal(scored.boxes, given)
    assert (
        scored.labels[0] == best.labels[0]
        and scored.scores[0] > scored.scores[1] > scored.scores[2]
    )


def test_sizes_and_regions_hold_for_the_final_boxes(toy, photo):
    model = detector.load(toy)
    (box,) = model.detect(photo, 0)[:1].boxes
    height = box[3] - box[1]
    assert (
        geometry.sizes(model.detect(photo, 0, 20, 0.9 * height).boxes)[:, 1] <= 0.9 * height
    ).all()
    near = model.detect(photo, 0, regions=[[*box, height / 1.1, height * 1.1]])
    assert geometry.iou(near.boxes[:1], box[None])[0, 0] > 0.7


@pytest.mark.parametrize("shape", [(1, 1), (16, 193), (101, 7), (240, 320)])
def test_blank_and_tiny_images_give_nothing(toy, shape):
    assert not detector.load(toy).detect(np.full(shape, 128, np.uint8), 0.9)


@pytest.mark.parametrize("two_stage", [False, True])
def test_explain_shows_what_a_network_saw(toy, example, tmp_path, detect, two_stage):
    toy = Path(__file__).parent.parent / "released/format-2/two-stage.npz" if two_stage else toy
    detect(
        "explain", example / "test" / "000.jpg", "-m", toy, "--threshold", 0.1, "--out", tmp_path
    )
    for each in json.loads((tmp_path / "000_detections.json").read_text()):
        assert np.std(each["cells"]) > 0
        assert np.sum(each["cells"]) + each["bias"] == pytest.approx(each["raw_score"], abs=1e-3)
    detect("explain", "-m", toy, "--data", example, "--out", tmp_path)
    wanted = {"000_detection_1.png", "stage_1.png", "support_vectors_2.png"}
    assert wanted <= {path.name for path in tmp_path.iterdir()}


def test_an_object_inside_another_is_found_with_it(train_toy, tmp_path, rng):
    rows = []
    for number in range(24):
        pixels, path = rng.integers(90, 130, (200, 240, 3), np.uint8), tmp_path / f"{number}.png"
        (x, y), worn = rng.integers(5, 100, 2), number % 3
        pixels[y : y + 90, x : x + 60] = 250, 220, 0
        rows.append((path, "person", x, y, x + 60, y + 90))
        if worn:
            pixels[y + 10 : y + 80, x + 2 : x + 58] = 0, 0, 250
            rows.append((path, "vest", x + 2, y + 10, x + 58, y + 80))
        Image.fromarray(pixels).save(path)
    model = train_toy(data=write_labels(tmp_path / "a.csv", rows))
    assert model.nms.sharing == (("person", "vest"),)
    found = [sorted(model.detect(tmp_path / f"{n}.png").labels.tolist()) for n in range(3)]
    assert found == [["person"], ["person", "vest"], ["person", "vest"]]


def test_photos_take_turns_in_memory_mb_and_all_are_read(train_toy, example, tmp_path, monkeypatch):
    def note(self, each):
        start(self, each)
        sizes.append(sum(half.nbytes for photo in each for half in photo.halves))

    rows, sizes, read, start, of = [], [], set(), Photos.__init__, Photo.of
    for number in range(60):
        noise = np.random.default_rng(number).integers(0, 256, (30, 40, 3), np.uint8)
        Image.fromarray(noise).resize((480, 360)).save(path := tmp_path / f"{number}.jpg")
        rows.append((path, "a", 20, 20, 50, 50))
    monkeypatch.setattr(Photos, "__init__", note)
    monkeypatch.setattr(Photo, "of", lambda sample, *more: read.add(sample) or of(sample, *more))
    config = QUICK | {"steps": 12, "memory_mb": 10}
    train_toy(data=write_labels(tmp_path / "a.csv", rows), config=config)
    assert 5 << 20 < max(sizes) < 11 << 20 and len(read) == 60


def test_one_photo_trains_with_nothing_held_out(train_toy, example, tmp_path):
    for suffix in ("jpg", "xml"):
        (tmp_path / f"a.{suffix}").write_bytes((example / "train" / f"000.{suffix}").read_bytes())
    model = train_toy(data=tmp_path, config=QUICK | {"steps": 30})
    assert not model.card["held_out"] and len(model.detect(tmp_path / "a.jpg", 0))


@pytest.mark.parametrize("config", ["finetune", "face-network"])
def test_without_pytorch_one_line_says_so(example, tmp_path, detect, monkeypatch, config):
    monkeypatch.setattr(importlib.util, "find_spec", lambda *_: None)
    result = detect("train", example, "--config", config, "-o", tmp_path / "a.npz")
    assert_fails(result, "needs PyTorch", "CPU build")


def test_a_saved_finetune_model_gives_what_pytorch_does(torch, weights, example, tmp_path, photo):
    from detector.training.network.autograd import Autograd

    words = "--config", "finetune", "--set", "steps=10", "-o", tmp_path / "a.npz"
    said = subprocess.run([*DETECT, "train", example, *words], capture_output=True, text=True)
    assert "Round 1 of 5: held-out AP" in said.stderr and not said.returncode
    network = detector.load(tmp_path / "a.npz").network
    (passes := Autograd(Start(network, {}, 0), torch.device("cpu"))).dtype = torch.float32
    maps, _ = passes.forward(photo[None, :211, :299].copy())
    theirs = [
        x.reshape(-1, x.shape[3]) @ level.head + level.head_bias
        for x, level in zip(maps, network.levels, strict=True)
    ]
    np.testing.assert_allclose(network(photo[:211, :299]), np.vstack(theirs), atol=2e-3)
    assert not np.allclose(network.layers[2].weights, trainer.mobilenet().layers[2].weights)


def test_a_bundled_model_is_adapted_and_stays_in_bytes(torch, astronaut, tmp_path, detect, caplog):
    """The labels draw the face lower and narrower than `face` does."""
    (box,) = detector.load("face").detect(astronaut).boxes[:1]
    wanted, rows = box + np.array([0.15, 0.35, -0.15, 0]) * np.tile(box[2:] - box[:2], 2), []
    for number in range(5):
        Image.fromarray(astronaut[:, 20 * number :]).save(path := tmp_path / f"{number}.png")
        rows.append((path, "face", *(wanted - (20 * number, 0) * 2)))
    caplog.set_level(logging.INFO, "detector")
    labels, config = write_labels(tmp_path / "a.csv", rows), {"base": "finetune", "steps": 150}
    model = detector.train(labels, tmp_path / "a.npz", config=config | {"batch": 2}, start="face")
    assert isinstance(model.network, Int8Network) and "Before training" in caplog.text
    assert geometry.iou(model.detect(astronaut).boxes[:1], wanted[None]) > 0.7
    said = detect("info", tmp_path / "a.npz").stdout
    assert "Started from: face" in said and "WIDER FACE" in said


def test_a_model_of_ones_own_goes_on_to_other_classes(torch, toy, example, tmp_path, detect):
    rows = rows_of(read_dataset(example, "train").samples)
    renamed = [(path, label.replace("yield", "give way"), *box) for path, label, *box in rows]
    words = write_labels(tmp_path / "a.csv", renamed), "-o", tmp_path / "a.npz", "--from", toy
    result = detect("train", *words, "--set", "steps=60", "--set", "batch=2")
    model = detector.load(tmp_path / "a.npz")
    assert result.exit_code == 0 and model.labels == ("give way", "stop")
    assert model.card["held_out"]["ap"] > 0.5


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["person-hog"], "--from takes"), (["person", "--config", "best"], "--config finetune")],
)
def test_what_cannot_be_fine_tuned_is_refused(example, tmp_path, detect, words, cause):
    result = detect("train", example, "-o", tmp_path / "a.npz", "--from", *words)
    assert result.exit_code and cause in result.stderr


def test_from_scratch_it_learns_two_classes(torch, example, tmp_path, detect):
    model = detector.train(example, tmp_path / "a.npz", config=SCRATCH)
    assert model.labels == ("stop", "yield") and isinstance(model.network, Int8Network)
    assert detector.evaluate(example, tmp_path / "a.npz").ap > 0.8
    assert "Single-stage network" in detect("info", tmp_path / "a.npz").stdout


def test_a_resumed_training_from_scratch_is_the_same(torch, example, photo, tmp_path, monkeypatch):
    config, path, save = SCRATCH | {"steps": 30}, tmp_path / "a.npz", Checkpoint.save
    whole = detector.train(example, config=config, threads=1)

    def interrupted(self, rounds_done, *state):
        save(self, rounds_done, *state)
        if rounds_done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        detector.train(example, path, config=config, threads=2)
    resumed = detector.train(example, path, config=config, resume=True, threads=2)
    assert np.array_equal(resumed.network(photo), whole.network(photo))


def test_run_takes_each_models_own_threshold(signs, example, tmp_path, detect):
    def scores(*words):
        (record,) = records(detect("run", path, *words, "--json", "-").stdout)
        return sorted(each["score"] for each in record["detections"])

    model, path = detector.load(signs), example / "test" / "000.jpg"
    everything = model.detect(path, 0).scores
    for name, rank in (("strict", 0), ("lenient", 2)):
        replace(model, threshold=everything[rank] * 0.999999).save(tmp_path / name)
        assert len(detector.load(tmp_path / name).detect(path)) == rank + 1
    both = "-m", tmp_path / "strict", "-m", tmp_path / "lenient"
    assert scores(*both) == sorted(everything[:3]) and scores("-m", tmp_path / "strict") == [
        everything[0]
    ]
    assert scores(*both, "--threshold", 0) == sorted(everything)
