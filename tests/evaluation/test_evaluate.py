import csv
import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detector
from detector.evaluation import report
from tests.helpers import assert_fails, random_boxes, seeds

MARKUP = "</script><img src=x onerror=alert(1)>$\\x$"


def random_coco(folder, rng, images=6, label="a"):
    """Labels and results with crowds, tied scores, an unfound class and over 100 boxes an image."""
    truths, results = [], []
    for image in rng.permutation(images).tolist():
        for x1, y1, x2, y2 in random_boxes(rng, rng.integers(1, 9)).round().tolist():
            one = {
                "image_id": image,
                "category_id": int(rng.choice([1, 4, 9])),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            truths.append(
                one
                | {
                    "id": len(truths) + 1,
                    "area": 1,
                    "iscrowd": int(len(truths) > 2 and rng.random() < 0.2),
                }
            )
            for _ in range(
                rng.choice([1, 3, 130], p=[0.5, 0.45, 0.05]) if one["category_id"] < 9 else 0
            ):
                box = np.abs(one["bbox"] + rng.normal(0, 2, 4)).round().tolist()
                results.append(one | {"bbox": box, "score": round(rng.random(), 2)})
    names = [{"id": 1, "name": label}, {"id": 4, "name": "=1+1"}, {"id": 9, "name": "c"}]
    listed = [{"id": n, "file_name": f"<b>{n}.jpg"} for n in rng.permutation(images).tolist()]
    (folder / "set.json").write_text(
        json.dumps({"info": {}, "images": listed, "annotations": truths, "categories": names})
    )
    (folder / "results.json").write_text(json.dumps(results))
    return folder / "set.json", folder / "results.json"


@settings(max_examples=25)
@given(seed=seeds)
def test_the_coco_protocol_equals_pycocotools(tmp_path_factory, seed):
    labels, results = random_coco(tmp_path_factory.mktemp("coco"), np.random.default_rng(seed))
    truth = COCO(labels)
    peer = COCOeval(truth, truth.loadRes(str(results)), "bbox")
    peer.evaluate()
    peer.accumulate()
    peer.summarize()
    assert detector.evaluate(labels, detections=results, protocol="coco").ap == pytest.approx(
        peer.stats[0], abs=1e-6
    )


def test_a_model_and_its_records_score_alike_in_one_plot(example, signs, tmp_path, detect):
    detect(
        "run",
        example / "test",
        example / "train",
        "-m",
        signs,
        "--threshold",
        0,
        "--json",
        tmp_path / "a.jsonl",
    )
    result = detect(
        "eval", example, "-m", signs, "--detections", tmp_path / "a.jsonl", "--out", tmp_path
    )
    assert "voc protocol; 12 images" in result.stdout and "24 records" in result.stderr
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["ap"] == pytest.approx(metrics["others"][0]["ap"]) and set(
        metrics["labels"]
    ) == {"stop", "yield"}
    assert {"pr.png", "pr.csv", "miss_rate.png", "confusion.png", "report.html"} < {
        p.name for p in tmp_path.iterdir()
    }


def test_negative_images_count_unless_left_out(example, signs, tmp_path):
    (tmp_path / "neg").mkdir()
    shutil.copy(example / "train" / "000.jpg", tmp_path / "neg")
    every, fewer = (
        detector.evaluate([example / "test", tmp_path], signs, positives_only=only)
        for only in (False, True)
    )
    assert (every.images, fewer.images) == (13, 12) and every.ap < fewer.ap


def test_no_detections_score_zero_but_strange_names_get_a_message(example, tmp_path, detect):
    (path := tmp_path / "a.jsonl").write_text('{"source": "000.jpg", "detections": []}')
    assert "AP 0.000" in detect("eval", example, "--detections", path, "--out", tmp_path).stdout
    path.write_text('{"source": "other.jpg", "detections": []}')
    assert_fails(detect("eval", example, "--detections", path), "matches any of these images")
    assert_fails(detect("eval", example, "-m", "face"), "--label")
    assert_fails(detect("eval", example), "Say what to score", status=2)


def test_a_label_matches_however_its_accent_is_composed(tmp_path):
    (tmp_path := tmp_path / "set").mkdir()  # a missing image is looked for in the folders beside it
    (tmp_path / "set.csv").write_text(
        "image,x1,y1,x2,y2,label\n7.jpg,0,0,9,9,v\u00e9lo\n7.jpg,20,0,29,9,bus", "utf-8"
    )
    result = {"image_id": 7.0, "bbox": [0, 0, 9, 9], "score": 1, "label": " ve\u0301lo"}
    (tmp_path / "r.json").write_text(json.dumps([result]))
    assert detector.evaluate(tmp_path / "set.csv", detections=tmp_path / "r.json").ap == 0.5


def test_the_report_equals_the_csv_asks_for_nothing_and_keeps_text_as_text(
    tmp_path, rng, page, example
):
    labels, results = random_coco(tmp_path, rng, label=MARKUP)
    for number in range(6):
        shutil.copy(example / "photo.jpg", tmp_path / f"<b>{number}.jpg")
    detector.evaluate(labels, detections=results, out=tmp_path)
    with (tmp_path / "pr.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["label"] for row in rows} == {MARKUP, "'=1+1"}
    requests, trouble = [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda what: trouble.append(what))
    page.goto(address := (tmp_path / "report.html").as_uri())
    for index, row in enumerate(row for row in rows if row["label"] == MARKUP):
        if index % 5 == 0:
            page.fill("#slider", str(index))
            for key in ("threshold", "precision", "recall", "fppi"):
                assert float(page.inner_text(f"#{key}")) == pytest.approx(
                    float(row[key]), abs=5.1e-5
                )
    assert MARKUP in page.inner_text("#curve") and "<b>" in page.inner_text("#false")
    assert page.locator("b, img[src=x]").count() == 0 < page.locator("#false img").count()
    assert [url for url in requests if not url.startswith("data:")] == [address] and not trouble


def test_the_report_does_not_grow_with_the_set(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(report, "MOST_POINTS", 60)
    sizes = []
    for images in (150, 600):
        labels, results = random_coco(tmp_path, rng, images)
        detector.evaluate(labels, detections=results, out=tmp_path)
        sizes.append((tmp_path / "report.html").stat().st_size)
    assert sizes[1] < sizes[0] + 200 * 200  # the list of likely missing labels may fill up
