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
    from detector.core.errors import listing
    from detector.core.parallel import open_workers
    from detector.datasets.dataset import read_dataset
    from detector.training.config import load_config, parse_settings
    from detector.training.survey import survey
    from detector.viz.contact import write_contact_sheet

    chosen = load_config(config, **parse_settings(settings))
    dataset = read_dataset(data)
    if not dataset.samples:
        dataset.require_sound()
    with open_workers(threads) as workers:
        found = survey(dataset.only(label), chosen, workers)
    printing.say("\n".join(found.summary() + found.findings(_MOST_NAMED)))
    if out and found.geometry:
        printing.say(f"Wrote {write_contact_sheet(out, found.samples)}")
    if dataset.errors:
        raise click.ClickException(listing(dataset.errors, _MOST_NAMED))
    if dataset.unusable:
        raise click.ClickException("Some images are unreadable. Training would leave them out.")
    printing.say("Ready to train.")
