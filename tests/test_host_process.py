"""The library leaves its host process as it found it. Each test has a process of its own."""

import os
import subprocess
import sys

import pytest

STATE = """
import multiprocessing, os, signal, sys, warnings
from concurrent.futures import ThreadPoolExecutor
import cv2, matplotlib.figure, numba, numpy as np, PIL.Image, skimage.data, threadpoolctl
from numba.core import event

def state():
    return (
        list(warnings.filters), PIL.Image.MAX_IMAGE_PIXELS, cv2.getNumThreads(), dict(os.environ),
        [pool["num_threads"] for pool in threadpoolctl.threadpool_info()][:1],
        matplotlib.rcParams["text.parse_math"],
        {kind: len(each) for kind, each in event._registered.items() if each},
        signal.getsignal(signal.SIGTERM), multiprocessing.get_start_method(allow_none=True),
    )

numba.njit(lambda: np.arange(3).sum())()
cv2.setNumThreads(2)
before, (example, signs, out) = state(), sys.argv[1:]
import detector
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def python(example, signs, tmp_path):
    def run(program):
        words = [sys.executable, "-c", STATE + program, example, signs, tmp_path]
        threads = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
        done = subprocess.run(words, env=threads, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr

    return run


def test_nothing_of_the_process_changes_even_among_threads(python):
    python("""
model, photo = detector.load("face"), skimage.data.astronaut()
scope = {}
exec("def twice(x): return 2 * x", scope)
assert numba.njit(scope["twice"])(2) == 4
with ThreadPoolExecutor(4) as pool:
    assert all(pool.map(model.detect, [photo / 255] * 12))
    scoring = [pool.submit(detector.evaluate, example, signs, out=f"{out}/{n}") for n in range(2)]
    while not all(each.done() for each in scoring):
        assert cv2.getNumThreads() == 2
        model.detect(photo)
    assert all(each.result().ap > 0.9 for each in scoring)
assert state() == before, (state(), before)
""")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_score_and_train(python):
    python("""
import time
detector.load("face").detect(np.tile(skimage.data.astronaut(), (2, 2, 1)), min_size=30)
time.sleep(1)
if not (child := os.fork()):
    signal.alarm(120)
    model = detector.train(example, label="stop", config={"rounds": 1, "C": 0.02, "copies": 2})
    os._exit(detector.evaluate(example, model).ap < 0.8)
assert os.waitpid(child, 0)[1] == 0
""")
