"""`detect train`."""

import shlex
import time
from pathlib import Path
from typing import Any

import click

from detector.cli import options, printing, startup


@click.command("train")
@options.data
@options.model_output
@options.config
@click.option(
    "--from",
    "start",
    metavar="MODEL",
    help="Fine-tune this network: person, face, or one of yours. It implies --config finetune.",
)
@options.settings
@options.label
@click.option(
    "--no-mirror", is_flag=True, help="A mirror image is not the same object, as with arrows."
)
@options.seed
@options.threads
@click.option(
    "--resume", is_flag=True, help="Continue an interrupted training from its last round."
)
@options.scheduler
@options.weights
def command(
    data: tuple[Path, ...],
    output: Path,
    config: str | None,
    settings: tuple[str, ...],
    no_mirror: bool,
    **given: Any,
) -> None:
    """Train a detector on labelled folders or label files.

    By default that is a linear SVM on HOG features. It is fitted, its false alarms are mined as
    hard negatives, and it is fitted again.

    \b
    Examples:
      detect train my_photos -o thing.npz
      detect train my_photos --config best -o thing.npz
      detect train my_camera --from person -o mine.npz
      detect train labels.json --label cat --config cascade -o cat.npz
    """
    startup.prepare()
    from detector.training.config import load_config, parse_settings
    from detector.training.train import train
    from detector.training.verdict import verdict

    started = time.perf_counter()
    changes = parse_settings(settings) | ({"mirror": False} if no_mirror else {})
    config = config or ("finetune" if given["start"] else None)
    model = train(data, output, config=load_config(config, **changes), **given)
    printing.say(f"Wrote {output} in {time.perf_counter() - started:.0f} s.")
    if held := model.card["held_out"]:
        printing.say(
            f"Held-out AP {held['ap']:.3f} "
            f"(voc; {held['images']} images, {held['objects']} objects). "
            f"It reports scores from {model.threshold:g}."
        )
        first = ["detect", "train", *map(_as_word, data), "-o", _as_word(output), "--config"]
        last = ["--label", given["label"]] if given["label"] else []
        last += [] if model.card["config"]["mirror"] else ["--no-mirror"]
        if said := verdict(model, lambda name: shlex.join([*first, name, *last])):
            printing.say(said)
    else:
        printing.say(
            "No held-out AP: that needs objects in two images. Its scores will be too sure."
        )
    named = shlex.quote(_as_word(output) if output.suffix else f"./{output}")
    printing.say(f"Try next: detect run YOUR_PHOTO -m {named} --out found")
    printing.fail_if_unreadable(model.card["unreadable_images"])


def _as_word(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
