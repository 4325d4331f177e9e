import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from detector.cli.main import cli

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets. Tests that ask for it are skipped without it."""
    folder = os.environ.get("DETECTOR_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the data sets: set DETECTOR_DATA (see data/README.md)")
    return Path(folder).resolve()


@pytest.fixture
def detect():
    """Runs `detect` in this process: `detect("info", "person").stdout`."""
    return lambda *words: CliRunner().invoke(cli, [str(w) for w in words], catch_exceptions=False)
