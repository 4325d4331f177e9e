"""`best`, `finetune` and `hog` on users' kinds of objects: accuracy, cost and memory.

BENCH_SETS may name the sets to run, with commas between them.
"""

import os
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

import detector
from detector.datasets.loading import read_dataset
from detector.media.images import read_image
from detector.metrics.protocols import score_label
from scripts import sets
from scripts.harness import command, main, median_of, milliseconds
from scripts.made_up import write_labels

SMALL = "raccoon", "cards", "blood", "pcb"
BUSY = "aquarium", "construction", "potholes", "steel", "nwpu"


def chosen(names):
    return [name for name in names if name in os.environ.get("BENCH_SETS", name).split(",")]


def folder_of(name, split):
    return (sets.DATA / "objects" if name in SMALL else sets.DATA) / name / split


def samples_of(name, split):
    return read_dataset(folder_of(name, split)).samples


def rows_of(samples):
    return [(s.path, k, *box) for s in samples for k, box in zip(s.labels, s.boxes, strict=True)]


def scores_on_test(name, model):
    """Return the mAP, in which a class that training never saw scores 0, and a text with each
    class's AP and the error in its count."""
    model = detector.load(model)
    scores = detector.evaluate(folder_of(name, "test"), model).by_label
    classes = {label for sample in samples_of(name, "test") for label in sample.labels}
    scores = [score for score in scores if score.label in classes]
    errors = ((s.found.scores >= model.threshold).sum() / s.curve.objects - 1 for s in scores)
    each = (f"{s.label} {s.ap:.2f} {error:+.0%}" for s, error in zip(scores, errors, strict=True))
    return sum(score.ap for score in scores) / len(classes), ", ".join(each)


def at_640x480(photo):
    """Upright photos are turned, and all are scaled to cover that size, then cut to it."""
    photo = np.rot90(photo) if len(photo) > photo.shape[1] else photo
    scale = max(640 / photo.shape[1], 480 / len(photo))
    return np.ascontiguousarray(cv2.resize(photo, None, fx=scale, fy=scale)[:480, :640])


def on_all_photos(config, names, scratch):
    for name in chosen(names):
        path = scratch / f"{name}.npz"
        cost = command("train", folder_of(name, "train"), "--config", config, "-o", path)
        model = detector.load(path)
        photos = [at_640x480(read_image(s.path)) for s in samples_of(name, "test")[:40:2]]
        (time,) = median_of(3, lambda: milliseconds(model, photos))  # noqa: B023
        (figure, classes), held = scores_on_test(name, model), model.card["held_out"]["ap"]
        print(
            f"{name}: mAP {figure:.3f} (held out: {held:.3f}), {cost.seconds:.0f} s, "
            f"{cost.megabytes:.0f} MB, {time:.1f} ms; {classes}",
            flush=True,
        )


def best(scratch):
    on_all_photos("best", SMALL + BUSY, scratch)


def finetune(scratch):
    on_all_photos("finetune", BUSY, scratch)


def hog(scratch):
    on_all_photos("hog", SMALL, scratch)


def on_few_photos(config, scratch):
    """The first 5, 10 and 25 of one shuffle."""
    for name in chosen(SMALL):
        samples = samples_of(name, "train")
        order = np.random.default_rng(0).permutation(len(samples))
        for count in (5, 10, 25):
            labels = write_labels(scratch / "a.csv", rows_of(samples[n] for n in order[:count]))
            cost = command("train", labels, "--config", config, "-o", scratch / "model.npz")
            figure, classes = scores_on_test(name, scratch / "model.npz")
            print(f"{name}, {count}: {figure:.3f}, {cost.seconds:.0f} s; {classes}", flush=True)


def best_on_few(scratch):
    on_few_photos("best", scratch)


def hog_on_few(scratch):
    on_few_photos("hog", scratch)


def adapting(scratch):
    """`person`, fine-tuned on every tenth frame of MOT16-11's first half, on the second half."""
    frames, samples = sets.street_clip("MOT16-11")
    half, photos = len(frames) // 2, []
    for number in range(0, half, 2):
        Image.fromarray(frames[number]).save(path := scratch / f"{number:04}.png")
        photos.append(replace(samples[number], path=path))
    labels, path = write_labels(scratch / "a.csv", rows_of(photos)), scratch / "adapted.npz"
    cost = command("train", labels, "--from", "person", "-o", path)
    print(f"{len(photos)} frames, {cost.seconds:.0f} s, {cost.megabytes:.0f} MB")
    clips = {"second half": (frames[half:], samples[half:])}
    clips |= {name: sets.street_clip(name) for name in ("PETS09-S2L1", "TUD-Stadtmitte")}
    for model in map(detector.load, ("person", path)):
        for name, (images, truth) in clips.items():
            ap = score_label(truth, [model.detect(image, 0) for image in images], "person").ap
            print(f"{name}: AP {ap:.3f}, {milliseconds(model, images[:20]):.1f} ms", end="; ")
        print(flush=True)


def memory(scratch):
    """Of `best` on pcb, with each photo ten times and the labels dealt into 80 classes."""
    rows = []
    for copy in range(10):
        for path, *rest in rows_of(samples_of("pcb", "train")):
            file = scratch / f"{copy}-{path.name}"
            file.write_bytes(path.read_bytes() + bytes(copy))  # so that it is no duplicate
            rows.append((file, f"class {len(rows) % 80}", *rest[1:]))
    labels = write_labels(scratch / "labels.csv", rows)
    cost = command("train", labels, "--config", "best", "-o", scratch / "model.npz")
    print(f"{cost.seconds:.0f} s, {cost.megabytes:.0f} MB")


if __name__ == "__main__":
    main(best, finetune, hog, best_on_few, hog_on_few, adapting, memory)
