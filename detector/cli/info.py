"""`detect info`."""

import click

from detector.cli import printing


@click.command("info")
@click.argument("model")
def command(model: str) -> None:
    """Say what a model finds, what it was trained on, and how it scores.

    \b
    Example:
      detect info person
    """
    from detector.core.archive import is_model_file, kind_in
    from detector.models import store

    path = store.locate(model)
    if is_model_file(path) and kind_in(path) == "classifier":
        from detector.classify.model import load

        lines = load(path).summary()
    else:
        lines = store.load(path).summary()
    printing.say("\n".join([f"Model: {model} ({path.stat().st_size / 1e6:.2f} MB)", *lines]))
