"""`--config best` beside `hog` on users' kinds of objects: accuracy, cost and memory."""

import cv2
import numpy as np

import detector
from detector.datasets.loading import read_dataset
from detector.media.images import read_image
from scripts import sets
from scripts.harness import command, main, median_of, milliseconds
from scripts.made_up import write_labels

NAMES = "raccoon", "cards", "blood", "pcb"


def samples_of(name, split):
    return read_dataset(sets.DATA / "objects" / name / split).samples


def rows_of(samples):
    return [(s.path, k, *box) for s in samples for k, box in zip(s.labels, s.boxes, strict=True)]


def map_on_test(name, model):
    """A class that training never saw scores 0."""
    result = detector.evaluate(sets.DATA / "objects" / name / "test", model)
    classes = {label for sample in samples_of(name, "test") for label in sample.labels}
    return sum(score.ap for score in result.by_label) / len(classes)


def at_640x480(photo):
    """Upright photos are turned, and all are scaled to cover that size, then cut to it."""
    photo = np.rot90(photo) if len(photo) > photo.shape[1] else photo
    scale = max(640 / photo.shape[1], 480 / len(photo))
    return np.ascontiguousarray(cv2.resize(photo, None, fx=scale, fy=scale)[:480, :640])


def on_all_photos(config, scratch):
    for name in NAMES:
        path = scratch / f"{name}.npz"
        cost = command(
            "train", sets.DATA / "objects" / name / "train", "--config", config, "-o", path
        )
        model = detector.load(path)
        held = model.card["held_out"]["ap"]
        photos = [at_640x480(read_image(s.path)) for s in samples_of(name, "test")[::2]]
        (time,) = median_of(3, lambda: milliseconds(model, photos))  # noqa: B023
        print(
            f"{name}: mAP {map_on_test(name, model):.3f} (held out: {held:.3f}), "
            f"{cost.seconds:.0f} s, {cost.megabytes:.0f} MB, {time:.1f} ms",
            flush=True,
        )


def best(scratch):
    on_all_photos("best", scratch)


def hog(scratch):
    on_all_photos("hog", scratch)


def few_photos(scratch):
    """The first 5, 10 and 25 of one shuffle."""
    for name in NAMES:
        samples = samples_of(name, "train")
        order = np.random.default_rng(0).permutation(len(samples))
        for count in (5, 10, 25):
            labels = write_labels(
                scratch / "labels.csv", rows_of(samples[n] for n in order[:count])
            )
            for config in ("best", "hog"):
                cost = command("train", labels, "--config", config, "-o", scratch / "model.npz")
                figure = map_on_test(name, scratch / "model.npz")
                print(
                    f"{name}, {count} photos, {config}: {figure:.3f}, {cost.seconds:.0f} s",
                    flush=True,
                )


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
    main(best, hog, few_photos, memory)
