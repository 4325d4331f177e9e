"""Writes what `detect eval --out` leaves: the figures, the plots and the HTML report."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import sizes
from detector.core.errors import ItemError
from detector.core.files import write_whole
from detector.core.progress import log
from detector.core.sample import Sample
from detector.core.spreadsheet import write_csv
from detector.evaluation.advice import CONFIDENT, advice_for
from detector.evaluation.result import Evaluation
from detector.explain.hoggles import as_seen
from detector.media.images import encode_image, read_image
from detector.metrics import mistakes as kinds
from detector.metrics.matching import Truth
from detector.metrics.mistakes import Mistakes, find_mistakes, gains
from detector.results.reports import DETECTOR_REPORT
from detector.viz import plots
from detector.viz.contact import outlined, with_context
from detector.viz.draw import fitted

# These bound the page's size, whatever the set's.
MOST_POINTS = 40_000
MOST_CURVES = 200
TILES = 12
TILE_SIDE = 160
MOST_LETTERS = 200

_PAGE = Path(__file__).with_name("report.html")


def write_report(path: Path, results: Sequence[Evaluation]) -> None:
    """Write the HTML report. It has the curves of all results, and the mistakes of the first."""
    first, truth = results[0], Truth.of(results[0].samples)
    by_label = [find_mistakes(truth, score, first.min_sizes) for score in first.by_label]
    won = [gains(s, m, first.protocol) for s, m in zip(first.by_label, by_label, strict=True)]
    mistakes = Mistakes.joined(by_label)
    del by_label
    counts = np.bincount(mistakes.kinds, minlength=len(kinds.KINDS)).tolist()
    order = np.argsort(-mistakes.scores, kind="stable")
    false = order[mistakes.kinds[order] < kinds.TOO_SMALL]
    order = np.argsort(-sizes(mistakes.boxes)[:, 1], kind="stable")
    misses = order[mistakes.kinds[order] >= kinds.TOO_SMALL]
    sure = (mistakes.kinds == kinds.BACKGROUND) & (mistakes.scores >= CONFIDENT)
    unlabelled = false[sure[false]]
    data = {
        "name": first.name[-MOST_LETTERS:],
        "summary": f"AP {first.ap:.3f}, log-average miss rate {first.log_average_miss_rate:.1%} "
        f"({first.protocol} protocol, {first.images} images)",
        "curves": _curves(results),
        "kinds": [
            {
                "kind": kinds.KINDS[kind],
                "count": counts[kind],
                "gain": np.mean([w[kind] for w in won]),
                "advice": advice,
            }
            for kind, advice in advice_for(first, mistakes).items()
        ],
        "false": [_tile(first.samples, mistakes[row]) for row in false[:TILES]],
        "misses": [_tile(first.samples, mistakes[row]) for row in misses[:TILES]],
        "unlabelled": [_facts(first.samples, mistakes[row]) for row in unlabelled[:200]],
    }
    page = _PAGE.read_text("utf-8")
    script = re.findall(r"<script>(.*?)</script>", page, re.DOTALL)[0]
    page = page.replace(
        "SCRIPT_HASH", base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    )
    write_whole(path, page.replace("REPORT_DATA", json.dumps(data).replace("<", "\\u003c")))


def _curves(results: Sequence[Evaluation]) -> list[dict[str, Any]]:
    """Long curves keep an even spread of their rows."""
    scores = [(result, score) for result in results for score in result.by_label]
    if len(scores) > MOST_CURVES:
        log.warning("The report draws %d of %d curves; pr.csv has all.", MOST_CURVES, len(scores))
    curves, scores = [], scores[:MOST_CURVES]
    for result, score in scores:
        points = score.curve.points()
        rows = np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS // len(scores)))
        name = f"{result.name[-MOST_LETTERS:]}: {score.label[:MOST_LETTERS]}"
        curves.append(
            {"name": name, "ap": score.ap, "points": points[rows.round().astype(int)].tolist()}
        )
    return curves


def _facts(samples: Sequence[Sample], one: Mistakes) -> dict[str, Any]:
    return {
        "file": str(Path(*samples[int(one.images)].path.parts[-2:]))[-MOST_LETTERS:],
        "label": str(one.labels)[:MOST_LETTERS],
        "kind": kinds.KINDS[int(one.kinds)],
        "score": float(one.scores),
        "box": one.boxes.round().tolist(),
    }


def _tile(samples: Sequence[Sample], one: Mistakes) -> dict[str, Any]:
    try:
        pixels = read_image(samples[int(one.images)].path)
    except ItemError:  # a detections file can be scored without its images
        return _facts(samples, one) | {"pictures": []}
    photo = outlined(pixels, one.boxes, TILE_SIDE, colour=1)
    seen = fitted(as_seen(with_context(pixels, one.boxes)[0]), TILE_SIDE)
    return _facts(samples, one) | {"pictures": [_data_url(photo), _data_url(seen)]}


def _data_url(picture: Array) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(picture, ".jpg", 85)).decode()


def write_results(folder: Path, results: Sequence[Evaluation]) -> None:
    with DETECTOR_REPORT.replacing(folder) as path_of:
        _write(path_of, results)


def _write(path_of: Callable[[str], Path], results: Sequence[Evaluation]) -> None:
    """The first result fills `metrics.json`'s top level, the confusion matrix and the report."""
    first = results[0]
    metrics = first.metrics() | (
        {"others": [r.metrics() for r in results[1:]]} if results[1:] else {}
    )
    write_whole(path_of("metrics.json"), json.dumps(metrics, indent=2) + "\n")
    write_csv(path_of("pr.csv"), _curve_rows(results))
    write_csv(path_of("count_errors.csv"), _count_rows(first))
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
    plots.plot_precision_recall(path_of("pr.png"), title, precision)
    plots.plot_miss_rate(path_of("miss_rate.png"), title, misses)
    if len(first.by_label) > 1:
        title = f"Scores from {first.threshold:g}, {first.images} images"
        plots.write_confusion(path_of, title, *first.confusion())
    write_report(path_of("report.html"), results)


def _curve_rows(results: Sequence[Evaluation]) -> Iterator[Sequence[object]]:
    yield "threshold", "precision", "recall", "fppi", "label", "model"
    for result in results:
        for score in result.by_label:
            for point in score.curve.points().tolist():
                yield *point, score.label, result.name


def _count_rows(result: Evaluation) -> Iterator[Sequence[object]]:
    """Each image has a row for each class that it has or was said to have, or else one of zeros."""
    yield "image", "label", "true", "found", "error"
    for sample, counts in zip(result.samples, result.counts.transpose(2, 0, 1), strict=True):
        for row in np.flatnonzero(counts.any(axis=1)).tolist() or [0]:
            true, found = counts[row].tolist()
            yield str(sample.path), result.by_label[row].label, true, found, found - true
