"""Options that several commands share, so that each means one thing everywhere."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


class Number(click.FloatRange):
    """NaN passes every comparison that a range makes, so it is refused by name."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


Command = Callable[..., Any]
SECONDS = Number(min=0)
PATH = click.Path(path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

data = click.argument("data", nargs=-1, required=True, type=PATH)
label = click.option("--label", metavar="NAME", help="Use only the boxes of this class.")
model_output = click.option(
    "-o", "--output", required=True, type=PATH, metavar="MODEL", help="The model file to write."
)
seed = click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seed of all random choices."
)
threads = click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", help="Threads.  [default: one per core]"
)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Hand the scanning to the Dask cluster at this address."
)
threshold = click.option(
    "--threshold",
    type=Number(0, 1),
    metavar="P",
    help="Keep detections that score at least P; 0 keeps every candidate.  [default: the "
    "model's own]",
)
min_size = click.option(
    "--min-size",
    type=Number(min=1),
    metavar="PX",
    help="Height of the smallest object to find. Below the model's own, the image is upsampled.",
)
max_size = click.option(
    "--max-size", type=Number(min=1), metavar="PX", help="Height of the largest object."
)
json = click.option("--json", metavar="FILE|-", help="Write one JSON line for each image or frame.")
config = click.option(
    "--config",
    metavar="NAME|FILE",
    help="hog (the default), best, finetune, cascade, another name, or a TOML file.",
)
weights = click.option(
    "--weights",
    type=PATH,
    metavar="DIR",
    help="Take the pretrained network from here, and do not download it.",
)
settings = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Change one key of the config."
)

sources = click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
models = click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    metavar="MODEL",
    help="person (the default), person-hog, face, face-hog, a model file, or a YOLO's .onnx "
    "file. Repeat it to run several.",
)
labels = click.option(
    "--label",
    multiple=True,
    metavar="NAME",
    help="Keep only this class. Repeat it to keep several.",
)
show = click.option("--show", is_flag=True, help="Show the result in a window; q quits.")
mute = click.option("--mute", is_flag=True, help="Leave the sound out of a video's copy.")
classify = click.option(
    "--classify", type=PATH, metavar="MODEL", help="Label each detection with this classifier."
)
_VIDEO = (
    click.option(
        "--every",
        type=click.IntRange(min=1),
        default=1,
        metavar="N",
        help="Video: scan every Nth frame.",
    ),
    click.option("--start", type=SECONDS, default=0, metavar="SECONDS", help="Video: begin here."),
    click.option(
        "--end", type=SECONDS, default=math.inf, metavar="SECONDS", help="Video: stop here."
    ),
    click.option("--motion", is_flag=True, help="Video from a fixed camera: scan only what moves."),
)


def video(command: Command) -> Command:
    for option in reversed(_VIDEO):
        command = option(command)
    return command


def page(command: Command) -> Command:
    """Add the options of a command that can open the page."""
    port = click.option(
        "--port",
        type=click.IntRange(0, 65535),
        metavar="N",
        help="The page's port; 0 for any.  [default: 8765 if it is free]",
    )
    plain = click.option("--no-browser", is_flag=True, help="Only print the page's address.")
    return port(plain(command))


def retry(default: str) -> Callable[[Command], Command]:
    return click.option(
        "--retry",
        type=SECONDS,
        default=default,
        metavar="SECONDS",
        help=f"For how long to keep opening a camera or stream that drops.  [default: {default}]",
    )


def check_sizes(smallest: float | None, largest: float | None) -> None:
    if smallest and largest and largest < smallest:
        raise click.UsageError("--max-size is under --min-size.")
