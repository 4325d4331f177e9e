"""Made-up records, and reading the tables that come of them."""

import csv

from detector.results.records import Record
from tests.helpers import found

DOOR = {"door": (300, 0, 300, 480)}
SQUARE = {"till": [(200, 200), (400, 200), (400, 400), (200, 400)]}


def walks(*paths, rate=10, ids=True, clock=None, label="person", name="a"):
    """A records file of people 100 px tall. A path has each frame's feet, or None."""
    video = "gone.mp4" if name == "a" else f"{name}.mp4"
    with open(f"{name}.jsonl", "w") as file:  # noqa: PTH123
        for n in range(max(map(len, paths))):
            feet = {k: p[n] for k, p in enumerate(paths, 1) if n < len(p) and p[n] is not None}
            boxes = [[x - 20, y - 100, x + 20, y] for x, y in feet.values()]
            ours = found(boxes, [0.9] * len(feet), label).with_columns(
                ids=list(feet) if ids else None
            )
            when = n / rate, clock and clock + n / rate
            print(Record(video, 640, 480, ours, n, *when).to_json(), file=file)
    return f"{name}.jsonl"


def along(xs, y=300):
    return [(x, y) for x in xs]


def table(path):
    with open(path, encoding="utf-8", newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))
