"""Training with no options, its cost, and what the kernel stages add."""

import json
import shutil
from contextlib import chdir

import detector
from detector.datasets.loading import read_dataset
from detector.metrics.protocols import score_label
from scripts import sets
from scripts.harness import command, main, median_of, milliseconds, street_frames


def on_inria(model):
    result = detector.evaluate(sets.INRIA, model, positives_only=True)
    curve = score_label(result.samples, result.detections, "person", "caltech").curve
    return f"AP {result.ap:.3f}, miss rate {curve.log_average_miss_rate():.1%}"


def inria(scratch):
    """The README's three commands. It also draws docs/images/pr.png."""
    cost = command("train", sets.INRIA, "-o", model := scratch / "people.npz")
    print(f"train: {cost.seconds:.0f} s, {cost.megabytes:.0f} MB; {on_inria(model)}", flush=True)
    print("held out:", detector.load(model).card["held_out"])
    clip = sets.DATA / "street" / "TUD-Stadtmitte.mp4"
    with chdir(scratch):
        for words in ("run", clip, "--out", "found"), ("eval", sets.INRIA, "--out", "scored"):
            seconds = median_of(3, lambda w=words: command(*w, "-m", model.name).seconds)[0]
            print(f"{words[0]}: {seconds:.1f} s", flush=True)
    shutil.copyfile(scratch / "scored" / "pr.png", "docs/images/pr.png")


def training_memory(scratch):
    """With each negative image ten times. One round is enough to fill the pool."""
    words = "-o", scratch / "model.npz", "--set", "rounds=1"
    cost = command("train", sets.INRIA, *words)
    (scratch / "neg").mkdir()
    for path in (sets.INRIA / "Train" / "neg").iterdir():
        for copy in range(9):
            (scratch / "neg" / f"{copy}-{path.name}").write_bytes(path.read_bytes())
    more = command("train", sets.INRIA, scratch / "neg", *words)
    print(
        f"{cost.megabytes:.0f} MB; ten times the negatives: {more.megabytes:.0f} MB "
        f"({more.megabytes / cost.megabytes - 1:+.0%})"
    )


def without_negatives(scratch):
    """INRIA's positive images alone, as COCO."""
    samples = [sample for sample in read_dataset(sets.INRIA, "train").samples if len(sample.boxes)]
    labels = {
        "images": [{"id": n, "file_name": str(sample.path)} for n, sample in enumerate(samples)],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, sample in enumerate(samples)
            for x1, y1, x2, y2 in sample.boxes.tolist()
        ],
    }
    (scratch / "labels.json").write_text(json.dumps(labels))
    print(on_inria(detector.train(scratch / "labels.json")))


def kernels(_):
    linear = detector.load("person-hog")
    print(f"linear: {on_inria(linear)}")
    for config in ("hog-poly", "hog-rbf", "hog-intersection"):
        model = detector.train(sets.INRIA, config=config)
        times = median_of(
            3, *(lambda m=m: milliseconds(m, street_frames()) for m in (linear, model))
        )
        print(
            f"{config}: {on_inria(model)}; {times[1] / times[0]:.1f} times the linear model's time",
            flush=True,
        )


def osuna(_):
    with sets.cbcl() as cbcl:
        model = detector.train([cbcl / "train", sets.INRIA / "Train" / "neg"], config="osuna")
    print(f"MIT set B: {sets.mit_detection_rate(model, None):.1%} at 20 false alarms")


if __name__ == "__main__":
    main(inria, training_memory, without_negatives, kernels, osuna)
