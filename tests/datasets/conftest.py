import json
from pathlib import Path

import pytest

from tests.datasets.writers import put
from tests.helpers import image


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Return a function that writes files: a 200x100 image for None, else text or JSON."""
    monkeypatch.chdir(tmp_path)

    def make(files):
        for name, content in files.items():
            if content is None:
                image(Path(name), (200, 100))
            else:
                put(Path(name), content if isinstance(content, str) else json.dumps(content))

    return make
