"""The quirks of the exports of each labelling tool. Every image is 200x100."""

import numpy as np
import pytest
from PIL import Image

from detector import DetectError
from detector.datasets.loading import read_dataset
from scripts.example_data import voc
from tests.datasets.writers import BOX, ROW, coco_of
from tests.helpers import assert_fails, image

SIZE = {"original_width": 200, "original_height": 100}


def shapes(*listed):
    return {"imagePath": "a.jpg", "shapes": [{"label": "cat"} | shape for shape in listed]}


def cvat(shape):
    return (
        f'<annotations><image name="a.jpg" width="200" height="100">{shape}</image></annotations>'
    )


def task(*results, **more):
    return {
        "data": {"img": "/data/local-files/?d=x/a.jpg"},
        "annotations": [{"result": results, **more}],
    }


def region(**value):
    return {"id": "r", **SIZE, "value": value}


CAT = region(x=40, y=20, width=20, height=60, rectanglelabels=["cat"])
ONE_BOX = {
    "a pose": {"a.txt": "0 .5 .5 .2 .6 .45 .3 2 .55 .3 2"},
    "a pose, unseen": {"a.txt": "0 .5 .5 .2 .6 0 0 0 .55 .3 1"},
    "decimal commas": {"a.txt": "0 0,5 0,5 0,2 0,6"},
    "commas": {"a.txt": "0,0.5,0.5,0.2,0.6"},
    "a repeat": {"a.txt": ROW * 2},
    "only nc": {"a.txt": ROW, "data.yaml": "nc: 2"},
    "a label with the suffix": {"a.jpg.txt": ROW},
    "a polygon": {
        "x.json": coco_of("a.jpg", {"bbox": [], "segmentation": [[80, 20, 120, 20, 99, 80]]})
    },
    "a turned bbox": {
        "x.json": coco_of("a.jpg", {"bbox": [70, 30, 60, 40], "attributes": {"rotation": 90}})
    },
    "COCO's tasks": {
        "annotations/instances_val2017.json": coco_of(),
        "annotations/person_keypoints_val2017.json": coco_of("a.jpg", {"bbox": [1, 2, 3, 4]}),
        "annotations/captions_val2017.json": coco_of()
        | {"annotations": [{"image_id": 1, "caption": "a"}]},
        "annotations/image_info_test2017.json": {"images": [], "categories": []},
    },
    "shares": {"x.csv": "file,xmin,ymin,xmax,ymax\na.jpg,.4,.2,.6,.8"},
    "centres": {"x.csv": "name;cx;cy;w;h\na;100;50;40;60"},
    "the box's own size": {"x.csv": "image,x1,y1,x2,y2,width,height\na.jpg,80,20,120,80,40,60"},
    "four corners": {
        "a.json": shapes(
            {"shape_type": "rotation", "points": [[80, 50], [99, 20], [120, 50], [99, 80]]}
        )
    },
    "two parts": {
        "a.json": shapes(
            {"group_id": 1, "points": [[80, 20], [90, 20], [90, 30]]},
            {"group_id": 1, "points": [[120, 80], [99, 70], [99, 80]]},
            {"shape_type": "point", "points": [[1, 1]]},
        )
    },
    "a turned box": {
        "x.xml": cvat(
            '<box label="cat" xtl="70" ytl="30" xbr="130" ybr="70" rotation="270"/><tag label="x"/>'
        )
    },
    "an outline": {
        "x.xml": cvat('<polygon label="cat" points="80,20;120,30;90,80"/><points points="1,1"/>')
    },
    "an ellipse": {
        "x.xml": cvat('<ellipse label="cat" cx="100" cy="50" rx="30" ry="20" rotation="90"/>')
    },
    "a mask": {
        "x.xml": cvat('<mask label="cat" left="80" top="20" width="40" height="60" rle="0"/>')
    },
    "turned about its corner": {
        "x.json": [task(region(x=60, y=20, width=30, height=40, rotation=90))]
    },
    "radii": {"x.json": [task(region(x=50, y=50, radiusX=10, radiusY=30))]},
    "percent points": {"x.json": [task(region(points=[[40, 20], [60, 30], [50, 80]]))]},
    "a shape and its label": {"x.json": [task(region(x=40, y=20, width=20, height=60), CAT)]},
    "JSON-MIN": {
        "x.json": [{"image": "a.jpg", "label": [SIZE | CAT["value"]], "annotation_id": 1}]
    },
    "captions beside it": {"a.xml": voc([("cat", *BOX)], (200, 100)), "a.txt": "A cat on 2 mats"},
}


@pytest.mark.parametrize("case", ONE_BOX)
def test_one_box(build, detect, case):
    build({"a.jpg": None} | ONE_BOX[case])
    (only,) = read_dataset(".").require_valid().samples
    np.testing.assert_allclose(only.boxes, [BOX], atol=1e-6)
    assert detect("check", ".").exit_code == 0


def test_an_outline_that_touches_the_edges_is_not_a_pose(build):
    build({"a.jpg": None, "a.txt": "0 .1 .1 .5 .1 .9 .5 1 .7 .5 1"})
    assert read_dataset(".").samples[0].boxes.tolist() == [[20, 10, 200, 100]]


def test_a_circle_gives_its_box_and_difficult_is_ignored(build):
    circle = {"shape_type": "circle", "points": [[100, 50], [106, 58]], "difficult": True}
    build({"a.jpg": None, "a.json": shapes(circle)})
    (only,) = read_dataset(".").samples
    assert only.boxes.tolist() == [[90, 40, 110, 60]] and only.ignore.all()


def test_tasks_that_nobody_finished_are_not_negatives(build):
    skipped = task(was_cancelled=True) | {"data": {"image": "b.jpg"}}
    untouched = {"data": {"image": "c.jpg"}, "annotations": [], "predictions": [{"result": [CAT]}]}
    build({"a.jpg": None, "b.jpg": None, "c.jpg": None, "x.json": [task(CAT), skipped, untouched]})
    dataset = read_dataset(".")
    assert dataset.labels == ["cat"] and [path.name for path in dataset.unlabelled] == [
        "b.jpg",
        "c.jpg",
    ]


def test_kittis_dont_care_is_a_region_for_every_class(build):
    rows = [
        f"{name} 0 0 0 80 20 120 80 1 1 1 0 0 0 0" for name in ("Car", "Traffic cone", "DontCare")
    ]
    build({"image_2/a.png": None, "image_3/a.png": None, "label_2/a.txt": "\n".join(rows)})
    (only,) = read_dataset(".").require_valid().samples
    assert (
        only.labels[only.crowd].tolist()
        == ["Car", "Traffic cone"]
        == only.labels[~only.ignore].tolist()
    )
    assert only.path.parent.name == "image_2"


@pytest.mark.parametrize("column", ["class_id", "Category ID", "type", "cls"])
def test_a_column_of_classes_is_found(build, column):
    build(
        {
            "a.jpg": None,
            "x.csv": f"image,x1,y1,x2,y2,{column}\na.jpg,1,2,30,40,1\na.jpg,5,6,70,80,2",
        }
    )
    assert read_dataset(".").labels == ["1", "2"]


def test_a_size_from_before_exif_rotation_is_taken_only_if_the_boxes_show_it(build, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image(tmp_path / "a.jpg", (200, 100), exif=exif)
    build({"x.json": coco_of("a.jpg", {"bbox": [20, 120, 60, 40]})})
    assert read_dataset(".").require_valid().samples[0].boxes.tolist() == [[20, 120, 80, 160]]
    for box in ([120, 20, 60, 40], [20, 20, 60, 40]):
        build({"x.json": coco_of("a.jpg", {"bbox": box})})
        with pytest.raises(DetectError, match="unrotated copy"):
            read_dataset(".").require_valid()


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a.txt": ROW * 2}, "Repeated boxes (each counts once): 1\n  a.txt, line 2"),
        (
            {"x.json": coco_of("a.jpg", {}, {"category_id": 2, "iscrowd": 1})},
            "'ball' (1) are marked as crowds",
        ),
        ({"a.txt": ROW, "b.jpg": None, "notes.json": "[1]"}, "not labels: 1\n  notes.json"),
        ({"a.txt": ROW, "more/b.jpg": None}, "no label file (not used): 1\n  more/b.jpg"),
        ({"x.csv": "image,x1,y1,x2,y2,animal\na.jpg,1,2,30,40,cat"}, "x.csv: animal"),
        (ONE_BOX["two parts"], "shapes[2]: point"),
        (ONE_BOX["COCO's tasks"], "captions_val2017.json: a COCO file with no boxes"),
    ],
)
def test_what_is_left_out_is_reported_by_every_command(build, detect, files, said):
    build({"a.jpg": None, "d.jsonl": '{"source": "a.jpg", "detections": []}'} | files)
    assert said in detect("check", ".").stdout
    assert said in detect("eval", ".", "--detections", "d.jsonl").stderr


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.jpg": None}, "detect label"),
        ({"labels/a.txt": ROW, "classes.txt": "cat"}, "name their folder too"),
        ({"a.xml": voc([("cat", *BOX)], (200, 100))}, "name their folder too"),
        (
            {"images/a.jpg": None, "labels/a.txt": ROW, "labels/b.txt": ROW},
            "labels/b.txt: the image named b is missing from /",
        ),
        ({"a.jpg": None, "x.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
        (
            {"a.jpg": None, "a.txt": "2 .5 .5 .2 .6", "data.yaml": "nc: 2"},
            "class 2 is not in the list",
        ),
    ],
)
def test_the_last_line_names_the_cause(build, detect, files, cause):
    build(files)
    assert_fails(result := detect("check", "."))
    assert cause in result.stderr.splitlines()[-1]


def test_crops_of_inrias_size_from_elsewhere_are_whole_objects(tmp_path):
    for folder in ("bottles", "train_64x128_H96"):
        image(tmp_path / folder / "pos" / "a.png", (64, 128))
    heights = [
        read_dataset(tmp_path / f).samples[0].boxes[0, 1::2].tolist()
        for f in ("bottles", "train_64x128_H96")
    ]
    assert heights == [[0, 128], [16, 112]]
