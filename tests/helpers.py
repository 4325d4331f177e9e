import json
import signal
import struct
import sys
import time
from pathlib import Path

import av
import numpy as np
from hypothesis import strategies as st
from PIL import Image

from detector.core.boxes import as_boxes, iou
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


HEAD = as_boxes([45, 20, 145, 140])


def has_head(record):
    """Whether the record has the head of the `portrait` fixture, and nothing else."""
    boxes = as_boxes([each["box"] for each in record["detections"]])
    return len(boxes) == 1 and iou(boxes, HEAD)[0, 0] > 0.55


def sharpness(pixels):
    """The share of large steps in the `portrait` fixture's face: over 0.1 unless it is hidden."""
    return (np.abs(np.diff(pixels[40:130, 60:130, :3].astype(int), axis=1)) > 15).mean()


def run_faces(detect, *words):
    result = detect("run", *words, "-m", "face", "--json", "-")
    return result, records(result.stdout)


def frames_of(path):
    with av.open(str(path)) as container:
        return [
            (frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)
        ]


def write_video(path, frames, codec="libx264", rate=10, start=0, options=None, **settings):
    """`settings` go to the codec."""
    with av.open(str(path), "w") as output:
        stream = output.add_stream(codec, rate, options or {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for number, pixels in enumerate(frames, int(start * rate)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts = number
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def with_matrix(path, a, b, c, d):
    """Sets the display matrix of an MP4's first track: x, y are shown at ax + cy, bx + dy."""
    content = bytearray(path.read_bytes())
    at = content.rindex(b"moov") + content[content.rindex(b"moov") :].index(b"tkhd") + 44
    content[at : at + 20] = struct.pack(">5i", a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(content)
    return path


def image(path, size=(64, 48), **options):
    """A blank picture, in a folder that is made for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path, **options)
    return path


CASCADE = str(Path(__file__).parent / "released" / "format-1" / "bundled" / "face.npz")
"""A boosted cascade for faces."""
TWO_STAGE = str(Path(__file__).parent / "released" / "format-2" / "two-stage.npz")
SCENE = Path(__file__).parent / "released" / "format-1" / "scene.png"
"""A two-stage detector of signs, and a picture of some."""


def slow_anchors(width, height, anchor):
    """The x, y and side for each cell of a single-stage network: by level, and then by row."""
    return np.array(
        [
            [x, y, anchor * stride / 8]
            for stride in (8, 16, 32)
            for y in range(0, height, stride)
            for x in range(0, width, stride)
        ]
    )


def slow_boxes(anchors, outputs):
    offsets, sides = outputs[:, :4].astype(float).clip(-2.5, 2.5), anchors[:, 2:]
    centres, halves = anchors[:, :2] + offsets[:, :2] * sides, np.exp(offsets[:, 2:]) * sides / 2
    return np.hstack([centres - halves, centres + halves])


def heed_ctrl_c():
    """Give this as `preexec_fn`. A shell's background jobs ignore SIGINT, and pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
