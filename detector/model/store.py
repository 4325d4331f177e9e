"""Detectors in files, and the bundled ones by name."""

import os
from pathlib import Path

from detector.core import archive
from detector.core.errors import DetectError, suggestion
from detector.core.files import as_path
from detector.features.channels import Channels
from detector.features.dalal_triggs import DalalTriggs
from detector.features.extractor import Extractor
from detector.features.hog import Hog
from detector.features.pixels import Grey
from detector.features.pyramid import Pyramid
from detector.learn.cascade import Cascade
from detector.learn.kernel_svm import IntersectionSvm, KernelSvm
from detector.learn.kernels import Kernel
from detector.learn.linear import Linear
from detector.model.detector import Detector
from detector.model.stages import BoxRegressor, Rescorer
from detector.model.template import Frame, Template
from detector.model.windows import Picks

BUNDLED = Path(__file__).parent.parent / "bundled"
NAMES = ("person", "person-hog", "person-opencv", "face", "face-hog")

ModelLike = Detector | str | os.PathLike[str]

EXTRACTORS: dict[str, type[Extractor]] = {
    "hog": Hog,
    "dalal-triggs": DalalTriggs,
    "channels": Channels,
    "pixels": Grey,
}
KINDS: archive.Kinds = {
    **EXTRACTORS,
    "detector": Detector,
    "pyramid": Pyramid,
    "template": Template,
    "frame": Frame,
    "linear": Linear,
    "cascade": Cascade,
    "picks": Picks,
    "rescorer": Rescorer,
    "kernel": Kernel,
    "kernel-svm": KernelSvm,
    "intersection-svm": IntersectionSvm,
    "box-regressor": BoxRegressor,
}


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
    return model if isinstance(model, Detector) else archive.load(locate(model), Detector, KINDS)


def save(path: Path, model: Detector) -> None:
    archive.save(path, model, KINDS)
