import json
import shutil
from contextlib import suppress

import numpy as np
import pytest

from detector import DetectError
from detector.core.boxes import as_boxes, clip
from detector.datasets.formats import FORMATS
from detector.datasets.loading import read_dataset
from scripts.example_data import voc as voc_text
from tests.datasets import writers
from tests.datasets.writers import WRITERS, put
from tests.helpers import image

BOXES = {"a 1.jpg": [[0, 0, 10, 10], [20, 5, 50, 45]], "b.v2.PNG": [[3, 4, 30, 20]], "c.jpg": []}


@pytest.fixture
def images(tmp_path):
    return {image(tmp_path / "images" / name): (64, 48, boxes) for name, boxes in BOXES.items()}


def boxes_in(path, purpose=None):
    samples = read_dataset(path, purpose).require_valid().samples
    return {sample.path.name: sample.boxes.round(4).tolist() for sample in samples}


def label_files(root):
    return [p for p in sorted(root.rglob("*")) if p.is_file() and p.parent.name != "images"]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("windows", [None, "utf-8-sig", "utf-16", "cp1252"])
def test_every_format_gives_the_same_boxes(tmp_path, images, write, windows):
    write(tmp_path, images)
    name = (
        "face" if write in (writers.fddb, writers.wider, writers.pascal) or not windows else "tête"
    )
    for path in label_files(tmp_path) if windows else ():
        text = path.read_text().replace("\n", "\r\n\r\n").replace("face", name)
        path.write_bytes(text.encode(windows))
    for folder in [p for p in tmp_path.iterdir() if p.is_dir() and windows]:
        folder.rename(folder.with_name(folder.name.upper()))
    assert boxes_in(tmp_path) == BOXES
    assert read_dataset(tmp_path).labels == [name]


def test_there_is_a_writer_for_every_format(tmp_path, images):
    for write in WRITERS:
        write(tmp_path, images)
    dataset = read_dataset(tmp_path).require_valid()
    assert sorted(dataset.formats) == sorted(each.name for each in FORMATS)
    assert len(dataset.samples) == 3


@pytest.mark.parametrize("write", WRITERS)
def test_label_files_can_be_named_directly(tmp_path, images, write):
    write(tmp_path, images)
    assert (
        boxes_in(
            [
                path
                for path in label_files(tmp_path)
                if path.stem not in ("data", "class-descriptions-boxable")
            ]
        )
        == BOXES
    )


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.slow
def test_damaged_files_give_messages_and_never_crash(tmp_path, images, write, rng):
    write(tmp_path, images)
    path = max(label_files(tmp_path), key=lambda p: p.stat().st_size)
    clean, refused = path.read_bytes(), 0
    for _ in range(150):
        start = rng.integers(len(clean))
        path.write_bytes(
            clean[:start]
            + rng.choice([b"", b"-", b"\xff", b"9e99", b"\n", b'"'])
            + clean[start + rng.integers(9) :]
        )
        refused += 1
        with suppress(DetectError):
            boxes_in(tmp_path)
            refused -= 1
    assert refused > 10


@pytest.mark.parametrize("write", WRITERS)
def test_inria_gives_the_same_boxes_through_every_reader(data, tmp_path, write):
    original = read_dataset(data("INRIAPerson"), "train")
    images = {
        s.path: (*original.sizes[s.path], s.boxes.tolist())
        for s in original.samples
        if len(s.boxes)
    }
    (tmp_path / "images").symlink_to(data("INRIAPerson") / "Train" / "pos")
    write(tmp_path, images)
    again = boxes_in(tmp_path)
    assert sum(map(len, again.values())) == 1237
    for path, (width, height, boxes) in images.items():
        expected = clip(as_boxes(boxes), width, height) if write is writers.fddb else boxes
        np.testing.assert_allclose(again[path.name], expected, atol=1e-3)


def test_the_original_inria_annotation_is_read(data, tmp_path):
    image(tmp_path / "pos" / "crop001501.png", (1060, 605))
    (tmp_path / "annotations").mkdir()
    shutil.copy(data("original_inria_annotation.txt"), tmp_path / "annotations" / "crop001501.txt")
    (only,) = read_dataset(tmp_path).require_valid().samples
    assert (len(only.boxes), only.boxes[0].tolist(), only.exhaustive) == (
        4,
        [250, 151, 300, 295],
        False,
    )


def test_inrias_root_gives_one_split_and_none_of_its_crops(tmp_path):
    for split in ("Train", "Test"):
        photo = image(tmp_path / split / "pos" / f"{split}.png")
        writers.pascal(tmp_path / split, {photo: (64, 48, [[1, 2, 9, 30]])})
        (tmp_path / split / "Annotation").rename(tmp_path / split / "annotations")
        image(tmp_path / split / "neg" / f"no {split}.png")
    image(tmp_path / "96X160H96" / "Train" / "pos" / "crop.png", (96, 160))
    (tmp_path / "train_64x128_H96").mkdir()
    (tmp_path / "train_64x128_H96" / "neg").symlink_to("broken")
    assert list(boxes_in(tmp_path, "test")) == ["Test.png", "no Test.png"]
    assert list(boxes_in(tmp_path, "train")) == ["Train.png", "no Train.png"]
    assert boxes_in(tmp_path / "96X160H96")["crop.png"][0][1::2] == [32, 128]


def test_voc_is_read_by_name_and_not_by_its_wrong_filename(tmp_path):
    image(tmp_path / "a.jpg")
    image(tmp_path / "other.jpg")
    put(
        tmp_path / "a.xml",
        """<annotation><filename>other.jpg</filename><path>C:\\x.jpg</path><object>
        <part><name>hand</name><bndbox><xmin>5</xmin></bndbox></part>
        <bndbox><ymax>10.0</ymax><xmax>10</xmax><ymin>1</ymin><xmin> 1 </xmin></bndbox>
        <difficult>1</difficult><name>cat</name></object></annotation>""",
    )
    dataset = read_dataset(tmp_path)
    assert boxes_in(tmp_path) == {"a.jpg": [[0, 0, 10, 10]]}
    assert dataset.samples[0].ignore.tolist() == [True]
    assert [path.name for path in dataset.unlabelled] == ["other.jpg"]


def test_voc_image_sets_say_the_split(tmp_path, images):
    writers.voc(tmp_path, images)
    put(tmp_path / "ImageSets/Main/train.txt", "a 1\nc\n")
    put(tmp_path / "ImageSets/Main/val.txt", "b.v2\n")
    assert list(boxes_in(tmp_path, "test")) == ["b.v2.PNG"]


def test_coco_with_windows_paths_and_crowds(tmp_path):
    image(tmp_path / "pics" / "a.jpg")
    boxes = [
        {"image_id": 0, "category_id": 0, "bbox": [1, 2, 3, 4]},
        {"image_id": "0", "category_id": 90, "bbox": [0, 0, 9, 9], "iscrowd": 1},
    ]
    names = [{"id": 90, "name": "dog"}, {"id": 0, "name": "cat"}]
    listed = [{"id": 0, "file_name": "..\\..\\old\\a.jpg"}]
    put(
        tmp_path / "x.json",
        json.dumps({"images": listed, "annotations": boxes, "categories": names}),
    )
    (only,) = read_dataset(tmp_path).samples
    assert only.path == tmp_path / "pics" / "a.jpg"
    assert (only.labels.tolist(), only.crowd.tolist()) == (["cat", "dog"], [False, True])


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_yolo_splits_empty_files_and_missing_files(tmp_path, layout):
    def folder(kind, split):
        return tmp_path / layout.format(kind=kind, split=split)

    for split, row in (("train", "0 .5 .5 .5 .5"), ("valid", "0 .25 .25 .75 .25 .5 1")):
        for name in ("1.jpg", "empty.jpg", "unlabelled.jpg"):
            image(folder("images", split) / name)
        put(folder("labels", split) / "1.txt", row)
        put(folder("labels", split) / "empty.txt", "")
    put(
        tmp_path / "data.yaml",
        f"val: ../{folder('images', 'valid').relative_to(tmp_path)}\nnames: [no]",
    )
    for given in (tmp_path, tmp_path / "data.yaml", folder("images", "train")):
        assert boxes_in(given, "train") == {"1.jpg": [[16, 12, 48, 36]], "empty.jpg": []}
        assert [p.name for p in read_dataset(given, "train").unlabelled] == ["unlabelled.jpg"]
    assert boxes_in(tmp_path, "test")["1.jpg"] == [[16, 12, 48, 48]]
    assert read_dataset(tmp_path).labels == ["no"]


def test_a_spreadsheets_csv_is_read(tmp_path):
    image(tmp_path / "a.jpg")
    put(
        tmp_path / "x.csv",
        "My boxes;;\n\nImage;X;Y;Width;Height;Label;Ignore\n a.jpg ;1,5;2;10;20;'=1+1;FALSE\n;;;\n",
    )
    assert boxes_in(tmp_path) == {"a.jpg": [[1.5, 2, 11.5, 22]]}
    assert read_dataset(tmp_path).labels == ["=1+1"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.xml",
            voc_text([("x", 30, 5, 20, 9)], (64, 48)),
            r"a.xml, line 5: .* ends left of its start",
        ),
        ("a.xml", voc_text([("x", 70, 5, 90, 9)], (64, 48)), "lies outside the 64x48 image"),
        ("a.xml", voc_text([], (48, 64)), "a.xml: .*resized or unrotated copy"),
        (
            "a.xml",
            '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>',
            "entities are refused",
        ),
        ("a.xml", "<annotation>" + "<a>" * 10**5, "nested over"),
        ("a.json", '{"images": ' + "[" * 10**6, "nested too deeply"),
        ("a.txt", "\n0 32 24 10 10", "a.txt, line 2: .*not pixels"),
        (
            "a.csv",
            "image,x1,y1,x2,y2\na.jpg,1,2,3,9\nTotal,1,2,3,9",
            "line 3: 'Total' is not an image",
        ),
        ("a.csv", "image,x1,y1,x2,y2\na.jpg,1,2,3,9\n```", "line 3: '```' is not an image"),
        ("a.json", '// note\n{"images": []}', "line 1: not JSON"),
        ("a.txt", "0 nan .5 .5 .5", "line 1: expected a number"),
        (
            "a.csv",
            'image,x1,y1,x2,y2\na.jpg,1,2,"1,234",9',
            "line 2, x2: the comma in 1,234 is ambiguous",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_bad_labels_are_refused_with_their_location(tmp_path, name, text, message):
    image(tmp_path / "a.jpg")
    put(tmp_path / name, text)
    with pytest.raises(DetectError, match=message):
        boxes_in(tmp_path)


def test_two_exports_count_once_if_they_agree_and_are_refused_if_not(tmp_path, images):
    writers.voc(tmp_path, images)
    writers.coco(tmp_path, images)
    assert len(read_dataset(tmp_path).require_valid().samples) == 3
    writers.csv(tmp_path, dict.fromkeys(images, (64, 48, [[1, 1, 9, 9]])))
    with pytest.raises(DetectError, match="different boxes"):
        boxes_in(tmp_path)


def test_an_empty_pascal_file_is_not_a_negative(tmp_path, images):
    writers.pascal(tmp_path, images)
    put(tmp_path / "Annotation" / "c.txt", "")
    with pytest.raises(DetectError, match="is empty"):
        boxes_in(tmp_path)


def test_a_class_typed_in_two_cases_is_one_and_a_tools_note_is_passed_over(tmp_path):
    image(tmp_path / "a.jpg")
    put(
        tmp_path / "a.xml",
        voc_text([(n, 1, 1, 9, 9) for n in ("Car", "car", "car", "A", "a")], (64, 48)),
    )
    put(tmp_path / "notes.json", '{"categories": [{"id": 0, "name": "car"}]}')
    assert read_dataset(tmp_path).require_valid().labels == ["A", "a", "car"]


def test_images_of_the_other_split_are_not_called_unlabelled(tmp_path, images):
    for name, part in (("training", list(images)[:2]), ("testing", list(images)[2:])):
        writers.imglab(tmp_path, {path: images[path] for path in part})
        (tmp_path / "all.xml").rename(tmp_path / f"{name}.xml")
    assert list(boxes_in(tmp_path, "test")) == ["c.jpg"]
    assert read_dataset(tmp_path, "test").unlabelled == []
