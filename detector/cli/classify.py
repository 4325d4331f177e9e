"""The commands `detect classify train`, `run` and `eval`."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from detector.cli import options, printing, startup

_folder = click.argument("folder", type=options.FOLDER, metavar="DIR")
_model = click.option(
    "-m", "--model", required=True, metavar="MODEL", help="The classifier's file."
)


@click.group("classify")
def command() -> None:
    """Sort crops or whole scenes into classes.

    \b
    Example:
      detect classify train one_folder_per_class -o kinds.npz
      detect classify run new_photos -m kinds.npz
    """


@command.command()
@_folder
@options.model_output
@click.option(
    "--features",
    metavar="NAME",
    help="network, hog, pixels, gist, colour, textons, lines, words or local; join with +.",
)
@click.option(
    "--classifier",
    metavar="NAME",
    help="linear, poly, rbf, intersection, pyramid-match, spatial-pyramid, "
    "knn, knn-l1 or knn-chi2.",
)
@click.option(
    "--multiclass",
    type=click.Choice(["one-vs-all", "one-vs-one"]),
    default="one-vs-all",
    show_default=True,
)
@click.option(
    "-C",
    "C",
    type=options.Number(1e-6, 1e6),
    metavar="COST",
    help="An SVM's cost of a margin error.",
)
@click.option("-k", type=click.IntRange(min=1), metavar="N", help="The neighbours that vote.")
@click.option("--gps", is_flag=True, help="Learn positions from EXIF. The model then holds them.")
@options.seed
@options.threads
@options.weights
def train(folder: Path, output: Path, **given: Any) -> None:
    """Train on one sub-folder per class. Cross-validation chooses what you leave out.

    \b
    Examples:
      detect classify train scenes -o scenes.npz
      detect classify train scenes --features gist+textons --classifier rbf -o scenes.npz
    """
    startup.prepare()
    from detector import classify

    model = classify.train(folder, output, **given)
    if trials := model.card.get("table"):
        rows = [[*names, f"{accuracy:.3f}", f"{loss:.4f}"] for *names, accuracy, loss in trials]
        headings = ["features", "classifier", "setting", "accuracy", "log loss"]
        printing.say(printing.table([headings, *rows], left=3))
    printing.say("\n".join(model.summary()))
    printing.say(f"Try next: detect classify run YOUR_PHOTO -m {shlex.quote(str(output))}")
    printing.fail_if_unreadable(model.card["unreadable_images"])


@command.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@_model
@options.json
@click.option(
    "--neighbours",
    type=click.IntRange(min=1),
    metavar="N",
    help="List the N closest training photos (knn).",
)
@click.option(
    "--out",
    type=options.FOLDER,
    metavar="DIR",
    help="Draw each image beside its neighbours here (knn).",
)
@options.threads
def run(
    sources: tuple[str, ...],
    model: str,
    json: str | None,
    neighbours: int | None,
    out: Path | None,
    threads: int | None,
) -> None:
    """Classify images and folders of images.

    \b
    Example:
      detect classify run new_photos -m scenes.npz --json labels.jsonl
    """
    startup.prepare()
    from detector.classify.run import run as classify

    failed = 0
    with closing(classify(sources, model, json, neighbours, out, threads)) as records:
        for record in records:
            if isinstance(record, Exception):
                printing.say(f"Error: {record}", aside=True)
                failed += 1
            else:
                printing.say(_describe(record), aside=json == "-")
    printing.fail_if_unreadable(failed)


def _describe(record: dict[str, Any]) -> str:
    if "label" in record:
        answer = f"{record['label']} ({record['score']:.3f})"
    else:
        template = "near {:.4f}, {:.4f} (nearest scene: {:.4f}, {:.4f})"
        answer = template.format(*record["mode"], *record["nearest"])
    near = [f"  {each['distance']:.3f}  {each['source']}" for each in record.get("neighbours", [])]
    return "\n".join([f"{record['source']}: {answer}", *near])


@command.command("eval")
@_folder
@_model
@click.option("--out", type=options.FOLDER, metavar="DIR", help="Write the figures and plots here.")
@options.threads
def evaluate(folder: Path, model: str, out: Path | None, threads: int | None) -> None:
    """Score a classifier on one sub-folder per class, or on geotagged photos.

    \b
    Example:
      detect classify eval test_scenes -m scenes.npz --out scored
    """
    startup.prepare()
    from detector import classify
    from detector.metrics.confusion import confusion_rows

    metrics = classify.evaluate(folder, model, out=out, threads=threads)
    for method, error in metrics.get("error_km", {}).items():
        errors = f"median error {error['median']:.1f} km, mean {error['mean']:.1f} km"
        printing.say(f"{method}: {errors} ({metrics['images']} photos)")
    if "accuracy" in metrics:
        area = f", ROC AUC {metrics['roc_auc']:.3f}" if "roc_auc" in metrics else ""
        printing.say(f"Accuracy {metrics['accuracy']:.3f}{area} ({metrics['images']} images)")
        names, recall = metrics["confusion"]["labels"], metrics["recall"]
        column = ["recall", *(f"{recall[name]:.3f}" if name in recall else "-" for name in names)]
        rows = confusion_rows(names, metrics["confusion"]["counts"])
        printing.say(printing.table([*row, last] for row, last in zip(rows, column, strict=True)))
    printing.fail_if_unreadable(metrics["unreadable_images"])
