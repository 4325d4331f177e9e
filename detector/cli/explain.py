"""`detect explain`."""

from pathlib import Path
from typing import Any

import click

from detector.cli import options, printing, startup


@click.command("explain")
@click.argument("image", required=False, type=options.PATH)
@click.option(
    "-m",
    "--model",
    default="person",
    metavar="MODEL",
    help="A bundled name or a file.  [default: person]",
)
@click.option(
    "--out", required=True, type=options.FOLDER, metavar="DIR", help="Write the pictures here."
)
@click.option(
    "--data",
    multiple=True,
    type=options.PATH,
    metavar="DATA",
    help="The training data: also draw the examples nearest the margin.",
)
@options.threshold
@options.min_size
@options.max_size
def command(model: str, out: Path, **given: Any) -> None:
    """Draw what a model sees in a photo or, with no photo, what it has learned.

    \b
    Examples:
      detect explain photo.jpg -m person-hog --out why
      detect explain -m thing.npz --data my_photos --out why
    """
    options.check_sizes(given["min_size"], given["max_size"])
    startup.prepare()
    from detector.explain.writing import explain

    for path in explain(model, out, **given):
        printing.say(f"Wrote {path}")
