"""The data sets under DETECTOR_DATA, as the scripts use them. See data/README.md."""

import os
import tarfile
from collections import defaultdict
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

from detector.core.boxes import areas, moved
from detector.core.boxes import clip as clip_boxes
from detector.core.sample import Sample

DATA = Path(os.environ.get("DETECTOR_DATA", "data")).resolve()
INRIA, MASKED, WIDER = DATA / "INRIAPerson", DATA / "masked_faces", DATA / "wider"
BROW_TO_HEAD = 0.0, -0.14, 0.14, 0.32  # the median move to a box in FDDB's style, as `moves` gives
CLIP = DATA / "video" / "one-by-one-person-detection.mp4"


def fddb(*folds):
    return [DATA / "fddb" / "FDDB-folds" / f"FDDB-fold-{n:02d}-ellipseList.txt" for n in folds]


FDDB_TRAIN, FDDB_TEST = fddb(1, 2, 3, 4, 5, 6), fddb(7, 8)


def as_heads(boxes):
    """Turn boxes that run from brow to chin into boxes around whole heads."""
    return moved(boxes, np.array([BROW_TO_HEAD]))


def as_brows(boxes):
    """The inverse of `as_heads`."""
    shift, growth = np.reshape(BROW_TO_HEAD, (2, 2))
    return moved(boxes, np.array([[*(-shift / np.exp(growth)), *-growth]]))


@contextmanager
def cbcl():
    with TemporaryDirectory() as folder, tarfile.open(DATA / "cbcl.tar.xz") as archive:
        archive.extractall(folder, filter="data")
        yield Path(folder) / "cbcl"


def mit_detection_rate(model, min_size, false_alarms=20):
    """The share of MIT set B's faces found before the false alarm after these.

    A hit holds all six points of a face not yet found, and is at most four eye distances wide.
    """
    faces = defaultdict(list)
    for line in (DATA / "mit_set_b" / "landmarks.txt").read_text().splitlines():
        name, *numbers = line.split()
        faces[name].append(np.array(numbers, float).reshape(6, 2))
    results = []
    for path in sorted((DATA / "mit_set_b").glob("*.gif")):
        found, waiting = (
            model.detect(path, 0, min_size, threads=None),
            dict(enumerate(faces[path.name])),
        )
        for box, score in zip(found.boxes, found.scores, strict=True):
            hits = [
                key
                for key, points in waiting.items()
                if ((points >= box[:2]) & (points <= box[2:])).all()
                and box[2] - box[0] <= 4 * np.linalg.norm(points[0] - points[1])
            ]
            if hits:
                del waiting[hits[0]]
            results.append((score, bool(hits)))
    right = np.array([hit for _, hit in sorted(results, reverse=True)])
    return right[np.cumsum(~right) <= false_alarms].sum() / sum(map(len, faces.values()))


def street_tracks(name, width, height):
    """Each frame's ids and boxes."""
    rows = np.loadtxt(DATA / "street" / f"{name}.txt", delimiter=",")
    length = int(rows[:, 0].max())
    rows = rows[(rows[:, 6] > 0) & ((rows[:, 7] == 1) | (not name.startswith("MOT16")))]
    corners = rows[:, 2:4] - 1
    boxes = clip_boxes(np.hstack([corners, corners + rows[:, 4:6]]), width, height)
    frames = ((rows[:, 0] == number + 1) & (areas(boxes) > 0) for number in range(length))
    return [(rows[ours, 1].astype(int), boxes[ours]) for ours in frames]


def street_clip(name, every=5):
    """Every so many frames of a clip, and their labels."""
    with av.open(DATA / "street" / f"{name}.mp4") as clip:
        chosen = islice(clip.decode(video=0), 0, None, every)
        frames = [frame.to_ndarray(format="rgb24") for frame in chosen]
    truth = street_tracks(name, *frames[0].shape[1::-1])[::every]
    return frames, [labelled(boxes, "person") for _, boxes in truth]


def repeated_clip(clip, path, times):
    with av.open(str(path), "w") as output, av.open(str(clip)) as source:
        stream = source.streams.video[0]
        copy = output.add_stream_from_template(stream)
        for turn in range(times):
            source.seek(0)
            for packet in source.demux(stream):
                if packet.dts is not None:
                    packet.pts, packet.dts = (
                        t + turn * stream.duration for t in (packet.pts, packet.dts)
                    )
                    packet.stream = copy
                    output.mux(packet)
    return path


def labelled(boxes, label, ignore=None, **more):
    ignore = np.zeros(len(boxes), bool) if ignore is None else ignore
    return Sample(Path(), boxes, np.full(len(boxes), label), ignore, ignore, **more)
