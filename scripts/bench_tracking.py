"""Tracks and counts on the street clips, beside ByteTrack. It needs the `bench` extra."""

from collections import defaultdict

import numpy as np
import supervision
from trackers import ByteTrackTracker
from trackeval.metrics import HOTA, Identity

import detector
from detector.core.boxes import iou
from scripts import sets
from scripts.harness import command, main

CLIPS = {"PETS09-S2L1": (1, 3), "TUD-Stadtmitte": (1, 12), "MOT16-11": (1, 15)}  # and --every
LINES = (260, 560)


def scores(truth, found):
    """IDF1 and HOTA of two lists of each frame's ids and boxes."""
    data = {
        "num_timesteps": len(truth),
        "similarity_scores": [iou(a[1], b[1]) for a, b in zip(truth, found, strict=True)],
    }
    for name, frames in ("gt", truth), ("tracker", found):
        known = np.unique(np.concatenate([ids for ids, _ in frames]))
        data[f"{name}_ids"] = [np.searchsorted(known, ids) for ids, _ in frames]
        data[f"num_{name}_ids"] = len(known)
        data[f"num_{name}_dets"] = sum(len(ids) for ids, _ in frames)
    idf1 = Identity({"PRINT_CONFIG": False}).eval_sequence(data)["IDF1"]
    return f"IDF1 {idf1:.3f}, HOTA {HOTA().eval_sequence(data)['HOTA'].mean():.3f}"


def byte_track(records, least):
    tracker, frames = ByteTrackTracker(frame_rate=1 / (records[1].time - records[0].time)), []
    for found in (record.found[record.found.scores >= least] for record in records):
        done = tracker.update(supervision.Detections(found.boxes, confidence=found.scores))
        done = done[done.tracker_id >= 0]
        frames.append((done.tracker_id, done.xyxy))
    return frames


def tracks(_):
    for name, steps in CLIPS.items():
        clip = sets.DATA / "street" / f"{name}.mp4"
        candidates = list(detector.run(clip, threshold=0.01))
        truth = sets.street_tracks(name, candidates[0].width, candidates[0].height)
        for every in steps:
            ours = [
                (r.found.ids, r.found.boxes) for r in detector.run(clip, track=True, every=every)
            ]
            print(f"{name}, every {every}: {scores(truth[::every], ours)}")
            for least in (0.01, 0.1, 0.5):
                theirs = scores(truth[::every], byte_track(candidates[::every], least))
                print(f"  ByteTrack on the scores from {least}: {theirs}")


def labelled_crossings(truth, x):
    """Changes of side, among a person's first and last place and those clear of the line."""
    paths, count = defaultdict(list), 0
    for ids, boxes in truth:
        for key, (x1, y1, x2, y2) in zip(ids, boxes, strict=True):
            paths[key].append(((x1 + x2) / 2 - x) / (y2 - y1))
    for path in paths.values():
        if clear := [past for past in path if abs(past) >= 1 / 5]:
            count += np.count_nonzero(np.diff(np.greater([path[0], *clear, path[-1]], 0)))
    return count


def counts(_):
    truth = sets.street_tracks("PETS09-S2L1", 768, 576)
    lines = {x: (x, 0, x, "100%") for x in (*LINES, 160, 360, 460, 660)}
    for row in detector.count(sets.DATA / "street" / "PETS09-S2L1.mp4", lines=lines):
        labelled = labelled_crossings(truth, int(row["name"]))
        print(f"PETS09-S2L1, x = {row['name']}: {row['in'] + row['out']} of {labelled}")
    print("Tracks in the sample clip:", detector.count(sets.CLIP)[0]["in"])
    strip = {"strip": (350, 0, 370, 0, 370, "100%", 350, "100%")}
    for models in (["person"], ["person", "person-hog"]):
        (row,) = detector.count(sets.DATA / "street" / "PETS09-S2L1.mp4", models, zones=strip)
        print(f"Through a strip 20 px wide at x = 360, with {models}: {row['in']}")


def memory(scratch):
    clip = sets.DATA / "street" / "TUD-Stadtmitte.mp4"
    for times in (1, 10):
        longer = sets.repeated_clip(clip, scratch / f"{times}.mp4", times)
        words = "count", longer, "--csv", scratch / "counts.csv", "--out", scratch
        print(f"{clip.name} {times} times: {command(*words).megabytes:.0f} MB")


if __name__ == "__main__":
    main(tracks, counts, memory)
