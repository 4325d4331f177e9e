"""Text for the terminal."""

import re
from collections.abc import Iterable, Sequence

import click

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def harmless(text: str) -> str:
    """Spell out the control codes in users' names, so that they cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str, aside: bool = False) -> None:
    """Print to standard output, or with `aside` to standard error."""
    click.echo(harmless(text), err=aside)


def table(rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """Align the columns: the first `left` of them to the left, the rest to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            c.ljust(w) if i < left else c.rjust(w)
            for i, (c, w) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def fail_if_unreadable(count: int) -> None:
    """Exit with status 1, once the rest of the work is done."""
    if count:
        raise click.ClickException(f"Unreadable images were left out: {count}.")
