"""A trained classifier, and its file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from detector.classify import geography
from detector.classify.describing import FEATURES, Describer, in_batches
from detector.classify.multiclass import MeanKernel, MulticlassSvm
from detector.classify.neighbours import Neighbours
from detector.core import archive
from detector.core.archive import require
from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.files import as_path, seen_from
from detector.learn.calibration import softmax
from detector.learn.kernels import Kernel
from detector.media.images import ImageLike
from detector.models.network.backbone import Backbone, Conv

_IMAGES_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Predictions:
    """A classifier's answers, as parallel arrays with one row per image."""

    labels: Array
    scores: Array
    """The estimated chance that the label is right."""
    decisions: Array
    """The (n, classes) decision values. The highest in a row gives the label."""


@dataclass(frozen=True)
class Neighbour:
    """A training photo that is close to a query image in feature space."""

    path: Path
    label: str
    distance: float
    position: tuple[float, float] | None


@dataclass(frozen=True, eq=False)
class TrainingPhotos:
    """Where a nearest-neighbour model's training photos are. Their pixels are not stored."""

    folder: str
    """The photos' folder. A model file stores it relative to that file."""
    names: Array
    positions: Array | None = None


@dataclass(frozen=True, eq=False)
class Classifier:
    """A trained classifier. It is immutable, and safe to share among threads."""

    classes: tuple[str, ...]
    describer: Describer
    head: MulticlassSvm | Neighbours
    sharpness: float = 1.0
    """The inverse temperature of the softmax that gives scores, fitted by cross-validation."""
    album: TrainingPhotos | None = None
    card: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        head = self.head
        stored = head.examples if isinstance(head, Neighbours) else head.support
        count = head.targets.max() + 1 if isinstance(head, Neighbours) else head.classes
        require(len(stored) == len(self.describer.descriptors), "one block for each feature")
        require(count == len(self.classes), "one name for each class")

    @property
    def has_positions(self) -> bool:
        """Whether the model was trained with `gps`, and so can `locate` a photo."""
        return self.album is not None and self.album.positions is not None

    def predict(self, images: Sequence[ImageLike]) -> Predictions:
        """Classify a list of paths, PIL images or RGB arrays.

        The result has `labels`, `scores` and `decisions`, each with one row per image.

        >>> classify.load("kinds.npz").predict(["kinds/test/stop/000.jpg"]).labels.tolist()
        ['stop']
        """
        if not isinstance(images, list | tuple):
            raise DetectError("predict takes a list of images: predict([image]).")
        batches = in_batches(images, _IMAGES_AT_ONCE)
        parts = [self.head.scores(self.describer(batch)) for batch in batches]
        decisions = np.concatenate([np.zeros((0, len(self.classes))), *parts])
        chances = softmax(self.sharpness * decisions).max(axis=1)
        return Predictions(np.array(self.classes)[decisions.argmax(axis=1)], chances, decisions)

    def neighbours(self, image: ImageLike, count: int | None = None) -> list[Neighbour]:
        """Return the `count` closest training photos in order: by default, the k that vote."""
        head, album = self.head, self.album
        if not isinstance(head, Neighbours) or album is None:
            raise DetectError(
                "Only a model trained with `--classifier knn` has neighbours to list."
            )
        distances = head.distances_to(self.describer([image]))[0]
        return [
            Neighbour(
                Path(album.folder, album.names[row]),
                self.classes[head.targets[row]],
                float(distances[row]),
                None if album.positions is None else tuple(album.positions[row].tolist()),
            )
            for row in np.argsort(distances, kind="stable")[: count or head.k]
        ]

    def locate(self, image: ImageLike) -> dict[str, list[float]]:
        """Return latitude and longitude: the `nearest` scene's, and the k nearest's `mode`."""
        if not self.has_positions:
            raise DetectError("This model holds no positions. Train it with --gps.")
        positions = np.array([neighbour.position for neighbour in self.neighbours(image)])
        return {"nearest": positions[0].tolist(), "mode": geography.mode(positions).tolist()}

    def summary(self) -> list[str]:
        """Return the lines of `detect info`."""
        card, describer = self.card, self.describer
        lines = [
            "Estimates positions" if self.has_positions else f"Classes: {', '.join(self.classes)}",
            f"Features: {'+'.join(describer.names)}, at {describer.width}x{describer.height} px",
            f"Classifier: {card.get('classifier')}",
            f"Trained on: {card.get('trained_on')} ({card.get('images')} images)",
        ]
        if "accuracy" in card:
            lines.append(f"Cross-validated accuracy: {card['accuracy']:.3f}")
        return lines

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `detector.classify.load` reads."""
        album = self.album
        if album:
            album = replace(album, folder=seen_from(Path(path).resolve().parent, album.folder))
        archive.save(Path(path), replace(self, album=album), KINDS)


KINDS: archive.Kinds = {
    **{f"{name}-descriptor": kind for name, kind in FEATURES.items()},
    "classifier": Classifier,
    "describer": Describer,
    "network": Backbone,
    "convolution": Conv,
    "album": TrainingPhotos,
    "kernel": Kernel,
    "mean-kernel": MeanKernel,
    "multiclass-svm": MulticlassSvm,
    "neighbours": Neighbours,
}
"""The classes that a classifier's file may hold, by their names in that file."""


def load(model: Classifier | str | os.PathLike[str]) -> Classifier:
    """Return the classifier in the file `model`. A `Classifier` is returned as it is.

    >>> classify.load("kinds.npz").classes
    ('stop', 'yield')
    """
    if isinstance(model, Classifier):
        return model
    path = as_path(model, "A classifier")
    if not path.is_file():
        raise DetectError(
            f"There is no classifier at {path}. Make one with `detect classify train`."
        )
    loaded = archive.load(path, Classifier, KINDS)
    if not loaded.album:
        return loaded
    folder = (path.resolve().parent / loaded.album.folder).resolve()
    return replace(loaded, album=replace(loaded.album, folder=str(folder)))
