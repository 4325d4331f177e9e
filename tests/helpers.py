import json
import sys
import time
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from detector.core.boxes import as_boxes
from detector.core.detections import Detections
from detector.core.sample import Sample

DETECT = [sys.executable, "-m", "detector"]
seeds = st.integers(0, 2**32 - 1)


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def random_boxes(rng, count, room=100, side=(5, 40)):
    corner = rng.uniform(0, room, (count, 2))
    return np.hstack([corner, corner + rng.uniform(*side, (count, 2))])


def sample(boxes, labels="a", ignore=False, crowd=False):
    boxes = as_boxes(boxes)
    columns = (np.resize(column, len(boxes)) for column in (labels, ignore, crowd))
    return Sample(Path("image.jpg"), boxes, *columns)


def found(boxes, scores, labels="a"):
    return Detections(boxes, scores, np.resize(labels, len(scores)))


def assert_same(a, b, tolerance=0):
    assert len(a) == len(b) > 0
    np.testing.assert_allclose(a.boxes, b.boxes, atol=100 * tolerance, rtol=0)
    np.testing.assert_allclose(a.scores, b.scores, atol=tolerance, rtol=0)
    assert a.labels.tolist() == b.labels.tolist()


def assert_fails(result, *phrases, status=1):
    assert result.exit_code == status, result.output
    for phrase in phrases:
        assert phrase in result.stderr


def wait_for_lines(path, count, process):
    deadline = time.monotonic() + 120
    while not path.exists() or path.read_bytes().count(b"\n") < count:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)
