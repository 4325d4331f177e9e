"""Counting at a real site: a recording that is cut into files, and several cameras at once."""

import csv
import subprocess
import sys
import time
from collections import Counter
from itertools import groupby
from pathlib import Path

import av
import cv2

import detector
from scripts import sets
from scripts.harness import main
from scripts.loopback import cameras

PETS = sets.DATA / "street" / "PETS09-S2L1.mp4"
FILE_SECONDS, MINUTES = 10, 10
OUTAGE = range(3, 5)  # the minutes in which one camera is down


def cut(clip, folder):
    """Write the clip's frames, without loss, as files of `FILE_SECONDS`."""
    with av.open(clip) as source:
        rate, old = source.streams.video[0].average_rate, source.streams.video[0].codec_context
        for number, frames in groupby(
            source.decode(video=0), lambda f: int(f.time // FILE_SECONDS)
        ):
            with av.open(folder / f"part{number}.mp4", "w") as file:
                stream = file.add_stream("libx264", rate, {"qp": "0", "preset": "ultrafast"})
                new = stream.codec_context
                new.width, new.height = old.width, old.height
                for count, frame in enumerate(frames):
                    frame.pts, frame.time_base = count, 1 / rate
                    file.mux(stream.encode(frame))
                file.mux(stream.encode())
    return folder


def joining(scratch):
    lines = {x: (x, 0, x, "100%") for x in range(160, 661, 100)}
    cut(PETS, scratch)
    for title, source, join in (
        ("whole", PETS, False),
        ("joined", scratch, True),
        ("apart", scratch, False),
    ):
        totals = Counter()
        for row in detector.count(source, lines=lines, join=join):
            totals[row["name"]] += row["in"] + row["out"]
        print(f"{title}: {list(totals.values())}", flush=True)


def four_cameras(scratch):
    """Each plays PETS09 at half its size and its own 7 frames a second. It needs Linux."""
    frames = [cv2.pyrDown(frame) for frame in sets.street_clip(PETS.stem, 1)[0]]
    with cameras(frames, 7) as server:
        urls = [f"{server.address}/camera{n}" for n in range(1, 5)]
        words = (
            "count",
            *urls,
            "--line",
            "a=50%,0,50%,100%",
            "--min-size",
            "36",
            "--csv",
            "counts.csv",
        )
        command = [sys.executable, "-m", "detector", *words]
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL) as counting:
            try:
                for minute in range(MINUTES):
                    server.down = {"/camera2"} if minute in OUTAGE else set()
                    time.sleep(60)
                    pages = Path(f"/proc/{counting.pid}/statm").read_text().split()[1]
                    print(f"After {minute + 1} min: {int(pages) / 256:.0f} MB", flush=True)
            finally:
                counting.terminate()
    with (scratch / "counts.csv").open() as file:
        rows = list(csv.DictReader(file))
    for url in urls:
        ours = (row for row in rows if row["source"] == url)
        print(url[-7:], [int(row["in"]) + int(row["out"]) if row["in"] else "down" for row in ours])


if __name__ == "__main__":
    main(joining, four_cameras)
