"""Writes what `detect eval --out` leaves: the figures, the plots and the report."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.core.files import write_whole
from detector.core.processes import meanwhile
from detector.core.spreadsheet import write_blocks, write_csv
from detector.evaluation.report import write_report
from detector.evaluation.result import Evaluation
from detector.metrics.curve import Curve
from detector.results.reports import DETECTOR_REPORT
from detector.viz import plots

MANY_POINTS = 200_000  # From this many, writing the curves is worth a process of its own.


class _Named(NamedTuple):
    """One class's curve, with what its table and its plots say of it."""

    curve: Curve
    label: str
    model: str
    legend: str
    ap: float


def write_results(folder: Path, results: Sequence[Evaluation]) -> None:
    """The first result fills `metrics.json`'s top level, the confusion matrix and the report."""
    first, curves = results[0], list(_named(results))
    with DETECTOR_REPORT.replacing(folder) as path_of, ExitStack() as stack:
        paths = {name: path_of(name) for name in ("pr.csv", "pr.png", "miss_rate.png")}
        title = f"{first.protocol} protocol, {first.images} images"
        if sum(len(each.curve.thresholds) for each in curves) < MANY_POINTS:
            _write_curves(paths, title, curves)
        else:
            stack.enter_context(meanwhile(partial(_write_curves, paths, title, curves)))
        others = {"others": [each.metrics() for each in results[1:]]} if results[1:] else {}
        write_whole(path_of("metrics.json"), json.dumps(first.metrics() | others, indent=2) + "\n")
        write_csv(path_of("count_errors.csv"), _count_rows(first))
        if len(first.by_label) > 1:
            title = f"Scores from {first.threshold:g}, {first.images} images"
            plots.write_confusion(path_of, title, *first.confusion())
        write_report(path_of("report.html"), results)


def _named(results: Sequence[Evaluation]) -> Iterator[_Named]:
    for result in results:
        for score in result.by_label:
            legend = result.name + (f" {score.label}" if len(result.by_label) > 1 else "")
            yield _Named(score.curve, score.label, result.name, legend, score.ap)


def _write_curves(paths: Mapping[str, Path], title: str, curves: list[_Named]) -> None:
    header = "threshold", "precision", "recall", "fppi", "label", "model"
    blocks = ((each.curve.points().T.tolist(), (each.label, each.model)) for each in curves)
    write_blocks(paths["pr.csv"], header, blocks)
    precision, misses = [], []
    for curve, _, _, name, ap in curves:
        heights = np.append(curve.precision[:1].max(initial=0), curve.precision)
        precision.append((f"{name}: AP {ap:.3f}", np.append(0, curve.recall), heights))
        missed = 1 - np.r_[0, curve.recall, curve.recall.max(initial=0)]
        fppi = np.r_[0, curve.fppi, curve.fppi.max(initial=10)]
        misses.append((f"{name}: {curve.log_average_miss_rate():.1%}", fppi, missed))
    plots.plot_precision_recall(paths["pr.png"], title, precision)
    plots.plot_miss_rate(paths["miss_rate.png"], title, misses)


def _count_rows(result: Evaluation) -> Iterator[Sequence[object]]:
    """Each image has a row for each class that it has or was said to have, or else one of zeros."""
    yield "image", "label", "true", "found", "error"
    for sample, counts in zip(result.samples, result.counts.transpose(2, 0, 1), strict=True):
        for row in np.flatnonzero(counts.any(axis=1)).tolist() or [0]:
            true, found = counts[row].tolist()
            yield str(sample.path), result.by_label[row].label, true, found, found - true
