"""`detect run` as a whole process: motion and memory."""

import numpy as np
from PIL import Image

from detector.core.boxes import iou
from detector.datasets.detections import read_detections
from scripts.harness import command, main, median_of, street_frames
from scripts.made_up import photo_folder
from scripts.sets import CLIP, repeated_clip


def motion(scratch):
    full, moving = median_of(
        5,
        lambda: command("run", CLIP, "--json", scratch / "full.jsonl").cpu_seconds,
        lambda: command("run", CLIP, "--motion", "--json", scratch / "motion.jsonl").cpu_seconds,
    )
    pairs = zip(
        *(read_detections(scratch / f"{name}.jsonl")[0] for name in ("full", "motion")), strict=True
    )
    kept = np.concatenate([(iou(a.found.boxes, b.found.boxes) > 0.5).any(axis=1) for a, b in pairs])
    print(
        f"CPU time {full:.1f} s -> {moving:.1f} s ({moving / full:.0%}); "
        f"keeps {kept.mean():.1%} of {len(kept)}"
    )


def memory(scratch):
    inputs = {
        "the clip": CLIP,
        "the clip ten times": repeated_clip(CLIP, scratch / "long.mp4", 10),
        "1,000 photos": photo_folder(scratch / "few", 1000),
        "10,000 photos": photo_folder(scratch / "many", 10000),
    }
    for name, source in inputs.items():
        print(
            f"{name}: {command('run', source, '--json', scratch / 'found.jsonl').megabytes:.0f} MB"
        )


def large_photo(scratch):
    Image.fromarray(np.tile(street_frames()[0], (18, 19, 1))[:, :11600]).save(scratch / "large.jpg")
    for extra in (["-m", "person"], ["-m", "face"], ["--out", scratch / "out"]):
        cost = command("run", scratch / "large.jpg", *extra)
        print(
            f"100 megapixels, {extra[0]} {getattr(extra[1], 'name', extra[1])}: "
            f"{cost.megabytes:.0f} MB, {cost.seconds:.1f} s"
        )


if __name__ == "__main__":
    main(motion, memory, large_photo)
