"""`--config best`. All but the tests that take `weights` use a toy network."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from PIL import Image

import detector
from detector.core import boxes as geometry
from detector.core.boxes import ORIENTATIONS, turned
from detector.core.parallel import open_workers
from detector.datasets.loading import read_dataset
from detector.media.images import read_image
from detector.models.network.roi_head import RoiFeatures
from detector.training.augment import paired
from detector.training.checkpoint import Checkpoint
from detector.training.config import load_config
from detector.training.method import Job
from detector.training.transfer import trainer
from detector.training.transfer.examples import Pool, shares_of
from detector.training.transfer.plan import choose_plan
from scripts import example_data
from scripts.bench_objects import rows_of, write_labels
from tests.helpers import DETECT, assert_same, records, sample, seeds

QUICK = {"base": "best", "effort": 0.2, "crop": 64, "rounds": 2}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def train_toy(example, toy_network):
    def train(output=None, data=example, config=QUICK, **more):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(trainer, "mobilenet", lambda _: toy_network)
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
        assert np.triu(geometry.iou(found.boxes, found.boxes), 1).max(initial=0) < 0.7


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
        patch.setattr(Checkpoint, "save", lambda _, number, state: rounds.append(number))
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


def test_explain_shows_the_roi_head(toy, example, tmp_path, detect):
    detect("explain", example / "test" / "000.jpg", "-m", toy, "--threshold", 0, "--out", tmp_path)
    for each in json.loads((tmp_path / "000_detections.json").read_text()):
        assert np.std(each["cells"]) > 0
        assert np.sum(each["cells"]) + each["bias"] == pytest.approx(each["raw_score"], abs=1e-3)
    detect("explain", "-m", toy, "--data", example, "--out", tmp_path)
    wanted = {"000_detection_1.png", "stage_1.png", "support_vectors_2.png"}
    assert wanted <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("turn", ORIENTATIONS)
def test_a_correction_seen_in_a_turned_crop_moves_the_box_onto_its_object(toy_network, turn):
    pixels, box = np.zeros((300, 300, 3), np.uint8), np.array([[100.0, 90, 180, 210]])
    pixels[110:170, 120:170] = 255
    (crop,) = RoiFeatures(toy_network, 128, 128, 1.0, (1, 1, 1, 1)).crops(pixels, box, turn)
    rows, cols = (crop[:, :, 0] > 127).nonzero()
    seen = np.array([[cols.min(), rows.min(), cols.max() + 1, rows.max() + 1]])
    moves = turned(geometry.moves(np.array([[0, 0, 128, 128]]), seen), turn)
    np.testing.assert_allclose(geometry.moved(box, moves), [[120, 110, 170, 170]], atol=1)


@given(seeds)
def test_boxes_of_a_paired_photo_lie_on_their_objects(seed):
    rng, pixels = np.random.default_rng(seed), np.zeros((120, 200, 3), np.uint8)
    pixels[30:80, 20:60], pixels[40:90, 110:170] = 1, 2
    both, truth = paired(pixels, sample([[20, 30, 60, 80], [110, 40, 170, 90]], ["1", "2"]), rng)
    covered = np.zeros(both.shape[:2], np.uint8)
    for (x1, y1, x2, y2), label in zip(truth.boxes.astype(int), truth.labels, strict=True):
        covered[y1:y2, x1:x2] = int(label)
    np.testing.assert_array_equal(covered, both[:, :, 0])


@given(seeds)
def test_shares_add_up_and_follow_the_weights(seed):
    rng = np.random.default_rng(seed)
    weights, total = rng.random(7) * (np.arange(7) != 3), int(rng.integers(1, 300))
    with open_workers(1) as workers:
        job = Job([sample([])] * 7, load_config(), None, 0, workers, workers)
    shares = shares_of(job, total, 8, weights, rng)
    amounts = np.bincount([s.image for s in shares], [s.amount for s in shares], 7)
    assert amounts.sum() == total and max(s.amount for s in shares) <= 8
    assert (np.abs(amounts - total * weights / weights.sum()) < 1 + 1e-9).all()


def test_pools_stay_within_memory_mb(train_toy, monkeypatch):
    def note(pool, job, heads, *_):
        sizes.append(pool.X.base.nbytes)
        return heads

    sizes = []
    monkeypatch.setattr(Pool, "fit", note)
    train_toy(config=QUICK | {"effort": 5, "rounds": 1, "memory_mb": 10})
    assert len(sizes) == 2 and 9 << 20 < min(sizes) <= max(sizes) <= 10 << 20


def test_one_photo_trains_with_nothing_held_out(train_toy, example, tmp_path):
    for suffix in ("jpg", "xml"):
        (tmp_path / f"a.{suffix}").write_bytes((example / "train" / f"000.{suffix}").read_bytes())
    model = train_toy(data=tmp_path, config=QUICK | {"effort": 3})
    assert not model.card["held_out"] and len(model.detect(tmp_path / "a.jpg", 0))


def test_the_plan_follows_the_boxes():
    def plan(side, count, labels="a"):
        return choose_plan([sample([[0, 0, side, side]] * count, labels)] * 30, load_config("best"))

    assert choose_plan([sample([[0, 0, 40, 40]])] * 5, load_config("best")).min_size < 32
    small, large = plan(12, 20), plan(600, 2, ["a", "b"])
    assert small.upsampling > 1 and small.min_size == pytest.approx(12) and small.crop == 64
    assert large.upsampling < 0.2 and large.min_size == pytest.approx(300) and large.crop > 96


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
