"""The HTML report of `detect eval --out`."""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.arrays import Array
from detector.core.boxes import sizes
from detector.core.errors import ItemError
from detector.core.files import write_whole
from detector.core.progress import log
from detector.core.sample import Sample
from detector.evaluation.advice import CONFIDENT, advice_for
from detector.evaluation.result import Evaluation
from detector.explain.hoggles import as_seen
from detector.media.images import encode_image, read_image
from detector.metrics import mistakes as kinds
from detector.metrics.matching import Truth
from detector.metrics.mistakes import Mistakes, find_mistakes, gains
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
