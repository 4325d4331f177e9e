"""`detect check`."""

from pathlib import Path

import click

from detector.cli import options, printing, startup

_MOST_NAMED = 20


@click.command("check")
@options.data
@options.config
@options.settings
@options.label
@click.option(
    "--out", type=options.FOLDER, metavar="DIR", help="Draw a contact sheet of the boxes here."
)
@options.threads
def command(
    data: tuple[Path, ...],
    config: str | None,
    settings: tuple[str, ...],
    label: str | None,
    out: Path | None,
    threads: int | None,
) -> None:
    """Look over labelled data before training on it.

    \b
    Example:
      detect check my_photos --out checked
    """
    startup.prepare()
    from detector.core.errors import DetectError, counted
    from detector.core.parallel import open_workers
    from detector.datasets.loading import read_dataset
    from detector.training.check import check
    from detector.training.config import load_config, parse_settings
    from detector.viz.contact import write_contact_sheet

    chosen = load_config(config, **parse_settings(settings))
    dataset = read_dataset(data)
    if not dataset.samples:
        dataset.require_sound().require_images()
    with open_workers(threads) as workers:
        found = check(dataset.only(label), chosen, workers)
    printing.say("\n".join(found.summary() + found.findings(_MOST_NAMED)))
    if out and found.geometry:
        printing.say(f"Wrote {write_contact_sheet(out, found.samples)}")
    found.require_sound(_MOST_NAMED)
    if found.unreadable:
        raise DetectError(
            f"Training would leave out {counted(len(found.unreadable), 'image')}. "
            f"The first: {next(iter(found.unreadable.values()))}"
        )
    printing.say("Ready to train.")
