"""What `detect eval --out` writes."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from detector.core.files import write_whole
from detector.core.spreadsheet import write_csv
from detector.evaluation.report import write_report
from detector.evaluation.result import Evaluation
from detector.results.reports import DETECTOR_REPORT
from detector.viz import plots


def write_results(folder: Path, results: Sequence[Evaluation]) -> None:
    with DETECTOR_REPORT.replacing(folder) as place:
        _write(place, results)


def _write(place: Callable[[str], Path], results: Sequence[Evaluation]) -> None:
    """The first result fills `metrics.json`'s top level, the confusion matrix and the report."""
    first = results[0]
    metrics = first.metrics() | (
        {"others": [r.metrics() for r in results[1:]]} if results[1:] else {}
    )
    write_whole(place("metrics.json"), json.dumps(metrics, indent=2) + "\n")
    write_csv(place("pr.csv"), _curve_rows(results))
    precision, misses = [], []
    for result in results:
        for score in result.by_label:
            curve = score.curve
            name = result.name + (f" {score.label}" if len(result.by_label) > 1 else "")
            start = curve.precision[:1].max(initial=0)
            precision.append(
                (
                    f"{name}: AP {score.ap:.3f}",
                    np.append(0, curve.recall),
                    np.append(start, curve.precision),
                )
            )
            missed = 1 - np.r_[0, curve.recall, curve.recall.max(initial=0)]
            fppi = np.r_[0, curve.fppi, curve.fppi.max(initial=10)]
            misses.append((f"{name}: {curve.log_average_miss_rate():.1%}", fppi, missed))
    title = f"{first.protocol} protocol, {first.images} images"
    plots.plot_precision_recall(place("pr.png"), title, precision)
    plots.plot_miss_rate(place("miss_rate.png"), title, misses)
    if len(first.by_label) > 1:
        title = f"Scores from {first.threshold:g}, {first.images} images"
        plots.write_confusion(place, title, *first.confusion())
    write_report(place("report.html"), results)


def _curve_rows(results: Sequence[Evaluation]) -> Iterator[Sequence[object]]:
    yield "threshold", "precision", "recall", "fppi", "label", "model"
    for result in results:
        for score in result.by_label:
            for point in score.curve.points().tolist():
                yield *point, score.label, result.name
