"""Every job beside its peer or floor. It needs the `bench` extra, and two idle cores."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import astuple, replace
from functools import partial

import cv2
import numpy as np
import skimage.data
from PIL import Image

import detector
from detector import classify
from detector.media.images import read_image
from detector.media.video import Video
from scripts import made_up, sets
from scripts.example_data import write_clip
from scripts.harness import (
    command,
    face_frames,
    main,
    median_of,
    milliseconds,
    peer,
    process,
    seconds,
    street_frames,
)

COCO_EVAL = """
import sys
from faster_coco_eval import COCO, COCOeval_faster
labels = COCO(sys.argv[1])
scorer = COCOeval_faster(labels, labels.loadRes(sys.argv[2]), "bbox")
scorer.run()
open(sys.argv[3], "w").write(str(scorer.stats[0]))
"""


def row(job, cli, python, other, theirs, note=""):
    """In seconds. The ratio is to the command's time, if there is one."""

    def shown(value):
        return "" if not value else f"{1000 * value:.3g} ms" if value < 1 else f"{value:.3g} s"

    cells = (
        job,
        shown(cli),
        shown(python),
        f"{other}: {shown(theirs)}",
        f"{theirs / (cli or python):.3g}",
    )
    print("|", " | ".join([*cells, note]), "|", flush=True)


def cost_of(*words, rounds=1):
    return median_of(rounds, lambda: command(*words).seconds)[0]


def running(*args, **options):
    return seconds(lambda: sum(1 for _ in detector.run(*args, **options)))


def decoding(paths):
    with ThreadPoolExecutor(2) as threads:
        return seconds(lambda: sum(threads.map(lambda path: len(read_image(path)), paths)))


def scanning(_):
    thumbnails = [cv2.resize(f, (160, 120), interpolation=cv2.INTER_AREA) for f in street_frames()]
    hd = [cv2.resize(frame, (1920, 1080)) for frame in street_frames()[:3]]
    others = [
        read_image(path) for path in sorted((sets.DATA / "objects").glob("raccoon/test/*.jpg"))
    ]
    for name, what, frames, min_size, peers in (
        ("person-hog", "640x480", street_frames(), 100, ["OpenCV HOG"]),
        ("person-hog", "1080p", hd, 100, ["OpenCV HOG"]),
        ("person-hog", "raccoon photos", others[:20], 100, ["OpenCV HOG"]),
        ("person", "640x480 from 100 px", street_frames(), 100, ["OpenCV HOG", "Yolo-Fastest 320"]),
        ("person", "640x480", street_frames(), None, ["Yolo-Fastest 640"]),
        ("person", "a 160x120 thumbnail", thumbnails, None, ["FastestDet"]),
        ("face-hog", "an FDDB photo", face_frames(), None, ["dlib"]),
        ("face-hog", "raccoon photos", others[:20], None, ["dlib"]),
        ("face", "an FDDB photo", face_frames(), None, ["dlib", "YuNet"]),
    ):
        model = detector.load(name)
        ours, *theirs = median_of(
            5,
            partial(milliseconds, model, frames * 5, min_size=min_size),
            *(partial(peer, "seconds", each, frames) for each in peers),
        )
        for each, took in zip(peers, theirs, strict=True):
            row(f"`{name}`, {what}, one thread", None, ours / 1000, each, took / len(frames))


def crowds(scratch):
    """The same face in a grid. Time and memory should grow in step with the faces."""
    head = cv2.resize(
        skimage.data.astronaut()[35:215, 155:299], (40, 50), None, 0, 0, cv2.INTER_AREA
    )
    jobs = {
        "`count`": ("count", "png"),
        "`--blur`": ("run", "png", "--blur", "--out", scratch / "hidden"),
        "`count` on 20 frames": ("count", "mp4"),
    }
    for rows, cols in (20, 25), (40, 50):
        Image.fromarray(crowd := np.tile(head, (rows, cols, 1))).save(scratch / f"{rows}.png")
        write_clip(scratch / f"{rows}.mp4", [np.roll(crowd, n, axis=1) for n in range(20)])
    for job, (verb, suffix, *more) in jobs.items():
        _, few, many = (
            command(verb, scratch / f"{rows}.{suffix}", "-m", "face", *more)
            for rows in (20, 20, 40)
        )
        memory = f"{many.megabytes:.0f} MB against {few.megabytes:.0f}"
        row(f"{job}, 2,000 faces", many.seconds, None, "500 faces", few.seconds, memory)


def many_classes(_):
    one = detector.load("person-hog")
    many = replace(one, templates=tuple(replace(one.templates[0], label=str(n)) for n in range(80)))
    times = median_of(3, *(partial(milliseconds, model, street_frames()) for model in (many, one)))
    row("80 HOG classes, 640x480, one thread", None, times[0] / 1000, "one class", times[1] / 1000)


def starting(scratch):
    Image.fromarray(street_frames()[0]).save(photo := scratch / "photo.jpg")
    (imports,) = median_of(
        5,
        lambda: process("-c", "import numba, cv2, onnxruntime", ORT_DISABLE_TELEMETRY="1").seconds,
    )
    floor = "importing numba, OpenCV and onnxruntime", imports
    for name in ("person", "person-hog"):
        caches = ({"NUMBA_CACHE_DIR": str(scratch / f"{name}-{n}")} for n in range(3))
        first = np.median([command("run", photo, "-m", name, **cache).seconds for cache in caches])
        row(f"The first run of `{name}`, compiling", first, None, *floor)
        row(f"One photo, `{name}`", cost_of("run", photo, "-m", name, rounds=5), None, *floor)
    row(
        "`explain` on that photo",
        cost_of("explain", photo, "--out", scratch, rounds=3),
        None,
        *floor,
    )
    photo = made_up.large_photo(scratch / "large.jpg")
    for name in ("person", "face"):
        ours = (
            cost_of("run", photo, "-m", name, rounds=3),
            median_of(3, partial(running, photo, name))[0],
        )
        row(f"A 12-megapixel photo, `{name}`", *ours, "decoding", decoding([photo]))


def folders(scratch):
    folder = made_up.photo_folder(scratch / "many", 20_000, (160, 120))
    cost = command("run", folder, "-m", "person-hog", "--json", scratch / "found.jsonl")
    ours = cost.seconds, running(folder, "person-hog")
    note = f"{cost.megabytes:.0f} MB"
    row(
        "20,000 thumbnails, `person-hog`", *ours, "decoding", decoding(list(folder.iterdir())), note
    )
    folder = made_up.photo_folder(scratch / "photos", 3000)
    photos, words = sorted(folder.iterdir()), ("run", "-m", "person-hog", "--threads")

    def in_halves():
        with ThreadPoolExecutor(2) as both:
            return max(both.map(lambda n: cost_of(*words, 1, *photos[n::2]), (0, 1)))

    two, one, halves, *python = median_of(
        3,
        *(partial(cost_of, *words, n, folder) for n in (2, 1)),
        in_halves,
        *(partial(running, folder, "person-hog", threads=n) for n in (2, 1)),
    )
    note = f"{python[1] / python[0]:.2f} in Python; {one / halves:.2f} for two commands on halves"
    row("3,000 photos on two cores, `person-hog`", two, python[0], "one core", one, note)
    two, one = median_of(3, *(partial(cost_of, "run", folder, "--threads", n) for n in (2, 1)))
    row("3,000 photos on two cores, `person`", two, None, "one core", one)
    plain = scratch / "plain"
    jobs = ("--blur", "--out", scratch / "hidden"), ("-m", "person", "-m", "face", "--out", plain)
    hidden, plain = median_of(3, *(partial(cost_of, "run", *photos[:200], *w) for w in jobs))
    row("`--blur` on 200 photos", hidden, None, "both models with `--out`", plain)


def exporting(scratch):
    folder, graph = made_up.photo_folder(scratch / "photos", 500), scratch / "face.onnx"
    took = cost_of("convert", "face", graph)
    row("`convert` of `face` to ONNX", took, None, "`info`", cost_of("info", "face"))
    jobs = (partial(cost_of, "run", folder, "-m", model) for model in (graph, "face"))
    exported, own = median_of(3, *jobs)
    row("500 photos with that graph", exported, None, "`face`", own)


def copying(clip, path):
    with closing(Video(clip)) as video, closing(video.writer(path, 0, mute=False)) as writer:
        for frame in video.frames():
            writer.write(frame, frame.pixels)


def video(scratch):
    clip = made_up.clip_at_1080p(scratch / "clip.mp4")
    ours = cost_of("run", clip, "--out", scratch / "out"), running(clip, out=scratch / "out")
    floor = seconds(copying, clip, scratch / "copy.mp4")
    row("5 s of 1080p with `--out`", *ours, "decoding and encoding", floor)
    clip = sets.DATA / "street" / "PETS09-S2L1.mp4"
    places = "--line", "a=50%,0,50%,100%", "--zone", "b=0,50%,100%,50%,50%,100%"
    jobs = ("run", clip), ("count", clip, *places)
    run, count = median_of(3, *(partial(cost_of, *words) for words in jobs))
    row(
        "PETS09-S2L1",
        run,
        running(clip),
        "OpenCV's HOG loop",
        seconds(peer, "video_loop", str(clip)),
    )
    row("`count` on it", count, seconds(detector.count, clip), "`run`", run)
    command("run", clip, "--track", "--json", records := scratch / "records.jsonl")
    took = cost_of("count", records, *places, "--visits", scratch / "visits.csv", rounds=3)
    row("`count --visits` on its records", took, None, "`count` on the clip", count)
    jobs = ("run", sets.CLIP, "--motion"), ("run", sets.CLIP)
    row("`--motion` on the sample clip", cost_of(*jobs[0]), None, "`run`", cost_of(*jobs[1]))


def scoring(scratch):
    labels, results = made_up.million_detections(scratch)
    words = "eval", labels, "--detections", results, "--protocol", "coco"
    jobs = (
        partial(process, "-c", COCO_EVAL, labels, results, scratch / "ap.txt"),
        partial(command, *words),
        partial(command, *words, "--out", scratch / "out"),
    )
    theirs, *ours = median_of(3, *(lambda job=job: astuple(job()) for job in jobs))
    python = seconds(detector.evaluate, labels, detections=results, protocol="coco")
    for more, (took, _, memory) in zip(("", ", with `--out`"), ours, strict=True):
        job = f"`eval` of a million detections in 80 classes{more}"
        note = f"{memory:.0f} MB against {theirs[2]:.0f}"
        row(job, took, not more and python, "faster-coco-eval", theirs[0], note)
    ap = json.loads((scratch / "out" / "metrics.json").read_text())["ap"]
    assert abs(ap - float((scratch / "ap.txt").read_text())) < 1e-6


def training(scratch):
    model = scratch / "model.npz"
    for name in ("blood", "pcb"):
        data = sets.DATA / "objects" / name
        cost = command("train", data / "train", "-o", model)
        note = f"{cost.megabytes:.0f} MB; mAP {detector.evaluate(data / 'test', model).ap:.3f}"
        scans = running(data / "train", model)
        row(
            f"Default training on {name}", cost.seconds, None, "one scan of its photos", scans, note
        )
    cost = command("train", made_up.large_boards(scratch), "-o", model)
    job, floor = "Training on four 12-megapixel photos", running(scratch, model)
    row(job, cost.seconds, None, "one scan of them", floor, f"{cost.megabytes:.0f} MB")
    faces = sets.DATA / "dlib_faces" / "training.xml"
    theirs = peer("dlib_trainer_seconds", str(faces), str(scratch / "faces.svm"))
    ours = cost_of("train", faces, "-o", model), seconds(detector.train, faces)
    row("Training on dlib's 18 faces", *ours, "dlib's trainer", theirs)
    cards = sets.DATA / "objects" / "cards" / "train"
    row(
        "`check` on cards",
        cost_of("check", cards),
        None,
        "decoding",
        decoding(list(cards.glob("*.jpg"))),
    )


def classifying(scratch):
    train, test, model = (
        sets.DATA / "scenes8" / "train",
        sets.DATA / "scenes8" / "test",
        scratch / "m.npz",
    )
    photos = [[path for path in folder.rglob("*") if path.is_file()] for folder in (train, test)]
    took = cost_of("classify", "train", train, "-o", model, rounds=3)
    row("`classify train` on 800 scenes", took, None, "decoding", decoding(photos[0]))
    ours = cost_of("classify", "run", test, "-m", model), seconds(classify.evaluate, test, model)
    row("`classify run` on 400", *ours, "decoding", decoding(photos[1]))


if __name__ == "__main__":
    detecting = scanning, crowds, many_classes, starting, folders, exporting, video
    main(*detecting, scoring, training, classifying)
