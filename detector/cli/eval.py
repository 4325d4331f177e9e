"""`detect eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from detector.cli import options, printing, startup

if TYPE_CHECKING:
    from detector.evaluation.result import Evaluation


@click.command("eval")
@options.data
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    metavar="MODEL",
    help="A bundled name or a file. Repeat it to compare.",
)
@click.option(
    "--detections",
    multiple=True,
    type=options.PATH,
    metavar="FILE",
    help="JSON Lines from `detect run`, or COCO results.",
)
@click.option(
    "--protocol",
    type=click.Choice(["voc", "voc07", "coco", "caltech"]),
    default="voc",
    show_default=True,
)
@options.label
@click.option("--positives-only", is_flag=True, help="Leave out the images that have no objects.")
@options.min_size
@options.max_size
@click.option(
    "--out",
    type=options.FOLDER,
    metavar="DIR",
    help="Write the figures, curves and report.html here.",
)
@options.threads
@options.scheduler
def command(
    data: tuple[Path, ...],
    models: tuple[str, ...],
    detections: tuple[Path, ...],
    out: Path | None,
    **given: Any,
) -> None:
    """Score a model, or a file of detections, against labels.

    \b
    Examples:
      detect eval my_test_photos -m thing.npz --out scored
      detect eval INRIAPerson -m person -m person-hog --protocol caltech
    """
    if not models and not detections:
        raise click.UsageError("Say what to score: -m MODEL or --detections FILE.")
    options.check_sizes(given["min_size"], given["max_size"])
    startup.prepare()
    from detector.core.errors import listing
    from detector.evaluation.evaluate import Job

    results = Job(**given).compare(data, models, detections, out)
    printing.say("\n\n".join(map(_describe, results)))
    if out:
        printing.say(f"Wrote {out / 'report.html'}, with the figures and curves beside it.")
    if unreadable := results[0].unreadable:
        raise click.ClickException(f"Images were left out.\n{listing(unreadable)}")


def _describe(result: "Evaluation") -> str:
    from detector.metrics.confusion import confusion_rows

    metrics, several = result.metrics(), len(result.by_label) > 1
    rows = [["class", "objects", "AP", "miss rate", "best F1", "at threshold", "count error"]]
    for label, figures in metrics["labels"].items():
        best = figures["best_f1"]
        peak = [f"{best['f1']:.3f}", f"{best['threshold']:.4f}"] if best else ["-", "-"]
        ap, missed = f"{figures['ap']:.3f}", f"{figures['log_average_miss_rate']:.1%}"
        error = f"{figures['count']['mean_absolute_error']:.2f}"
        rows.append([label, figures["objects"], ap, missed, *peak, error])
    count = metrics["count"]
    error = f"{count['mean_absolute_error']:.2f}"
    parts = [
        f"{result.name}: {'mAP' if several else 'AP'} {result.ap:.3f}, log-average miss rate "
        f"{result.log_average_miss_rate:.1%} ({result.protocol} protocol; {result.images} images, "
        f"{metrics['negative_images']} with no objects)",
        printing.table(rows),
        f"From a score of {result.threshold:g}, the count is off by {error} "
        f"per image ({count['mean_error']:+.2f} with its sign), and exact in {count['exact']:.0%}.",
    ]
    if several:
        parts += [
            f"Confusion, for scores from {result.threshold:g}:",
            printing.table(confusion_rows(*result.confusion())),
        ]
    return "\n".join(parts)
