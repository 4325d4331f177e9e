"""Detectors in files, and the bundled ones by name."""

import os
from pathlib import Path
from typing import Any

from detector.core import archive
from detector.core.errors import DetectError, suggestion
from detector.core.files import as_path
from detector.model.detector import KINDS, Detector

BUNDLED = Path(__file__).parent.parent / "bundled"
NAMES = ("person", "person-hog", "person-opencv", "face", "face-hog")

ModelLike = Detector | str | os.PathLike[str]


def locate(model: str | os.PathLike[str]) -> Path:
    """The file of a bundled name or a path."""
    if isinstance(model, str) and model in NAMES:
        return BUNDLED / f"{model}.npz"
    if not os.path.isfile(as_path(model, "A model")):
        hint = suggestion(str(model), NAMES)
        raise DetectError(f"'{model}' is neither a model file nor a bundled model. {hint}")
    return Path(model)


def load(model: ModelLike = "person") -> Detector:
    """A bundled model by name, or the model in a file."""
    if isinstance(model, Detector):
        return model
    return archive.load(locate(model), Detector, KINDS, {1: _from_format_1, 2: _without_budgets})


def _from_format_1(detector: dict[str, Any]) -> None:
    """A template had a `frame`, and its `later` stages apart from its `regressor`."""
    for template in detector["templates"]:
        template["window"] = template.pop("frame") | {"kind": "window"}
        template["stages"] = [*template.pop("later"), *filter(None, [template.pop("regressor")])]


def _without_budgets(detector: dict[str, Any]) -> None:
    """A second look may state a number of crops at which it stops. That loses objects in crowds."""
    for stage in detector.get("stages", ()):
        for field in ("most", "spare"):
            stage.pop(field, None)
