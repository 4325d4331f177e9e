import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import detector
from detector import DetectError
from detector.classify.photos import read_classes
from detector.core.parallel import open_workers
from detector.datasets.loading import read_dataset
from scripts.example_data import voc
from tests.datasets import writers
from tests.datasets.writers import BOX, ROW, coco_of
from tests.helpers import assert_fails, image, seeds


def found(data=".", purpose=None):
    dataset = read_dataset(data, purpose).require_valid()
    paths = (
        s.path.resolve().relative_to(Path.cwd().resolve())
        for s in dataset.samples
        if s.path.exists()
    )
    return sorted(path.as_posix() for path in paths)


def yolo(*images):
    return dict.fromkeys(images) | {
        str(Path(name.replace("images/", "labels/")).with_suffix(".txt")): ROW for name in images
    }


def test_the_yaml_that_the_user_names_takes_precedence(build):
    build(yolo("datasets/pets/images/train/a.jpg", "datasets/cars/images/train/b.jpg"))
    build(yolo("datasets/pets/images/spare/c.jpg"))
    build(
        {"pets.yaml": "path: datasets/pets\ntrain: images/train\nval: images/train\nnames: [cat]"}
    )
    build({"datasets/pets/data.yaml": "train: images\nnames: [old]"})
    for purpose in ("train", "test"):
        assert found("pets.yaml", purpose) == ["datasets/pets/images/train/a.jpg"]
    assert read_dataset("pets.yaml").labels == ["cat"]
    assert read_dataset("datasets/cars").labels == ["0"]
    build({"pets.yaml": "path: datasets/pets\ntrain: images/absent\nnames: [cat]"})
    with pytest.raises(DetectError, match="cannot find `train: images/absent`"):
        found("pets.yaml")


def test_two_yamls_for_one_folder_are_not_guessed_between(build):
    build(
        yolo("images/a.jpg") | {f"{n}.yaml": f"train: images\nnames: [{n}]" for n in ("cat", "dog")}
    )
    with pytest.raises(DetectError, match="Name the one to use"):
        found()


@pytest.mark.parametrize("yaml", [False, True])
def test_lists_of_images_are_splits_and_an_image_in_both_is_held_out(build, yaml):
    build(yolo(*(f"obj/{name}.jpg" for name in "abcd")) | {"obj.names": "cat"})
    build(
        {
            "train.txt": "data/obj/a.jpg\ndata/obj/b.jpg",
            "test.txt": "data/obj/b.jpg\ndata/obj/c.jpg",
        }
    )
    build({"data.yaml": "train: train.txt\ntest: test.txt\nnames: [cat]"} if yaml else {})
    assert found(".", "train") == ["obj/a.jpg"] and found(".", "test") == ["obj/b.jpg", "obj/c.jpg"]
    assert "obj/d.jpg" in "".join(read_dataset(".", "train").describe_left_out(5))
    assert yaml or found("test.txt", "train") == ["obj/b.jpg", "obj/c.jpg"]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (["photos"], ["test"]),
        (["my_training_data/train"], ["my_training_data/test"]),
        (["test/train"], ["test/test"]),
        (["cats_train", "extra"], ["cats_test"]),
        (["TrainSet/test_track"], ["testset/train"]),
        (["train"], ["test", "test_hard"]),
        (["train2017"], ["val2017"]),
        (["train_station", "test_track", "highway"], []),
    ],
    ids=str,
)
def test_folder_names_give_the_splits(build, train, test):
    build(yolo(*(f"set/{folder}/1.jpg" for folder in train + test)))
    trained, tested = ([f"set/{folder}/1.jpg" for folder in sorted(each)] for each in (train, test))
    assert found("set", "train") == trained and found("set", "test") == (tested or trained)
    assert (
        not test
        or f"leaving out {len(test)} image" in read_dataset("set", "train").describe_left_out(5)[0]
    )


def test_a_test_split_is_trained_on_only_if_it_is_named(build):
    build(yolo("set/test/1.jpg"))
    assert found("set/test", "train") == ["set/test/1.jpg"]
    with pytest.raises(DetectError, match="only a test split"):
        found("set", "train")


@pytest.mark.parametrize(
    ("folders", "train", "test"),
    [
        (["training/a", "training/b", "Testing/a", "more/c"], "abc", "a"),
        (["photos/a", "valid/b"], "a", "b"),
        (["bus", "train"], ["bus", "train"], ["bus", "train"]),
    ],
)
def test_classify_chooses_splits_by_the_same_rule(build, tmp_path, folders, train, test):
    build({f"{folder}/1.jpg": None for folder in folders})
    with open_workers(1) as workers:
        for purpose, labels in (("train", train), ("test", test)):
            assert sorted(read_classes(tmp_path, purpose, workers).labels) == list(labels)


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        (["images/a.webp.jpg", "images/a.jpg"], {"labels/a.webp.txt": ROW}, ["images/a.webp.jpg"]),
        (["images/café 1.jpg"], {"labels/caf%C3%A9%201.txt": ROW}, ["images/café 1.jpg"]),
        (
            ["JPEGImages/a.jpg", "SegmentationClass/a.png"],
            {"Annotations/a.xml": voc([], (200, 100))},
            ["JPEGImages/a.jpg"],
        ),
        (
            ["train/1.jpg"],
            {"train/x.json": coco_of("1.jpg"), "test/x.json": coco_of("1.jpg")},
            ["train/1.jpg"],
        ),
        (["train/1.jpg"], {"test.json": coco_of("1.jpg")}, []),
        (
            ["b/1.jpg", "b/2.jpg"],
            {"b/x.json": coco_of("2.jpg"), "a/x.json": coco_of("1.jpg")},
            ["b/2.jpg"],
        ),
        (["a/2.jpg", "b/1.jpg"], {"x.json": coco_of("a/1.jpg")}, []),
        (
            ["images/b/1.jpg", "images/b/2.jpg"],
            {"labels/a/1.txt": ROW, "labels/b/2.txt": ROW},
            ["images/b/2.jpg"],
        ),
        (
            ["p/07/1.jpg"],
            {"folds/01.json": coco_of("07/1.jpg"), "folds/07.json": coco_of("2.jpg")},
            ["p/07/1.jpg"],
        ),
        (["neg/1.jpg"], {"x.json": coco_of("1.jpg")}, ["neg/1.jpg"]),
        (["a.jpg"], {"x.csv": "image,x1,y1,x2,y2\na.png,1,2,30,40\na.jpg,80,20,120,80"}, ["a.jpg"]),
    ],
)
def test_a_label_gets_its_own_image_or_none(build, images, labels, expected):
    build(dict.fromkeys(images) | labels)
    assert found() == expected
    boxes = [s.boxes.tolist() for s in read_dataset(".").samples if s.path.exists()]
    assert all(each in ([], [BOX]) for each in boxes) and not ("neg" in images[0] and any(boxes))


NAMES = {
    "train": ["train", "Training", "train2017", "train_set", "photos"],
    "val": ["val", "valid", "Validation"],
    "test": ["test", "Testing", "test_images", "TestSet"],
}
SCENES = ["", "cam1", "cam2", "train_station", "test_track", "day 1"]


@settings(max_examples=150)
@given(seed=seeds)
def test_no_test_image_trains_and_no_label_gets_another_image(tmp_path_factory, seed):
    """Every image is 1.jpg, 2.jpg or 3.jpg, and has a box that only it has. Some are missing."""
    rng = np.random.default_rng(seed)
    top = tmp_path_factory.mktemp("set") / rng.choice(["set", "test", "my_training_data"])
    root = top / rng.choice(["", "v2", "training"])
    write = rng.choice([w for w in writers.WRITERS if w is not writers.open_images])
    truth = {}
    for split, names in NAMES.items():
        folder = root / rng.choice(names)
        for scene in rng.choice(SCENES, rng.integers(1, 3), replace=False):
            images = {}
            for number in rng.choice([1, 2, 3], rng.integers(1, 4), replace=False):
                path = folder / scene / "images" / f"{number}.jpg"
                truth[path] = split, [len(truth), 4, len(truth) + 20, 30]
                images[image(path)] = 64, 48, [truth[path][1]]
            write(folder / scene, images)
            if rng.random() < 0.2:
                shutil.rmtree(folder / scene / "images")
            elif rng.random() < 0.4:
                path.unlink()
    for purpose in ("train", "test"):
        dataset = read_dataset(top, purpose).require_valid()
        got = {
            s.path: (purpose, s.boxes[0].round(3).tolist())
            for s in dataset.samples
            if s.path.exists()
        }
        assert got == {
            path: told for path, told in truth.items() if told[0] == purpose and path.exists()
        }


def test_detections_do_not_match_same_named_images_in_another_folder(build, detect, rng):
    build(yolo("train/1.jpg", "test/1.jpg"))
    image(Path("train/1.jpg"), (200, 100), quality=20)
    for source in ("train/1.jpg", "/elsewhere/train/1.jpg", "C:\\set\\train\\images\\1.jpg"):
        build({"d.jsonl": {"source": source, "detections": [{"box": BOX, "score": 1}]}})
        assert_fails(detect("eval", "test", "--detections", "d.jsonl"), "missing")
    shutil.copytree("test", "copy")
    build({"d.jsonl": {"source": "copy/1.jpg", "detections": [{"box": BOX, "score": 1}]}})
    assert detector.evaluate("test", detections="d.jsonl").ap == 1


def results(*ids):
    return [
        {"image_id": name, "category_id": n, "bbox": [80, 20, 40, 60], "score": 0.9}
        for name, n in zip("ab", ids, strict=True)
    ]


def test_results_for_a_yolo_set_may_count_classes_from_0_or_1(build):
    build(
        yolo("images/a.jpg", "images/b.jpg")
        | {"labels/b.txt": "1" + ROW[1:], "classes.txt": "cat\ndog"}
    )
    for ids in ((0, 1), (1, 2)):
        build({"p.json": results(*ids)})
        assert detector.evaluate(".", detections="p.json").ap == 1
    for ids, message in (((1, 1), "from 0 or from 1"), ((1, 7), "category id 7")):
        build({"p.json": results(*ids)})
        with pytest.raises(DetectError, match=message):
            detector.evaluate(".", detections="p.json")


def test_an_unknown_category_id_is_named(build, detect):
    build({"a.jpg": None, "gt.json": coco_of(), "p.json": [results(3, 3)[0] | {"image_id": 1}]})
    assert_fails(detect("eval", ".", "--detections", "p.json"), "category id 3")


@pytest.mark.parametrize("kind", ["coco", "csv", "coco-results"])
def test_exports_with_scores_are_detections_too(example, signs, tmp_path, detect, kind):
    path, words = (
        tmp_path / f"found.{'csv' if kind == 'csv' else 'json'}",
        [example / "test", "-m", signs],
    )
    detect("run", *words, "--threshold", 0, "--export", kind, path)
    result = detect("eval", *words, "--detections", path)
    ours, theirs = (line.partition(": ")[2] for line in result.stdout.splitlines() if "mAP" in line)
    assert ours == theirs and "stops early" not in result.stderr
    detect("run", *words, "--export", kind, path)
    assert "stops early" in detect("eval", example / "test", "--detections", path).stderr
