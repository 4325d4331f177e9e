"""Training a classifier on a folder of photos."""

import os
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from detector.classify.describing import FEATURES, Describer
from detector.classify.descriptors import Descriptor, NetworkMeans
from detector.classify.model import Classifier, TrainingPhotos
from detector.classify.multiclass import (
    EXACT_UP_TO,
    LANDMARKS,
    SCHEMES,
    MulticlassSvm,
    fit_multiclass,
)
from detector.classify.neighbours import Neighbours
from detector.classify.photos import Photos, read_classes, read_geotagged
from detector.classify.selection import NEIGHBOURS, SVMS, CrossValidation, Trial
from detector.core.archive import MODEL_FILE
from detector.core.arrays import Array, Pixels
from detector.core.errors import DetectError, suggestion
from detector.core.files import as_path
from detector.core.guard import require_replaceable
from detector.core.parallel import Workers, open_workers
from detector.core.progress import log
from detector.models.network.pretrained import NoWeightsError, mobilenet

SELECTION_SIZE = 1500  # Cross-validation sees this many images. More choose better, but slowly.
VOCABULARY_IMAGES = 200  # Vocabularies are learned from this many images, to bound the time.
# Images under this many pixels per side have too little detail for textures, lines or a network.
TEXTURE_FROM = 64
GPS_FEATURES, GPS_NEIGHBOURS = ("gist", "colour", "textons", "lines"), 10
_DEFAULT_CLASSIFIERS = ("rbf", "intersection", "poly", "linear")
_OWN_FEATURE = {"pyramid-match": "local", "spatial-pyramid": "words"}


def train(
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    features: str | None = None,
    classifier: str | None = None,
    multiclass: str = "one-vs-all",
    C: float | None = None,
    k: int | None = None,
    gps: bool = False,
    seed: int = 0,
    threads: int | None = None,
    weights: str | os.PathLike[str] | None = None,
) -> Classifier:
    """Train a classifier on one sub-folder per class, save it to `output` if given, and return it.

    `features` joins names with "+", `classifier` names a kernel or a k-NN distance, `C` is an SVM's
    cost and `k` is the number of neighbours. Cross-validation chooses those that are not given, and
    the model's `card["table"]` lists its trials. `multiclass` is "one-vs-all" or "one-vs-one". With
    `gps`, `folder` is a plain folder of geotagged photos, and the model stores their positions.

    `seed` fixes the random choices, and `threads` is one per core unless given. `weights` is a
    folder that holds the pretrained network, which is otherwise downloaded.

    >>> classify.train("kinds", "kinds.npz", features="gist+hog").classes
    ('stop', 'yield')
    """
    named, classifiers = _choices(features, classifier or ("knn" if gps or k else None), multiclass)
    by_neighbours = classifiers[0] in NEIGHBOURS
    if (C and by_neighbours) or ((k or gps) and not by_neighbours):
        raise DetectError("-C is for SVMs; -k and --gps are for the knn classifiers.")
    if output is not None:
        require_replaceable(as_path(output, "output"), MODEL_FILE)
    with open_workers(threads) as workers:
        read = read_geotagged if gps else read_classes
        photos = read(as_path(folder, "The data"), "train", workers)
        classes, targets = np.unique(photos.labels, return_inverse=True)
        _require_classes(photos, gps)
        describer = _describer(
            photos, named or (GPS_FEATURES if gps else ()), seed, weights, workers
        )
        card: dict[str, Any] = {"trained_on": photos.folder.resolve().name, "images": len(targets)}
        if gps:
            best = Trial(tuple(describer.names), classifiers[0], k or GPS_NEIGHBOURS, 0, 0, 1)
            blocks = describer.describe_all(photos.paths, workers)
        else:
            # Small crops come neatly aligned, so without jitter every model would seem perfect.
            small = max(describer.width, describer.height) < TEXTURE_FROM
            jitter = small and not (named or by_neighbours)
            rows = _some_of_each(targets, SELECTION_SIZE, seed)
            blocks = describer.describe_all([photos.paths[n] for n in rows], workers, jitter)
            by_name = dict(zip(describer.names, blocks, strict=True))
            validation = CrossValidation(by_name, targets[rows], multiclass, seed, workers)
            options = [named] if named else [(name,) for name in by_name]
            settings = [setting] if (setting := C or k) else None
            trials = validation.search(options, classifiers, settings, combine=not named)
            best = trials[0]
            card |= {"accuracy": best.accuracy, "table": [_row(trial) for trial in trials]}
            chosen = [describer.descriptors[describer.names.index(name)] for name in best.features]
            describer = replace(describer, descriptors=tuple(chosen))
            blocks = [by_name[name] for name in best.features]
            if len(rows) < len(targets):
                blocks = describer.describe_all(photos.paths, workers, jitter)
    head, album = _fit(blocks, targets, best, multiclass, photos)
    card |= {
        "classifier": f"{best.classifier}, {best.described}" + ("" if album else f", {multiclass}"),
        "unreadable_images": len(photos.unreadable),
    }
    model = Classifier(tuple(classes.tolist()), describer, head, best.sharpness, album, card)
    if output is not None:
        model.save(output)
    return model


def _choices(
    features: str | None, classifier: str | None, scheme: str
) -> tuple[tuple[str, ...], list[str]]:
    """Check the user's choices. Return the named features, if any, and the classifiers to try."""
    listed = re.findall(r"[^+,\s]+", (features or "").replace("color", "colour"))
    names = tuple(dict.fromkeys(listed))
    for name in names:
        _require_known(name, list(FEATURES), "feature")
    _require_known(scheme, list(SCHEMES), "scheme")
    if classifier:
        _require_known(classifier, [*SVMS, *NEIGHBOURS], "classifier")
    classifier = classifier or ("pyramid-match" if "local" in names else None)
    own = _OWN_FEATURE.get(classifier or "")
    if (own and names not in ((), (own,))) or ("local" in names and own != "local"):
        raise DetectError(
            "pyramid-match goes with the feature `local` alone, and spatial-pyramid with `words`."
        )
    return (own,) if own else names, [classifier] if classifier else list(_DEFAULT_CLASSIFIERS)


def _require_known(name: str, known: list[str], what: str) -> None:
    if name not in known:
        raise DetectError(f"There is no {what} '{name}'. {suggestion(name, known)}")


def _require_classes(photos: Photos, gps: bool) -> None:
    counts = Counter(photos.labels)
    if len(counts) < 2 and not gps:
        folder, only = photos.folder, photos.labels[0]
        raise DetectError(f"{folder} has a single class, '{only}'. Add a folder for another.")
    if min(counts.values()) < 2:
        rarest = counts.most_common()[-1][0]
        what = "There is one geotagged photo" if gps else f"The class '{rarest}' has one image"
        raise DetectError(f"{what}. Training needs at least two.")


def _describer(
    photos: Photos,
    names: tuple[str, ...],
    seed: int,
    weights: str | os.PathLike[str] | None,
    workers: Workers,
) -> Describer:
    """Build a describer with the named features, or with all suitable ones that are available."""
    sized = Describer.for_sizes(photos.sizes)
    rows = np.random.default_rng(seed).permutation(len(photos.paths))[:VOCABULARY_IMAGES]
    images = list(workers.map(sized.pixels, [photos.paths[row] for row in rows]))
    wanted, made = names or _suitable(images), dict[str, Descriptor]()
    if "network" in wanted:
        try:
            made["network"] = NetworkMeans(mobilenet(weights))
        except NoWeightsError as error:
            if names:
                raise
            log.warning("Going on without the `network` features, often the best. %s", error)
    others = [name for name in wanted if name != "network"]
    made |= workers.map(lambda name: (name, FEATURES[name].learn(images, seed)), others)
    return replace(sized, descriptors=tuple(made[name] for name in wanted if name in made))


def _suitable(images: list[Pixels]) -> tuple[str, ...]:
    """Return the names of the features that are worth trying on these images."""
    coloured = any(np.ptp(image.transpose(2, 0, 1).copy(), axis=0).max() > 8 for image in images)
    textured = max(images[0].shape[:2]) >= TEXTURE_FROM
    names = ["hog", "pixels", "gist", *(["colour"] if coloured else [])]
    return ("network", *names, "textons", "lines", "words") if textured else tuple(names)


def _some_of_each(targets: Array, most: int, seed: int) -> Array:
    """Return sorted rows: all of them, or an equal share of `most` from each class."""
    if len(targets) <= most:
        return np.arange(len(targets))
    order = np.random.default_rng(seed).permutation(len(targets))
    each = max(most // (targets.max() + 1), 2)
    return np.sort(np.concatenate([order[targets[order] == k][:each] for k in np.unique(targets)]))


def _row(trial: Trial) -> list[object]:
    return ["+".join(trial.features), trial.classifier, trial.described, trial.accuracy, trial.loss]


def _fit(
    blocks: list[Array], targets: Array, best: Trial, scheme: str, photos: Photos
) -> tuple[MulticlassSvm | Neighbours, TrainingPhotos | None]:
    if distance := NEIGHBOURS.get(best.classifier):
        names = np.array([path.relative_to(photos.folder).as_posix() for path in photos.paths])
        album = TrainingPhotos(str(photos.folder.resolve()), names, photos.positions)
        return Neighbours.of(blocks, targets, distance, int(best.setting)), album
    if len(targets) > EXACT_UP_TO:
        message = "Over %d images: using a Nyström approximation with %d landmarks."
        log.warning(message, EXACT_UP_TO, LANDMARKS)
    kernel = SVMS[best.classifier]
    return fit_multiclass(blocks, targets, kernel, best.setting, scheme, EXACT_UP_TO), None
