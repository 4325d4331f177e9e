"""`detector.classify.evaluate`."""

import json
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from detector.classify.describing import in_batches
from detector.classify.geography import kilometres
from detector.classify.model import Classifier, load
from detector.classify.photos import Photos, read_classes, read_places
from detector.core.arrays import Array
from detector.core.errors import DetectError, suggestion
from detector.core.files import as_path, write_whole
from detector.core.parallel import Workers, open_workers
from detector.core.progress import progress
from detector.metrics.confusion import count_pairs, roc
from detector.metrics.curve import Curve
from detector.results.picture_folder import require_no_hidden
from detector.results.reports import CLASSIFIER_REPORT

WITHIN_KM = (1, 25, 200, 750, 2500)


def evaluate(
    folder: str | os.PathLike[str],
    model: Classifier | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """The figures of `metrics.json`, for one sub-folder a class or for geotagged photos."""
    classifier, target = load(model), None if out is None else as_path(out, "out")
    if target:
        require_no_hidden(target)
        CLASSIFIER_REPORT.require_replaceable(target)
    with (
        open_workers(threads) as workers,
        CLASSIFIER_REPORT.replacing(target) if target else nullcontext() as place,
    ):
        if classifier.knows_places:
            photos = read_places(as_path(folder, "The data"), "test", workers)
            metrics = _place_metrics(classifier, photos, workers)
        else:
            photos = read_classes(as_path(folder, "The data"), "test", workers)
            metrics = _class_metrics(classifier, photos, workers, place)
        metrics |= {"images": len(photos.paths), "unreadable_images": len(photos.unreadable)}
        if place:
            write_whole(place("metrics.json"), json.dumps(metrics, indent=2) + "\n")
    return metrics


def _place_metrics(classifier: Classifier, photos: Photos, workers: Workers) -> dict[str, Any]:
    guesses = list(
        progress(workers.map(classifier.locate, photos.paths), "Locating", len(photos.paths))
    )
    errors = {}
    for way in ("nearest", "mode"):
        apart = kilometres(
            np.array([guess[way] for guess in guesses]), np.asarray(photos.positions)
        )
        within = {str(limit): float((apart <= limit).mean()) for limit in WITHIN_KM}
        errors[way] = {
            "median": float(np.median(apart)),
            "mean": float(apart.mean()),
            "within": within,
        }
    return {"error_km": errors}


def _class_metrics(
    classifier: Classifier, photos: Photos, workers: Workers, out: Callable[[str], Path] | None
) -> dict[str, Any]:
    classes = classifier.classes
    if unknown := sorted(set(photos.labels) - set(classes)):
        raise DetectError(
            f"The model has no class '{unknown[0]}'. {suggestion(unknown[0], classes)}"
        )
    true = np.array([classes.index(label) for label in photos.labels])
    batches = list(in_batches(photos.paths, 128))
    results = progress(workers.map(classifier.predict, batches), "Classifying", len(batches))
    decisions = np.concatenate([result.decisions for result in results])
    counts = count_pairs(true, decisions.argmax(axis=1), len(classes))
    totals = counts.sum(axis=1)
    metrics: dict[str, Any] = {
        "accuracy": float(counts.trace() / len(true)),
        "recall": {
            name: float(counts[n, n] / totals[n]) for n, name in enumerate(classes) if totals[n]
        },
        "confusion": {"labels": list(classes), "counts": counts.tolist()},
    }
    title = f"{len(true)} images"
    if len(classes) == 2 and totals.all():
        rarer = int(totals.argmin())
        margins = decisions[:, rarer] - decisions[:, 1 - rarer]
        metrics |= _two_class_metrics(margins, true == rarer, classes[rarer], title, out)
    if out:
        from detector.viz.plots import write_confusion

        write_confusion(out, f"Accuracy {metrics['accuracy']:.3f}, {title}", classes, counts)
    return metrics


def _two_class_metrics(
    margins: Array, positive: Array, name: str, title: str, out: Callable[[str], Path] | None
) -> dict[str, Any]:
    false_rate, true_rate, area = roc(margins, positive)
    curve = Curve.of(margins, positive, int(positive.sum()), len(margins))
    if out:
        from detector.viz import plots

        plots.plot_roc(out("roc.png"), title, [(f"{name}: AUC {area:.3f}", false_rate, true_rate)])
        line = (f"{name}: AP {curve.area():.3f}", curve.recall, curve.precision)
        plots.plot_precision_recall(out("pr.png"), title, [line])
    return {"positive_class": name, "roc_auc": area, "ap": curve.area()}
