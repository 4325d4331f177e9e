"""`detect run` as a whole process: threads, video, motion and memory."""

import numpy as np
from PIL import Image

from detector.core.boxes import iou
from detector.datasets.detections import read_detections
from scripts.harness import command, main, median_of, peer, seconds, street_frames
from scripts.sets import CLIP, repeated_clip


def photo_folder(folder, count):
    folder.mkdir()
    for number in range(count):
        if number < 20:
            Image.fromarray(street_frames()[number]).save(folder / f"{number}.jpg", quality=90)
        else:
            (folder / f"{number}.jpg").hardlink_to(folder / f"{number % 20}.jpg")
    return folder


def two_threads(scratch):
    folder = photo_folder(scratch / "photos", 1500)
    words = "run", folder, "-m", "person-hog", "--threads"
    one, two = median_of(3, *(lambda n=n: command(*words, n).seconds for n in (1, 2)))
    print(f"1,500 photos: {one:.1f} s on one thread, {two:.1f} s on two: {one / two:.2f} times")


def video(scratch):
    words = "run", CLIP, "--threads", 2, "--json", scratch / "full.jsonl"
    before = command(*words).seconds
    theirs = seconds(peer, "video_loop", str(CLIP))
    ours = (before + command(*words).seconds) / 2
    print(f"detect run {ours:.1f} s, OpenCV 4 {theirs:.1f} s: {theirs / ours:.1f} times")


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
    main(two_threads, video, motion, memory, large_photo)
