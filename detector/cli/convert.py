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
    """Write a network as one ONNX graph, or exchange a HOG model with OpenCV (XML or YAML).

    \b
    Examples:
      detect convert thing.npz thing.onnx
      detect convert opencv_hog.xml mine.npz
      detect convert person-opencv people.yml
    """
    if target.suffix.lower() == ".onnx":
        if name or object_size:
            raise click.UsageError("--name and --object-size are for a file from OpenCV.")
        from detector.models.export.graph import export
        from detector.models.store import load

        export(load(source), target)
    else:
        from detector.opencv.conversion import convert

        convert(source, target, name, object_size)
    printing.say(f"Wrote {target}")
