"""Large and odd inputs for the benchmarks, made from the data sets or from a seed."""

import csv
import json

import av
import cv2
import numpy as np
from PIL import Image

from detector.datasets.loading import read_dataset
from detector.media.images import read_image
from scripts import sets
from scripts.example_data import write_clip
from scripts.harness import street_frames


def photo_folder(folder, count, size=(640, 480)):
    folder.mkdir()
    for number in range(count):
        if number < 20:
            photo = cv2.resize(street_frames()[number], size, interpolation=cv2.INTER_AREA)
            Image.fromarray(photo).save(folder / f"{number}.jpg", quality=90)
        else:
            (folder / f"{number}.jpg").hardlink_to(folder / f"{number % 20}.jpg")
    return folder


def large_photo(path):
    """Of 12 megapixels."""
    Image.fromarray(cv2.resize(street_frames()[3], (4000, 3000))).save(path, quality=90)
    return path


def clip_at_1080p(path, length=150):
    with av.open(sets.DATA / "street" / "MOT16-11.mp4") as clip:
        frames = (frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0))
        write_clip(path, [cv2.resize(next(frames), (1920, 1080)) for _ in range(length)], 30)
    return path


def write_labels(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("filename", "class", "xmin", "ymin", "xmax", "ymax"), *rows])
    return path


def large_boards(folder):
    """Four 12-megapixel photos of 30 circuit boards each. Their 30 px defects are one class."""
    boards, rows = iter(read_dataset(sets.DATA / "objects" / "pcb" / "train").samples), []
    for number in range(4):
        photo = np.empty((5 * 640, 6 * 640, 3), np.uint8)
        for y, x in 640 * np.indices((5, 6)).reshape(2, -1).T:
            photo[y : y + 640, x : x + 640] = read_image((board := next(boards)).path)
            rows += [(f"{number}.jpg", "defect", *box) for box in board.boxes + np.tile([x, y], 2)]
        Image.fromarray(photo).save(folder / f"{number}.jpg", quality=90)
    return write_labels(folder / "labels.csv", rows)


def million_detections(folder, images=10_000, classes=80):
    """A COCO set with 7 objects an image, and results with 100, of which 21 are on an object."""
    rng, objects, results = np.random.default_rng(0), [], []
    for image in range(images):
        boxes = np.hstack([rng.uniform(0, 300, (100, 2)), rng.uniform(20, 170, (100, 2))])
        kinds, scores = rng.integers(classes, size=100) + 1, rng.random(100) ** 4
        for box, kind in zip(boxes[:7].round(2).tolist(), kinds.tolist(), strict=False):
            more = {"id": len(objects) + 1, "area": box[2] * box[3], "iscrowd": 0}
            objects.append({"image_id": image, "category_id": kind, "bbox": box} | more)
        boxes[:21] = np.tile(boxes[:7], (3, 1)) + rng.normal(0, 4, (21, 4))
        kinds[:21], scores[:21] = np.tile(kinds[:7], 3), rng.random(21)
        columns = boxes.round(2).tolist(), kinds.tolist(), scores.round(5).tolist()
        results += [
            {"image_id": image, "category_id": kind, "bbox": box, "score": score}
            for box, kind, score in zip(*columns, strict=True)
        ]
    labels = {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(images)
        ],
        "categories": [{"id": n + 1, "name": f"class number {n}"} for n in range(classes)],
        "annotations": objects,
    }
    paths = folder / "labels.json", folder / "results.json"
    for path, content in zip(paths, (labels, results), strict=True):
        path.write_text(json.dumps(content))
    return paths
