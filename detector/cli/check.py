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
    from detector.media.images import encode_image
    from detector.results.picture_folder import PictureFolder
    from detector.training.check import check_data
    from detector.training.config import load_config, parse_settings
    from detector.viz.contact import contact_sheet

    folder = PictureFolder(out) if out else None
    found = check_data(data, load_config(config, **parse_settings(settings)), label, threads)
    printing.say("\n".join(found.summary() + found.findings(_MOST_NAMED)))
    if folder and found.framing:
        sheet = encode_image(contact_sheet(found.samples), ".jpg")
        printing.say(f"Wrote {folder.save_sheet(sheet)}")
    found.require_valid(_MOST_NAMED)
    found.require_readable()
    printing.say("Ready to train.")
