"""Exported models beside the models that they were made from: AP, and time on one thread."""

from functools import partial

import detector
from detector.media.images import read_image
from detector.metrics.protocols import score_label
from detector.models.export.graph import export
from scripts import sets
from scripts.harness import face_frames, main, median_of, milliseconds


def compared(name, model, scratch, ap_of, photos):
    export(model, scratch / "model.onnx")
    both = model, detector.load(scratch / "model.onnx")
    times = median_of(3, *(partial(milliseconds, each, photos) for each in both))
    figures = (f"AP {ap_of(x):.4f}, {ms:.1f} ms" for x, ms in zip(both, times, strict=True))
    print(f"{name}: {'; exported: '.join(figures)}", flush=True)


def bundled(scratch):
    def on_pets(model):
        return score_label(samples, [model.detect(frame, 0) for frame in frames], "person").ap

    def on_fddb(model):
        return detector.evaluate(sets.FDDB_TEST, model).ap

    frames, samples = sets.street_clip("PETS09-S2L1")
    compared("person, PETS09", detector.load("person"), scratch, on_pets, frames[:20])
    compared("face, FDDB", detector.load("face"), scratch, on_fddb, face_frames())


def trained(scratch):
    """Short trainings do: what matters is the difference."""
    cards = sets.DATA / "objects" / "cards"
    photos = list(map(read_image, sorted(cards.glob("test/*.jpg"))[:20]))
    for config in "best", "finetune":
        model = detector.train(cards / "train", config={"base": config, "steps": 200})
        compared(config, model, scratch, lambda x: detector.evaluate(cards / "test", x).ap, photos)


if __name__ == "__main__":
    main(bundled, trained)
