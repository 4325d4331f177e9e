import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detector
from detector import DetectError
from detector.core.boxes import iou
from detector.datasets.loading import read_dataset
from detector.media.images import read_image
from detector.training.checkpoint import Checkpoint
from detector.training.config import KEYS, load_config, named_configs
from detector.training.sliding.pool import ExamplePool, Negatives
from detector.training.sliding.views import cluster
from scripts import example_data
from tests.helpers import assert_fails, assert_same

QUICK = {"C": 0.02, "negatives": 1500, "copies": 3, "rounds": 2}
TREES = {
    "base": "cascade",
    "trees": 64,
    "rounds": 2,
    "negatives": 2000,
    "candidates": 256,
    "sample": 1000,
}


def test_two_classes_are_learned_with_no_options(example, signs):
    result = detector.evaluate(example, signs)
    assert result.images == 12 and result.ap > 0.95
    assert result.confusion()[1][:2, :2].tolist() == [[12, 0], [0, 12]]
    assert detector.load(signs).card["held_out"]["ap"] > 0.9
    assert list(signs.parent.iterdir()) == [signs]


@pytest.mark.parametrize(
    "config",
    [
        TREES,
        QUICK | {"base": "dalal-triggs"},
        QUICK | {"views": 2},
        *(QUICK | {"base": f"hog-{kernel}"} for kernel in ("poly", "rbf", "intersection")),
        TREES | {"base": "osuna", "kernel_examples": 1000},
    ],
    ids=lambda config: config.get("base", "views"),
)
@pytest.mark.slow
def test_every_kind_of_model_trains_saves_and_finds(example, tmp_path, config, detect):
    detector.train(example, tmp_path / "model.npz", config=config, label="yield")
    assert detector.evaluate(example, tmp_path / "model.npz").ap > 0.85
    assert "all windows" in detect("info", tmp_path / "model.npz").stdout
    assert (
        detect(
            "explain", example / "test/000.jpg", "-m", tmp_path / "model.npz", "--out", tmp_path
        ).exit_code
        == 0
    )


@pytest.mark.parametrize("config", [QUICK, TREES], ids=["svm", "boost"])
@pytest.mark.slow
def test_neither_threads_nor_an_interruption_change_the_model(
    example, tmp_path, config, monkeypatch
):
    def train(**options):
        model = detector.train(
            example, tmp_path / "model.npz", config=config, label="stop", **options
        )
        return model.detect(example / "test" / "000.jpg", 0)

    def save_and_stop(self, *state, save=Checkpoint.save):
        save(self, *state)
        raise KeyboardInterrupt

    unbroken, earlier = train(threads=1), (tmp_path / "model.npz").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_stop)
        train(threads=3)
    assert (tmp_path / "model.npz").read_bytes() == earlier
    with pytest.raises(DetectError, match="other data, settings or seed"):
        train(resume=True, seed=1)
    assert_same(train(threads=2, resume=True), unbroken)


def test_without_mirroring_an_arrow_is_not_its_mirror_image(tmp_path):
    example_data.write_signs(tmp_path / "set", 12, 0, ["arrow"])
    image, _ = example_data.scene(np.random.default_rng(5), example_data.photos(), ["arrow"])
    model = detector.train(tmp_path / "set", config=QUICK | {"mirror": False})
    assert (len(model.detect(image)), len(model.detect(image[:, ::-1]))) == (2, 0)


@pytest.mark.slow
def test_unlabelled_objects_do_not_wreck_the_model(example, tmp_path):
    rng, backdrops = np.random.default_rng(3), example_data.photos()
    for number in range(24):
        image, objects = example_data.scene(rng, backdrops, ["stop"])
        Image.fromarray(image).save(tmp_path / f"{number}.jpg")
        (tmp_path / f"{number}.xml").write_text(example_data.voc(objects[: 1 + number % 2]))
    model = detector.train(tmp_path)
    for sample in read_dataset(example, "test").only("stop").samples:
        assert iou(model.detect(sample.path).boxes, sample.boxes).max(initial=0) > 0.5


def test_plain_crops_and_negatives_are_enough(example, tmp_path):
    shutil.copytree(example / "kinds" / "train" / "stop", tmp_path / "pos")
    (tmp_path / "neg").mkdir()
    for number, photo in enumerate(example_data.photos()):
        Image.fromarray(photo).save(tmp_path / "neg" / f"{number}.jpg")
    model = detector.train(tmp_path, config=QUICK, label="stop")
    assert detector.evaluate(example, model).ap > 0.85


@pytest.mark.slow
def test_odd_boxes_and_broken_images_are_named_and_left_out(example, tmp_path, detect):
    shutil.copytree(example / "train", folder := tmp_path / "set")
    (folder / "000.xml").write_text(
        example_data.voc([("stop", 0, 0, 2, 3), ("stop", 0, 0, 300, 24)])
    )
    (folder / "001.jpg").write_bytes((folder / "001.jpg").read_bytes()[:3000])
    result = detect("train", folder, "-o", tmp_path / "m.npz", "--label", "stop", "--set", "C=0.02")
    assert_fails(
        result,
        "left out of training: 2",
        "2x3 box is too small",
        "an odd shape",
        "001.jpg",
        "Round 3 of 3",
    )
    assert "Held-out AP" in result.stdout and "Try next: detect run" in result.stdout


def test_hopeless_jobs_are_refused_before_the_long_work(example, tmp_path, detect):
    shutil.copytree(example / "kinds" / "train" / "stop", tmp_path / "a" / "pos")
    shutil.copytree(example / "kinds" / "train" / "stop", tmp_path / "b" / "neg")
    for words, phrase in (
        ([tmp_path / "a", "-o", tmp_path / "m.npz"], "Too few negatives"),
        ([tmp_path / "b", "-o", tmp_path / "m.npz"], "no positives"),
        ([example, "-o", example / "photo.jpg" / "m.npz"], "Cannot write"),
        ([example, "-o", example / "photo.jpg"], "is not a model"),
        ([example, "-o", tmp_path / "m.npz", "--label", "stp"], "Did you mean 'stop'"),
    ):
        assert_fails(result := detect("train", *words), phrase)
        assert "Round" not in result.stderr


def test_check_finds_a_resized_copy_across_splits_and_draws_a_sheet(example, tmp_path, detect):
    for split in ("train", "test"):
        shutil.copytree(example / split, tmp_path / split)
    Image.open(example / "train" / "003.jpg").resize((640, 480)).save(
        tmp_path / "test" / "copy.png"
    )
    (tmp_path / "test" / "copy.xml").write_text(example_data.voc([], (640, 480)))
    result = detect("check", tmp_path, "--out", tmp_path / "out")
    for phrase in ("Format: VOC XML", "stop: 36 boxes", "px window", "test score): 1", "copy.png"):
        assert phrase in result.stdout
    assert read_image(tmp_path / "out" / "contact_sheet.jpg").shape[1] > 1000


def test_the_pool_keeps_the_hardest_negatives_in_fixed_memory():
    pool = ExamplePool(positives=1, negatives=4, shape=(1, 1, 1), dtype=np.float32)
    for scores in ([1, 5, 2], [9, 0, 3], [7]):
        pool.open_round()
        values = np.array(scores)
        pool.offer(Negatives(values[:, None], values, values, np.zeros((len(values), 4))), 0)
    assert sorted(pool.X[1:, 0]) == [3, 5, 7, 9]


def test_clustering_turns_mirror_images_the_same_way(rng):
    kind, side = np.arange(200) % 2, np.arange(200) // 2 % 2
    looks = np.array([[3, 0, 0, 0], [0, 3, 0, 0]])[kind] + rng.normal(0, 0.1, (200, 4))
    looks[side == 1] = looks[side == 1, ::-1]
    clusters, flips = cluster(looks, looks[:, ::-1], np.ones(200), 2, rng)
    assert len(set(zip(kind, clusters, flips ^ side, strict=True))) == len(set(clusters)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("round = 2", "Did you mean 'rounds'"),
        ("rounds = 2.5", "whole number"),
        ("C = -1", "from 0"),
        ("C 1", "line 1"),
    ],
)
def test_a_bad_config_says_what_is_wrong(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(DetectError, match=message):
        load_config(tmp_path / "c.toml")


def test_every_named_config_loads_and_every_key_is_documented():
    manual = (Path(__file__).parents[2] / "docs" / "configs.md").read_text()
    assert len({load_config(name) for name in named_configs()}) == len(named_configs())
    assert [n for n in (*named_configs(), *KEYS) if f"`{n}`" not in manual] == []


def test_dlibs_faces_are_learned_with_no_options(data):
    model = detector.train(data("dlib_faces") / "training.xml")
    assert detector.evaluate(data("dlib_faces") / "testing.xml", model).ap >= 0.97


@pytest.mark.parametrize(
    ("config", "setting", "cause"),
    [
        ("best", "trees=9", 'method = "transfer"'),
        ("hog", "effort=2", 'method = "templates"'),
        ("hog", "trees=9", 'learner = "svm"'),
        ("cascade", "C=1", 'learner = "boost"'),
        ("hog", "gamma=2", 'kernel = "none"'),
        ("hog-rbf", "degree=3", 'kernel = "rbf"'),
    ],
)
def test_a_key_with_no_effect_is_refused_or_in_a_file_is_named(
    example, tmp_path, detect, config, setting, cause
):
    said = f"{setting.partition('=')[0]} has no effect with {cause}"
    result = detect("train", example, "--config", config, "--set", setting, "-o", tmp_path / "m")
    assert result.exit_code == 1 and said in result.stderr
    (tmp_path / "a.toml").write_text(f'base = "{config}"\n{setting}')
    result = detect("check", example / "test", "--config", tmp_path / "a.toml")
    assert result.exit_code == 0 and said in result.stderr
