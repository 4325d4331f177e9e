"""Gathers the photos that the bundled networks learn from, with labels in one style."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.core import boxes as geometry
from detector.core.progress import progress
from detector.core.sample import Sample
from detector.datasets.loading import read_dataset
from detector.models.nms import suppress
from scripts import sets, teacher

FOLDER = Path("out/training")
SURE, UNSURE = 0.9, 0.4  # the teacher's chances: of an object, and of a box that is ignored
STREET_COPIES = 3  # the other sets have few whole people who walk
FACE_TO_BODY = 0.0, 1.3, 1.0, 1.4  # to the head and chest, as `moves` gives it


def _samples(data):
    return read_dataset(data, "train").samples


def _everyday():
    paths = [
        *(sets.DATA / "imagen").glob("*.jpg"),
        *(sets.DATA / "imagenet_samples").glob("*.JPEG"),
    ]
    return sorted(paths)


def _backgrounds():
    return [(s.path, (), ()) for s in _samples(sets.INRIA) if not len(s.boxes)]


def _faceless(path, faces):
    """The people in whose upper part no face is labelled. They may have one all the same."""
    boxes, chances = teacher.people_in(path)
    tops = boxes.copy()
    tops[:, 3] = np.minimum(boxes[:, 3], boxes[:, 1] + 1.5 * geometry.sizes(boxes)[:, 0])
    return tops[(chances > UNSURE) & (geometry.covered(faces, tops) < 0.6).all(axis=0)]


def faces():
    """Yield each photo's path, its objects, and the regions to ignore."""
    for sample in _samples(sets.WIDER / "train") + _samples(sets.MASKED / "train"):
        yield sample.path, sets.as_heads(sample.boxes), ()
    for sample in progress(_samples(sets.FDDB_TRAIN), "Finding unlabelled people"):
        yield sample.path, sample.boxes, _faceless(sample.path, sample.boxes)
    for path in progress(_everyday(), "Finding unlabelled people"):
        yield path, (), _faceless(path, np.zeros((0, 4)))
    yield from _backgrounds()


def _completed(sample):
    """Add the people whom the labels leave out: as objects if the teacher is sure of them."""
    boxes, chances = teacher.people_in(sample.path)
    new = (geometry.iou(boxes, sample.boxes) < 0.4).all(axis=1) & (chances > UNSURE)
    boxes, chances = boxes[new], chances[new]
    kept = suppress(boxes, chances, 1.0, iou=0.6)[0]
    boxes, sure = boxes[kept], chances[kept] > SURE
    sure &= (geometry.covered(boxes, sample.boxes) < 0.8).all(axis=1)
    return sample.path, np.vstack([sample.boxes, boxes[sure]]), boxes[~sure]


def _in_crowd(sample):
    """The teacher misses people in dense crowds. Their labelled faces show where those are."""
    path, people, unsure = _completed(replace(sample, boxes=np.zeros((0, 4))))
    widths = geometry.sizes(people)[:, 0]
    own = (geometry.covered(sample.boxes, people) > 0.7) & (
        np.abs(sample.boxes[:, 1:2] - people[:, 1]) < 1.5 * geometry.sizes(sample.boxes)[:, 1:]
    )
    own &= geometry.sizes(sample.boxes)[:, :1] > widths / 12
    missed = sample.boxes[~own.any(axis=1)]
    return path, people, np.vstack([unsure, geometry.moved(missed, np.array([FACE_TO_BODY]))])


def _originals(data):
    """Of each photo's tilted copies, the one whose boxes have grown the least."""
    samples = sorted(_samples(data), key=lambda s: -geometry.areas(s.boxes).sum())
    return [each for _, each in sorted({s.path.name.split(".rf.")[0]: s for s in samples}.items())]


def people():
    """The same for people."""
    for sample in _samples(sets.DATA / "crowdhuman" / "train") + _originals(sets.DATA / "capston"):
        yield sample.path, sample.boxes, ()
    for sample in _originals(sets.DATA / "falls")[::4]:  # they show few scenes
        yield sample.path, sample.boxes, ()
    inria = [sample for sample in _samples(sets.INRIA) if len(sample.boxes)] * STREET_COPIES
    unlabelled = [*_everyday(), *(sample.path for sample in _samples(sets.FDDB_TRAIN)[::2])]
    yield from map(_completed, progress([*inria, *map(Sample, unlabelled)], "Finding people"))
    yield from map(_in_crowd, progress(_samples(sets.WIDER / "train"), "Finding people"))
    yield from _backgrounds()


def written(label, photos):
    """Write a table of labels with links to the photos beside it, and return its folder."""
    shutil.rmtree(folder := FOLDER / label, ignore_errors=True)
    folder.mkdir(parents=True)
    rows = [("image", "x1", "y1", "x2", "y2", "label", "crowd")]
    for number, (path, objects, ignored) in enumerate(photos):
        link = folder / f"{number:05d}-{path.stem[-40:]}{path.suffix.lower()}"
        link.symlink_to(path)
        boxes = [(box, crowd) for crowd, part in enumerate((objects, ignored)) for box in part]
        boxes = [
            (*box.round(1), label, crowd) for box, crowd in boxes if min(box[2:] - box[:2]) > 1
        ]
        rows += [(link.name, *box) for box in boxes or [[""] * 6]]
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder
