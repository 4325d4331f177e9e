"""Scoring a classifier on labelled or geotagged photos."""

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
from detector.classify.photos import Photos, read_classes, read_geotagged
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
    """Score a classifier, and return the figures of `metrics.json` as a dict.

    `folder` has one sub-folder per class, or geotagged photos for a model trained with `gps`. If it
    holds splits, the test split is used. `model` is a classifier or its file. `out` is a folder for
    the figures and plots, and `threads` is one per core unless given.

    The result has `accuracy`, `recall` and `confusion`, and with two classes also `roc_auc` and
    `ap`. For geotagged photos it has `error_km` instead.

    >>> classify.evaluate("kinds", "kinds.npz")["accuracy"]
    1.0
    """
    classifier, target = load(model), None if out is None else as_path(out, "out")
    if target:
        require_no_hidden(target)
        CLASSIFIER_REPORT.require_replaceable(target)
    with (
        open_workers(threads) as workers,
        CLASSIFIER_REPORT.replacing(target) if target else nullcontext() as path_for,
    ):
        if classifier.has_positions:
            photos = read_geotagged(as_path(folder, "The data"), "test", workers)
            metrics = _position_metrics(classifier, photos, workers)
        else:
            photos = read_classes(as_path(folder, "The data"), "test", workers)
            metrics = _class_metrics(classifier, photos, workers, path_for)
        metrics |= {"images": len(photos.paths), "unreadable_images": len(photos.unreadable)}
        if path_for:
            write_whole(path_for("metrics.json"), json.dumps(metrics, indent=2) + "\n")
    return metrics


def _position_metrics(classifier: Classifier, photos: Photos, workers: Workers) -> dict[str, Any]:
    located = workers.map(classifier.locate, photos.paths)
    guesses = list(progress(located, "Locating", len(photos.paths)))
    errors = {}
    for method in ("nearest", "mode"):
        estimates = np.array([guess[method] for guess in guesses])
        km = kilometres(estimates, np.asarray(photos.positions))
        within = {str(limit): float((km <= limit).mean()) for limit in WITHIN_KM}
        median, mean = float(np.median(km)), float(km.mean())
        errors[method] = {"median": median, "mean": mean, "within": within}
    return {"error_km": errors}


def _class_metrics(
    classifier: Classifier, photos: Photos, workers: Workers, out: Callable[[str], Path] | None
) -> dict[str, Any]:
    classes = classifier.classes
    if unknown := sorted(set(photos.labels) - set(classes)):
        hint = suggestion(unknown[0], classes)
        raise DetectError(f"The model has no class '{unknown[0]}'. {hint}")
    true = np.array([classes.index(label) for label in photos.labels])
    batches = list(in_batches(photos.paths, 128))
    results = progress(workers.map(classifier.predict, batches), "Classifying", len(batches))
    decisions = np.concatenate([result.decisions for result in results])
    counts = count_pairs(true, decisions.argmax(axis=1), len(classes))
    totals = counts.sum(axis=1)
    recall = {name: float(counts[n, n] / totals[n]) for n, name in enumerate(classes) if totals[n]}
    metrics: dict[str, Any] = {
        "accuracy": float(counts.trace() / len(true)),
        "recall": recall,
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
