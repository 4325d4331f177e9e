"""Speed and accuracy of the bundled models beside the peers."""

import cProfile
import pstats
from pathlib import Path

import numpy as np
from PIL import Image

import detector
from detector.core.boxes import around, as_boxes, centres, clip, covered, iou, scaled, sizes
from detector.core.detections import Detections
from detector.core.suppression import suppress
from detector.datasets.loading import read_dataset
from detector.media.images import read_image
from detector.metrics.protocols import score_label
from detector.running.options import BLUR_THRESHOLD
from detector.training.augment import to_grey
from detector.viz.draw import BLUR_MARGIN
from detector.viz.plots import plot
from scripts import sets
from scripts.harness import command, main, median_of, milliseconds, peer, street_frames

STEPS = {
    "resizing and smoothing": ("<resize>", "<GaussianBlur>"),
    "gradients and binning": ("_pool_votes",),
    "resampling to levels, and normalising": ("_planes", "_features"),
    "scoring": ("_correlate", "_scan"),
    "box regression": ("_read", "_correct"),
}


def face_frames():
    return [read_image(sample.path) for sample in read_dataset(sets.FDDB_TEST).samples[:20]]


def peer_boxes(name, pixels):
    rects, scores = peer("candidates", name, pixels)
    rects = as_boxes(rects)
    return np.hstack([rects[:, :2], rects[:, :2] + rects[:, 2:]]), np.array(scores, float)


def peer_detections(name, label, fitted_on, samples):
    """With its boxes shifted and scaled to the labels' style, by constants from training images."""
    moves = []
    for sample in fitted_on:
        boxes, scores = peer_boxes(name, read_image(sample.path))
        boxes = boxes[suppress(boxes, scores, 0.65)[0]][: len(sample.boxes)]
        for row, col in np.argwhere(iou(boxes, sample.boxes) > 0.3):
            ours, true = boxes[row, None], sample.boxes[col, None]
            moves.append(
                np.hstack([centres(true) - centres(ours), sizes(true)]) / np.tile(sizes(ours), 2)
            )
    move, found = np.median(np.vstack(moves), axis=0), []
    for sample in samples:
        pixels = read_image(sample.path)
        boxes, scores = peer_boxes(name, pixels)
        boxes = around(centres(boxes) + move[:2] * sizes(boxes), move[2:] * sizes(boxes))
        kept, boxes = suppress(clip(boxes, *pixels.shape[1::-1]), scores, 0.65)
        found.append(Detections(boxes, scores[kept], [label] * len(kept)))
    return found


def times_on(frame, peers, models):
    return median_of(
        5,
        *(lambda name=name: 1000 * peer("seconds", name, [frame]) for name in peers),
        *(lambda model=model: milliseconds(model, [frame]) for model in models),
    )


def timed(peers, models, frames):
    loaded = [detector.load(name) for name in models]
    return peers, models, np.mean([times_on(frame, peers, loaded) for frame in frames], axis=0)


def comparison(label, peers, models, times, train, test):
    """Rows of name, milliseconds and AP; prints those and more."""
    loaded = [detector.load(name) for name in models]
    samples = [sample for sample in read_dataset(test, "test").samples if len(sample.boxes)]
    fitted_on = read_dataset(train, "train").samples[:50]
    found = [peer_detections(name, label, fitted_on, samples) for name in peers]
    found += [[model.detect(sample.path, 0) for sample in samples] for model in loaded]
    rows = []
    for name, time, detections in zip([*peers, *models], times, found, strict=True):
        ap = score_label(samples, detections, label).ap
        line = f"{name}: {time:.1f} ms, {times[0] / time:.1f} times {peers[0]}; AP {ap:.3f}"
        if label == "person":
            curve = score_label(samples, detections, label, "caltech").curve
            line += f", miss rate {curve.log_average_miss_rate():.1%}"
        if name in models:
            model = loaded[models.index(name)]
            grey = [model.detect(to_grey(read_image(sample.path)), 0) for sample in samples]
            line += f", on grey AP {score_label(samples, grey, label).ap:.3f}"
            line += f", hidden by --blur {hidden_share(samples, detections):.1%}"
        print(line, flush=True)
        rows.append((name, time, ap))
    return rows


def hidden_share(samples, detections):
    """Of the objects, those with at least 90% of their box under one blurred patch."""
    hidden = []
    for sample, found in zip(samples, detections, strict=True):
        patches = scaled(found.boxes[found.scores >= BLUR_THRESHOLD], BLUR_MARGIN)
        hidden += (covered(sample.boxes, patches) >= 0.9).any(axis=1).tolist()
    return np.mean(hidden)


def against_peers(_):
    people = timed(["OpenCV HOG"], ["person", "person-hog"], street_frames())
    faces = timed(["dlib", "OpenCV Haar"], ["face", "face-hog"], face_frames())
    print("Timed. Now scoring.", flush=True)
    people = comparison("person", *people, sets.INRIA, sets.INRIA)
    faces = comparison("face", *faces, sets.fddb(1), sets.FDDB_TEST)
    with plot(
        Path("docs/images/speed.png"),
        "Accuracy against speed",
        "Milliseconds an image, one thread",
        "AP",
    ) as axes:
        for name, rows, marker in (
            ("People: INRIA Test", people, "o"),
            ("Faces: FDDB folds 7-8", faces, "s"),
        ):
            axes.scatter(
                [row[1] for row in rows], [row[2] for row in rows], marker=marker, label=name
            )
            for text, *place in rows:
                axes.annotate(text, place, xytext=(6, 3), textcoords="offset points")
        axes.set(xscale="log", xlim=(2, 400))
        axes.set_xticks([2, 5, 10, 20, 50, 100, 200], ["2", "5", "10", "20", "50", "100", "200"])
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left")


def mit_set_b(_):
    for name in ("face", "face-hog"):
        print(f"{name}: {sets.mit_detection_rate(detector.load(name), 24):.1%} at 20 false alarms")


def where_time_goes(_):
    for name in ("person", "person-hog", "face", "face-hog"):
        model, frames = detector.load(name), street_frames() if "person" in name else face_frames()
        model.detect(frames[0])
        profile, plain = cProfile.Profile(), []
        for frame in frames * 5:  # in turns, so that a noisy moment hits both alike
            plain.append(milliseconds(model, [frame]))
            profile.runcall(model.detect, frame)
        whole = np.mean(plain)
        own = [(key[2], value[2]) for key, value in pstats.Stats(profile).stats.items()]
        steps = {
            step: 200 * sum(t for n, t in own if n in names) / len(frames)
            for step, names in STEPS.items()
        }
        steps |= {"Python and suppression": whole - sum(steps.values()), "all": whole}
        print(f"{name}:", ", ".join(f"{step} {time:.1f}" for step, time in steps.items()))


def pixel_scaling(_):
    """Mosaics of the same frames, so that each pixel has the same things in it."""
    frames = street_frames()
    mosaic = np.vstack(
        [np.hstack([frames[(6 * row + col) % 20] for col in range(6)]) for row in range(5)]
    )
    groups = [
        frames,
        [mosaic[:1080, :1920].copy(), mosaic[1080:2160, 1920:].copy()],
        [mosaic[:2160].copy()],
    ]
    for name in ("person", "person-hog", "face", "face-hog"):
        model = detector.load(name)
        times = median_of(
            5, *(lambda g=g, model=model: milliseconds(model, g) / g[0].size * 3e6 for g in groups)
        )
        print(
            f"{name}: ns a pixel at 640x480, 1080p and 4K: {times.round(1)}; "
            f"ratio {times[2] / times[0]:.2f}"
        )


def start_up(scratch):
    Image.fromarray(street_frames()[0]).save(photo := scratch / "photo.jpg")
    cache = {"NUMBA_CACHE_DIR": str(scratch / "cache")}
    print(f"first photo, compiling: {command('run', photo, **cache).seconds:.1f} s")
    for words in (["--help"], ["run", photo]):
        print(
            f"detect {words[0]}: "
            f"{median_of(5, lambda w=words: command(*w, **cache).seconds)[0]:.2f} s"
        )


if __name__ == "__main__":
    main(against_peers, mit_set_b, where_time_goes, pixel_scaling, start_up)
