import os
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
from click.testing import CliRunner
from hypothesis import settings

import detector
from detector.cli.main import cli
from detector.models.network.backbone import Backbone, Conv
from detector.models.network.pretrained import NoWeightsError, weights_file
from scripts import browser, example_data

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


NEED_MORE = {"data", "weights", "page", "opencv4"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test with a fixture that needs a data set, a download, a browser or a peer is slow."""
    for item in items:
        if NEED_MORE & set(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def portrait(astronaut):
    """200x160, with a head at `tests.helpers.HEAD`."""
    return np.ascontiguousarray(astronaut[40:200, 130:330])


@pytest.fixture(scope="session")
def data():
    """The path of a real data set: `data("fddb")`. Skips the test if that set is not there."""

    def find(name):
        path = Path(os.environ.get("DETECTOR_DATA", "data"), name).resolve()
        if not path.exists():
            pytest.skip(f"needs {name} under DETECTOR_DATA (see data/README.md)")
        return path

    return find


@pytest.fixture
def detect():
    """Runs `detect` in this process: `detect("info", "person").stdout`."""
    return lambda *words: CliRunner().invoke(cli, [str(w) for w in words], catch_exceptions=False)


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """The tutorial's labelled signs, crops, photo and clip. Do not write to it."""
    folder = tmp_path_factory.mktemp("example")
    example_data.main(folder)
    return folder


@pytest.fixture(scope="session")
def signs(example, tmp_path_factory):
    """The file of a two-class HOG model, trained with no options."""
    path = tmp_path_factory.mktemp("signs") / "signs.npz"
    detector.train(example, path)
    return path


@pytest.fixture(scope="session")
def astronaut():
    return skimage.data.astronaut()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def opencv4(tmp_path_factory):
    """Evaluates an expression under OpenCV 4, given `hog`, the stock people detector."""
    python = sys.executable if hasattr(cv2, "HOGDescriptor") else os.environ.get("DETECTOR_PEERS")
    if not python:
        pytest.skip("needs OpenCV 4: set DETECTOR_PEERS to a Python that has it")
    program = (
        "import pickle, sys, cv2, numpy as np\n"
        "hog = cv2.HOGDescriptor(); hog.setSVMDetector(hog.getDefaultPeopleDetector())\n"
        "expression, names = pickle.load(sys.stdin.buffer)\n"
        "pickle.dump(eval(expression, globals() | names), sys.stdout.buffer)"
    )

    def evaluate(expression, **names):
        request = pickle.dumps((expression, names))
        done = subprocess.run(
            [python, "-c", program], input=request, stdout=subprocess.PIPE, check=True
        )
        return pickle.loads(done.stdout)

    return evaluate


@pytest.fixture
def page():
    """A tab of headless Chromium."""
    if not browser.chromium():
        pytest.skip("needs Chromium on PATH")
    pytest.importorskip("playwright.sync_api")
    with browser.tab() as tab:
        yield tab


@pytest.fixture(scope="session")
def weights():
    """The file of the pretrained network. Skips the test if it cannot be had."""
    try:
        return weights_file()
    except NoWeightsError as error:
        pytest.skip(f"needs the pretrained network: {error}")


@pytest.fixture(scope="session")
def toy_network():
    """Random layers with the real network's strides, and a wide last map."""
    rng, layers, inputs = np.random.default_rng(0), [], 3
    for outputs, side, stride in (
        (8, 3, 2),
        (16, 3, 2),
        (32, 3, 2),
        (32, 3, 2),
        (32, 3, 2),
        (520, 1, 1),
    ):
        spread = (2 / inputs / side**2) ** 0.5 / (64 if inputs == 3 else 1)
        values = rng.normal(0, spread, (outputs, inputs, side, side)).astype(np.float32)
        layers.append(Conv(values, rng.normal(0, 0.1, outputs).astype(np.float32), stride))
        inputs = outputs
    return Backbone(tuple(layers), (3, 4, 5, 6), (120.0, 120.0, 120.0), "toy")


@pytest.fixture(scope="session")
def toy_mobilenet():
    """Random layers of the real network's kinds: dense at first, then inverted bottlenecks."""
    rng = np.random.default_rng(0)

    def conv(outputs, inputs, side, stride=1, **more):
        spread = (2 / inputs / side**2) ** 0.5 / (64 if inputs == 3 else 1)
        values = rng.normal(0, spread, (outputs, inputs, side, side)).astype(np.float32)
        return Conv(values, rng.normal(0, 0.1, outputs).astype(np.float32), stride, **more)

    first = conv(8, 3, 3, 2), conv(16, 8, 3, 2), conv(32, 16, 3, 2)
    second = conv(64, 32, 1), conv(64, 1, 5, 2), conv(32, 64, 1, relu=False)
    third = conv(32, 1, 3, 2), conv(64, 32, 1), conv(32, 64, 1, relu=False, skip=2)
    return Backbone((*first, *second, *third), (3, 6, 9), (120.0, 110.0, 100.0), "toy")
