"""What the benchmarks share: the peers' process, timing, and choosing parts by name."""

import os
import pickle
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from detector.datasets.loading import read_dataset
from detector.media.images import read_image
from scripts.sets import FDDB_TEST, INRIA

# A child's peak memory counts its parent's at the fork, so a small process starts the command.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


@cache
def _peers():
    python = os.environ.get("DETECTOR_PEERS", ".venv-peers/bin/python")
    script = Path(__file__).with_name("peers.py")
    return subprocess.Popen([python, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def peer(*request):
    """Calls a function of scripts/peers.py."""
    pickle.dump(request, _peers().stdin)
    _peers().stdin.flush()
    return pickle.load(_peers().stdout)


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def command(*words, **environment):
    """What one `detect` command costs, as a whole process."""
    return process("-m", "detector", *words, **environment)


def process(*words, **environment):
    """The same for any arguments to Python."""
    line = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, words)]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Cost(*map(float, done.stdout.split()))


def seconds(work, *args, **named):
    started = time.perf_counter()
    work(*args, **named)
    return time.perf_counter() - started


def milliseconds(model, images, **named):
    """For each image, from array to final boxes on one thread."""
    return 1000 * seconds(lambda: [model.detect(image, **named) for image in images]) / len(images)


@cache
def street_frames():
    """The first 20 photos of INRIA Test that are 4:3, at 640x480. Each has people in it."""
    photos = map(read_image, sorted((INRIA / "Test" / "pos").iterdir()))
    wide = [photo for photo in photos if abs(photo.shape[1] / len(photo) - 4 / 3) < 0.02][:20]
    return [cv2.resize(photo, (640, 480), interpolation=cv2.INTER_AREA) for photo in wide]


def face_frames():
    return [read_image(sample.path) for sample in read_dataset(FDDB_TEST).samples[:20]]


def median_of(rounds, *measures):
    """Each measure's median, taken in turns so that a noisy moment hits them alike."""
    return np.median([[measure() for measure in measures] for _ in range(rounds)], axis=0)


def main(*parts):
    """Runs the parts named on the command line, or all. Each gets a scratch folder."""
    cv2.setNumThreads(1)
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n## {part.__name__}", flush=True)
            with TemporaryDirectory() as scratch:
                part(Path(scratch))
