"""Speed and accuracy of the bundled models beside the peers."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

import detector
from detector.core.boxes import around, as_boxes, centres, clip, covered, iou, scaled, sizes
from detector.core.detections import Detections
from detector.datasets.loading import read_dataset
from detector.media.images import read_image
from detector.metrics.protocols import score_label
from detector.models.nms import suppress
from detector.pipeline.detect import Search
from detector.pipeline.options import BLUR_MODELS, BLUR_THRESHOLD
from detector.training.augment import to_grey
from detector.viz.covers import MARGIN
from detector.viz.draw import region
from detector.viz.plots import plot
from scripts import sets
from scripts.harness import face_frames, main, median_of, milliseconds, peer, street_frames

BUNDLED = {"person": ["person", "person-hog"], "face": ["face", "face-hog"]}
CLASSICAL = ["OpenCV HOG", "dlib", "OpenCV Haar"]
PEOPLE_NETWORKS = ["Yolo-Fastest 640", "Yolo-Fastest 320", "FastestDet"]
load = cache(detector.load)


def peer_boxes(name, pixels):
    rects, scores = peer("candidates", name, pixels)
    rects, scores = as_boxes(rects), np.array(scores, float)
    return np.hstack([rects[:, :2], rects[:, :2] + rects[:, 2:]]), scores


@cache
def style_of(name, label):
    """The shift and scale from a peer's boxes to the labels', from training images."""
    moves = []
    for sample in read_dataset(sets.fddb(1) if label == "face" else sets.INRIA, "train").samples[
        :50
    ]:
        boxes, scores = peer_boxes(name, read_image(sample.path))
        boxes = boxes[suppress(boxes, scores, 0.65)[0]][: len(sample.boxes)]
        for row, col in np.argwhere(iou(boxes, sample.boxes) > 0.3):
            ours, true = boxes[row, None], sample.boxes[col, None]
            moves.append(
                np.hstack([centres(true) - centres(ours), sizes(true)]) / np.tile(sizes(ours), 2)
            )
    return np.median(np.vstack(moves), axis=0)


def detections_of(name, label, images, min_size):
    """Each way to score them: a peer's boxes as they are, and in the labels' style."""
    if name in BUNDLED[label]:
        return [[load(name).detect(pixels, 0, min_size) for pixels in images]]
    found = [peer_boxes(name, pixels) for pixels in images]

    def styled(move, boxes, scores, pixels):
        boxes = around(centres(boxes) + move[:2] * sizes(boxes), move[2:] * sizes(boxes))
        overlap = 0.65 if name in CLASSICAL else 1  # the networks suppress by themselves
        kept, boxes = suppress(clip(boxes, *pixels.shape[1::-1]), scores, overlap)
        return Detections(boxes, scores[kept], [label] * len(kept))

    return [
        [styled(move, *each, pixels) for each, pixels in zip(found, images, strict=True)]
        for move in (np.array([0, 0, 1, 1]), style_of(name, label))
    ]


def time_of(name, label, frame, min_size):
    if name in BUNDLED[label]:
        return milliseconds(load(name), [frame], min_size=min_size)
    return 1000 * peer("seconds", name, [frame])


def comparison(label, peers, frames, images, samples, min_size=None, brows=False):
    """Rows of name, milliseconds and AP; prints those and more. Speeds are against the first.

    With `brows` the labels run from brow to chin, and our boxes are moved to that style.
    """
    names, rows = [*peers, *BUNDLED[label]], []
    times = [
        median_of(5, *(lambda n=n, f=frame: time_of(n, label, f, min_size) for n in names))
        for frame in frames
    ]
    for name, time in zip(names, np.mean(times, axis=0), strict=True):
        ways = detections_of(name, label, images, min_size)
        if brows and name in BUNDLED[label]:
            ways = [[x.with_columns(boxes=sets.as_brows(x.boxes)) for x in ways[0]]]
        ap = max(score_label(samples, found, label).ap for found in ways)
        rows.append((name, time, ap))
        line = f"{name}: {time:.1f} ms, {rows[0][1] / time:.2f} times {names[0]}; AP {ap:.3f}"
        if label == "person":
            curves = (score_label(samples, found, label, "caltech").curve for found in ways)
            line += f", miss rate {min(each.log_average_miss_rate() for each in curves):.1%}"
        if name in BUNDLED[label] and not brows:
            (grey,) = detections_of(name, label, map(to_grey, images), min_size)
            line += f", on grey AP {score_label(samples, grey, label).ap:.3f}"
        print(line, flush=True)
    print("Input sizes at which each runtime was the faster, so far:", peer("runtimes"))
    return rows


def held_back(data):
    samples = [sample for sample in read_dataset(data, "test").samples if len(sample.boxes)]
    return [read_image(sample.path) for sample in samples], samples


def photos(_):
    peers = ["OpenCV HOG", *PEOPLE_NETWORKS]
    people = comparison("person", peers, street_frames(), *held_back(sets.INRIA), 100)
    peers = ["dlib", "OpenCV Haar", "YuNet"]
    faces = comparison("face", peers, face_frames(), *held_back(sets.FDDB_TEST))
    draw_speeds(people, faces)


def draw_speeds(people, faces):
    title, unit = "Accuracy against speed", "Milliseconds per image, one thread"
    with plot(Path("docs/images/speed.png"), title, unit, "AP") as axes:
        for name, rows, marker, rise in (
            ("People: INRIA Test", people, "o", -8),
            ("Faces: FDDB folds 7-8", faces, "s", 1),
        ):
            axes.scatter(*np.transpose([row[1:] for row in rows]), marker=marker, label=name)
            for text, *place in rows:
                axes.annotate(text, place, xytext=(6, rise), textcoords="offset points", size=8)
        times = [row[1] for row in (*people, *faces)]
        low, high = min(times) / 1.5, max(times) * 2
        ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100, 200, 500) if low <= tick <= high]
        axes.set(xscale="log", xlim=(low, high))
        axes.set_xticks(ticks, [str(tick) for tick in ticks])
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left")


def streets(_):
    for name in ("PETS09-S2L1", "TUD-Stadtmitte", "MOT16-11"):
        print(name)
        frames, samples = sets.street_clip(name)
        comparison("person", PEOPLE_NETWORKS, frames[:: len(frames) // 18], frames, samples)


def everyday_people(_):
    """On test splits, with no options."""
    for name in ("voc756", "crowdhuman"):
        print(name)
        samples = read_dataset(sets.DATA / name / "test").only("person").samples
        images = [read_image(sample.path) for sample in samples]
        comparison("person", PEOPLE_NETWORKS, images[:20], images, samples)
    counts = [
        len(record.found) for record in detector.run(sets.DATA / "traffic/preview/classroom.gif")
    ]
    print("classroom.gif: frames with 0, 1 ... people:", np.bincount(counts))


def wider():
    """WIDER FACE's test photos. Faces under 20 px are ignored."""
    samples = read_dataset(sets.WIDER / "test").samples
    samples = [replace(s, ignore=s.ignore | (sizes(s.boxes)[:, 1] < 20)) for s in samples]
    return [read_image(sample.path) for sample in samples], samples


def everyday_faces(_):
    comparison("face", ["YuNet"], (photos := wider())[0][::20], *photos, brows=True)


def hidden_boxes(search, pixels):
    return search.passing(search.candidates(pixels)).boxes


def hiding_figures(search, images, samples):
    """The share of objects with under 90% of their box covered, and the number of patches that
    lie on no object."""
    visible, strays = [], 0
    for pixels, sample in zip(images, samples, strict=True):
        boxes, asked = hidden_boxes(search, pixels), sample.boxes[~sample.ignore]
        visible += (covered(asked, scaled(boxes, MARGIN)) < 0.9).all(axis=1).tolist()
        on_object = np.maximum(covered(boxes, sample.boxes), covered(sample.boxes, boxes).T) > 0.3
        strays += (~on_object.any(axis=1)).sum()
    return np.mean(visible), strays


def area_covered(search, pixels):
    mask = np.zeros(pixels.shape[:2], bool)
    for box in scaled(hidden_boxes(search, pixels), MARGIN):
        region(mask, box)[:] = True
    return mask.mean()


def hiding_by_default(_):
    """What `--blur` with no model hides, and what it spoils."""
    search = Search(tuple(map(load, BLUR_MODELS)), BLUR_THRESHOLD, thorough=True, heads=True)
    images, samples = wider()
    visible = hiding_figures(search, images, samples)[0]
    area = np.mean([area_covered(search, pixels) for pixels in images])
    print(f"WIDER FACE: {visible:.1%} left visible, and {area:.0%} of the area is covered")
    for folder in (sets.DATA / "coco128" / "train", sets.DATA / "voc756" / "test"):
        samples = read_dataset(folder).samples
        areas = np.array([area_covered(search, read_image(sample.path)) for sample in samples])
        empty = np.array(["person" not in sample.labels for sample in samples])
        print(
            f"{folder.parent.name}: {areas.mean():.1%} of the area is covered, and "
            f"{(areas[empty] > 0).mean():.0%} of {empty.sum()} photos without people are touched"
        )


def hiding(_):
    for name, title, data in (
        ("face", "masked_faces/test", sets.MASKED / "test"),
        ("face", "FDDB folds 7-8", sets.FDDB_TEST),
        ("person", "INRIA Test", sets.INRIA),
    ):
        search, (images, samples) = (
            Search((load(name),), BLUR_THRESHOLD, thorough=True),
            held_back(data),
        )
        visible, strays = hiding_figures(search, images, samples)
        print(
            f"{title}: {visible:.1%} left visible; {strays} stray patches in {len(images)} photos"
        )


def hiding_in_the_dark(_):
    """FDDB folds 7-8, darkened to a tenth: all of each photo, or only around its faces."""
    search = Search((load("face"),), BLUR_THRESHOLD, thorough=True)
    images, samples = held_back(sets.FDDB_TEST)

    def backlit(pixels, sample):
        pixels = (bright := pixels).copy()
        for box in scaled(sample.boxes, 1.5):
            region(pixels, box)[:] = region(bright, box) // 10
        return pixels

    for title, dark in (
        ("all dark", (pixels // 10 for pixels in images)),
        ("backlit", map(backlit, images, samples)),
    ):
        print(
            "{}: {:.1%} left visible; {} stray patches".format(
                title, *hiding_figures(search, dark, samples)
            )
        )


def mit_set_b(_):
    for name in BUNDLED["face"]:
        print(f"{name}: {sets.mit_detection_rate(load(name), 24):.1%} at 20 false alarms")


if __name__ == "__main__":
    main(
        photos,
        streets,
        everyday_people,
        everyday_faces,
        hiding_by_default,
        hiding,
        hiding_in_the_dark,
        mit_set_b,
    )
