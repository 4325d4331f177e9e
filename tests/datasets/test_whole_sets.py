"""Data sets as published, with the other files that come with them. Images are 200x100."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data

from detector import DetectError
from detector.datasets.loading import read_dataset
from detector.media.images import write_image
from detector.training.check import check_data
from detector.training.config import load_config
from detector.training.cross_validation import choose_folds
from tests.datasets.test_exports_of_tools import CAT, SIZE, cvat, region, shapes, task
from tests.datasets.writers import BOX, ROW, coco_of

PASCAL = """# Compatible with PASCAL Annotation Version 1.00
Image filename : "PNGImages/a.png"
Image size (X x Y x C) : 200 x 100 x 3
Bounding box for object 1 "PASpersonWalking" (Xmin, Ymin) - (Xmax, Ymax) : (81, 21) - (120, 80)
"""
KITTI = "{} 0 0 -10 80 20 120 80 -1 -1 -1 0 0 0 -10{}\n"
MINIMAL = {"x": 40, "y": 20, "width": 20, "height": 60} | SIZE


def voc(*objects):
    """Return a VOC file. Each object is a pair of extra XML and a box."""
    edges = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    listed = (
        f"<object><name>cat</name>{more}{edges.format(x + 1, y + 1, *far)}</object>"
        for more, (x, y, *far) in objects
    )
    return f"<annotation>{''.join(listed)}</annotation>"


def minimal(number=1, **more):
    return {"image": "a.jpg", "id": 1, "annotation_id": number} | more


ROTATION = (
    "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
)
RECT = {"name": "rect", "x": 80, "y": 20, "width": 40, "height": 60}
READ = {
    "KITTI's calibrations": (
        "Car",
        {
            "label_2/a.txt": KITTI.format("Car", ""),
            "calib/a.txt": "P0: " + "7.2e+02 " * 12 + "\nR0_rect: 1 0 0 0 1 0 0 0 1\n",
            "planes/a.txt": "# Plane\nWidth 4\nHeight 1\n0 -1 0 1.6\n",
            "oxts/a.txt": "49.0 8.4 " * 15,
        },
    ),
    "a KITTI class with a number": ("Route 66", {"a.txt": KITTI.format("Route 66", "")}),
    "with a small number": ("Lane 1", {"a.txt": KITTI.format("Lane 1", "")}),
    "with a number and a score": ("Lane 1", {"a.txt": KITTI.format("Lane 1", " 0.9")}),
    "among zeros": ("Lane 0", {"a.txt": "Lane 0 0 0 0 80 20 120 80 0 0 0 0 0 0 0"}),
    "a score among zeros": ("Lane", {"a.txt": "Lane 0 0 0 80 20 120 80 0 0 0 0 0 0 0 1"}),
    "two annotations in JSON-MIN": (
        "cat",
        {
            "x.json": [
                minimal(1, updated_at="2026", label=[MINIMAL | {"rectanglelabels": ["cat"]}]),
                minimal(2, updated_at="2025", label=[MINIMAL | {"x": 9, "rectanglelabels": ["a"]}]),
            ]
        },
    ),
    "a region's choice": (
        "cat",
        {"x.json": [task(region(**MINIMAL), region(**MINIMAL, choices=["cat"]))]},
    ),
    "a region's taxonomy": (
        "cat",
        {"x.json": [task(region(**MINIMAL), region(**MINIMAL, taxonomy=[["animal", "cat"]]))]},
    ),
    "a label before a choice": (
        "cat",
        {"x.json": [task(CAT, region(**MINIMAL, choices=["occluded"]))]},
    ),
    "a choice in JSON-MIN": ("cat", {"x.json": [minimal(box=[MINIMAL], choice="cat")]}),
    "a taxonomy in JSON-MIN": (
        "cat",
        {"x.json": [minimal(box=[MINIMAL], kind=[MINIMAL | {"taxonomy": [["pet", "cat"]]}])]},
    ),
    "CVAT's turned VOC box": ("cat", {"a.xml": voc((ROTATION, (70, 30, 130, 70)))}),
    "names in a file of any name": ("cat", {"labels/a.txt": ROW, "aerial.names": "cat\ndog\n"}),
    "scored YOLO rows beside": ("0", {"labels/a.txt": ROW, "run/a.txt": "0 .2 .2 .1 .1 .9"}),
    "rows in pixels beside": ("0", {"labels/a.txt": ROW, "run/a.txt": "cat .9 10 10 50 50"}),
    "a folder of predictions": ("0", {"labels/a.txt": ROW, "predictions/a.txt": "0 .2 .2 .1 .1"}),
    "scored COCO beside": (
        "cat",
        {"x.json": coco_of(), "y.json": coco_of("a.jpg", {"bbox": [1, 2, 30, 40], "score": 0.5})},
    ),
    "another table beside": ("0", {"a.txt": ROW, "x.csv": "file,a,b,c,d,e\na.jpg,0,1,0,0,1"}),
    "bare corners": (
        "cat",
        {"b.jpg": None, "x.csv": "a.jpg,80,20,120,80,cat\nb.jpg,5,5,199,99,cat"},
    ),
    "a bare corner and size": ("cat", {"x.csv": "a.jpg;cat;80;20;40;60\n"}),
    "bare centres, as shares": ("object", {"x.csv": "a.jpg,.5,.5,.2,.6\n"}),
    "a title, and a last comma": ("cat", {"x.csv": "Cats\n\na.jpg,80,20,40,60,cat,\n"}),
    "AutoML": ("cat", {"x.csv": "TRAIN,gs://b/a.jpg,cat,.4,.2,,,.6,.8,,\n"}),
    "AutoML's four corners": ("cat", {"x.csv": "a.jpg,cat,.4,.2,.6,.2,.6,.8,.4,.8\n"}),
    "a VIA 1 project": (
        "cat",
        {
            "x.json": {
                "_via_img_metadata": {
                    "a.jpg1": {
                        "filename": "a.jpg",
                        "regions": {
                            "0": {"shape_attributes": RECT, "region_attributes": {"k": {"cat": 1}}}
                        },
                    }
                }
            }
        },
    ),
    "Edge Impulse's info": (
        "cat",
        {"info.labels": {"files": [{"path": "a.jpg", "boundingBoxes": [RECT | {"label": "cat"}]}]}},
    ),
}


@pytest.mark.parametrize(("label", "files"), READ.values(), ids=READ)
def test_the_box_is_read_with_its_class(build, label, files):
    build({"a.jpg": None} | files)
    dataset = read_dataset(".").require_valid()
    np.testing.assert_allclose(dataset.samples[0].boxes, [BOX], atol=1e-6)
    assert dataset.labels == [label] and not dataset.unreadable


@pytest.mark.parametrize("name", ["readme.txt", "README.roboflow.txt", "about.txt"])
def test_notes_that_quote_an_annotation_are_not_labels(build, name):
    notes = f"1. The files\n\nEach looks like this:\n{PASCAL}"
    build({"PNGImages/a.png": None, "Annotation/a.txt": PASCAL, name: notes})
    dataset = read_dataset(".").require_valid()
    assert [s.boxes.tolist() for s in dataset.samples] == [[BOX]] and not dataset.unreadable
    assert bool(dataset.describe_left_out(9)) == (name == "about.txt")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.jpg,10,10,40,50,cat", "could be x1,y1,x2,y2 or x,y,width,height"),
        ("a.jpg,200,100,cat,80,20,120,80", "which of its 8 columns"),
        ("a.jpg,80,20,40,60\nTotal,80,20,40,60", "'Total' is not an image's name"),
        ("Bild,links,oben,rechts,unten\na.jpg,80,20,40,60", "do not know these columns"),
        ("a.jpg,80,20,120,80,3", "which of its 6 columns"),
    ],
)
def test_a_csv_with_no_header_that_can_mean_two_things_gets_the_cause(build, detect, rows, cause):
    build({"a.jpg": None, "x.csv": rows})
    result = detect("check", ".")
    assert result.exit_code == 1 and cause in result.stderr and "no labels" not in result.output


def test_scored_drafts_of_other_photos_with_the_same_names_are_labels(build):
    draft = coco_of("a.jpg", {"score": 0.9})
    build({"first/a.jpg": None, "first/a.txt": ROW, "more/a.jpg": None, "more/x.json": draft})
    assert len(read_dataset(".").require_valid().samples) == 2


def test_two_lists_of_names_that_differ_are_named(build):
    build({"a.jpg": None, "a.txt": ROW, "a.names": "cat", "b.names": "dog"})
    with pytest.raises(DetectError, match="both list classes"):
        read_dataset(".").require_valid()


@pytest.mark.parametrize("stored", ["my photo (1).jpg", "my_photo_1.jpg"])
def test_a_name_that_an_upload_changed_is_paired(build, stored):
    uploaded = task(CAT) | {"data": {"image": "/data/upload/1/0a1b2c3d-my_photo_1.jpg"}}
    build({stored: None, "x.json": [uploaded]})
    dataset = read_dataset(".")
    assert dataset.samples[0].path.name == stored and not dataset.describe_left_out(9)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.json", [task(region(imageDataURL="data:", bitmasklabels=["cat"]))]),
        ("x.json", [task(region(format="rle", rle=[0, 1]) | {"type": "brushlabels"})]),
        ("x.json", [task(region(x=5, y=5, width=1, keypointlabels=["cat"]))]),
        ("x.json", [minimal(tag=[SIZE | {"imageDataURL": "data:", "bitmasklabels": ["cat"]}])]),
        ("a.json", shapes({"shape_type": "point", "points": [[5, 5]]})),
        ("x.xml", cvat('<points label="cat" points="5,5"/>')),
    ],
)
def test_an_image_whose_shapes_give_no_box_is_not_a_negative(build, name, content):
    build({"a.jpg": None, "b.jpg": None, "b.txt": ROW, name: content})
    dataset = read_dataset(".").require_valid()
    assert [s.path.name for s in dataset.samples] == ["b.jpg"]
    assert "only shapes give no box (not used): 1" in "".join(dataset.describe_left_out(9))


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"day2/a.jpg": None, "x.json": coco_of("day1/a.jpg")}, True),
        ({"north/images/a.jpg": None, "x.json": coco_of("south/images/a.jpg")}, True),
        ({"images/day2/a.jpg": None, "labels/day1/a.txt": ROW}, True),
        ({"day2/a.jpg": None, "x/a.json": shapes() | {"imagePath": "../day1/a.jpg"}}, True),
        ({"day1/a.jpg": None, "x.json": coco_of("C:/old/day1/a.jpg")}, False),
        ({"day1/a.jpg": None, "x.json": coco_of("images/a.jpg")}, False),
        ({"image_2/a.jpg": None, "label_2/a.txt": ROW}, False),
    ],
)
def test_labels_for_an_image_in_another_folder_are_named(build, files, said):
    build(files)
    assert ("another folder" in "".join(read_dataset(".").describe_left_out(9))) == said


@pytest.mark.parametrize("yolo", [ROW, ROW + "0 .1 .1 .1 .1\n"], ids=["left out", "not marked"])
@pytest.mark.parametrize("folder", ["a_labels", "z_labels"])
def test_of_two_formats_the_one_that_marks_difficult_boxes_is_read(build, yolo, folder):
    both = voc(("", BOX), ("<difficult>1</difficult>", (10, 5, 30, 15)))
    build({"images/a.jpg": None, "m_labels/a.xml": both, f"{folder}/a.txt": yolo})
    (sample,) = read_dataset(".").require_valid().samples
    assert sample.ignore.tolist() == [False, True] and set(sample.labels) == {"cat"}


def checked(build, pictures):
    for number, picture in enumerate(pictures):
        write_image(Path(f"{number:02}.jpg"), np.ascontiguousarray(picture))
        build({f"{number:02}.txt": ROW})
    return check_data(".", load_config(), None, 1)


def test_a_copy_is_equal_and_a_board_with_another_piece_is_alike(build):
    board = np.dstack([skimage.data.checkerboard().repeat(2, 0).repeat(2, 1) // 2 + 60] * 3)
    pawn = cv2.circle(board.copy(), (75, 75), 7, (90, 90, 90), -1)
    king = cv2.rectangle(board.copy(), (72, 66), (78, 84), (90, 90, 90), -1)
    said = checked(build, [pawn, king, cv2.resize(pawn, (300, 300))]).findings(9)
    assert said == [
        "Duplicate images: 1\n  02.jpg = 00.jpg",
        "Images that look alike: 1\n  01.jpg is like 00.jpg",
    ]


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_frames_of_one_video_are_held_out_together(build, rng, shuffled):
    scenes = [
        getattr(skimage.data, name)() for name in ("coffee", "chelsea", "astronaut", "rocket")
    ]
    frames = [(n, s[50:250, 15 * k :][:, :300]) for n, s in enumerate(scenes) for k in range(4)]
    frames = [frames[k] for k in (rng.permutation(16) if shuffled else range(16))]
    found = checked(build, [frame for _, frame in frames])
    folds, scene = choose_folds(found.samples, found.related(), rng), [n for n, _ in frames]
    assert sorted(np.array(scene)[fold].tolist() for fold in folds) == [[n] * 4 for n in range(4)]


def test_one_scene_is_held_out_in_stretches_with_a_warning(build, rng, caplog):
    found = checked(build, [skimage.data.coffee()[50:250, 9 * k :][:, :300] for k in range(10)])
    folds = choose_folds(found.samples, found.related(), rng)
    assert sorted(np.flatnonzero(fold).tolist() for fold in folds)[:2] == [[0, 1], [2, 3]]
    assert "10 images look alike" in caplog.text
