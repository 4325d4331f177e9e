"""`detect convert`."""

from pathlib import Path

import click

from detector.cli import options, printing


@click.command("convert")
@click.argument("source", metavar="IN")
@click.argument("target", metavar="OUT", type=options.PATH)
@click.option("--name", metavar="NAME", help="From OpenCV: the class that it finds.")
@click.option(
    "--object-size",
    type=(float, float),
    metavar="W H",
    help="From OpenCV: the object's size in the window.  "
    "[default: a person's in 64x128, else all of it]",
)
def command(
    source: str, target: Path, name: str | None, object_size: tuple[float, float] | None
) -> None:
    """Turn an OpenCV HOG detector (XML or YAML) into a model, or back.

    \b
    Examples:
      detect convert opencv_hog.xml mine.npz
      detect convert person-opencv people.yml
    """
    from detector.opencv.conversion import convert

    convert(source, target, name, object_size)
    printing.say(f"Wrote {target}")
