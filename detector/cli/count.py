"""`detect count`."""

import re
from contextlib import closing
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from detector.cli import options, printing, startup

if TYPE_CHECKING:
    from detector.counting.tally import Row
    from detector.pipeline.count import Counting, Totals
    from detector.pipeline.options import RunOptions
    from detector.web.draw import Drawing


@click.command("count")
@options.sources
@options.models
@options.labels
@click.option(
    "--line",
    "lines",
    multiple=True,
    metavar="NAME=X1,Y1,X2,Y2",
    help='Count who crosses this. Drawn downwards, "in" is to the right; drawn to the right, '
    "it is upwards. Coordinates are pixels, or shares such as 50%. End with @2 for only the "
    "second source, or with @ and a part of its name.",
)
@click.option(
    "--zone",
    "zones",
    multiple=True,
    metavar="NAME=X,Y,X,Y,X,Y...",
    help="Count who is in this polygon, and for how long.  [default: the whole picture]",
)
@click.option("--draw", is_flag=True, help="Draw the lines and zones in a page, and then count.")
@options.page
@click.option(
    "--interval",
    type=options.SECONDS,
    metavar="SECONDS",
    help="The time that a row of the table covers.  [default: a whole file; 60 when live]",
)
@click.option("--csv", metavar="FILE|-", help="Write the table here.")
@click.option(
    "--visits", metavar="FILE|-", help="Write a row for each crossing and each stay here."
)
@click.option(
    "--join", is_flag=True, help="Take the files as one recording, with no gap between them."
)
@click.option(
    "--started", metavar="TIME", help="The clock time at which a file starts: '2026-05-14 08:30'."
)
@click.option(
    "--out",
    type=options.FOLDER,
    metavar="DIR",
    help="Write a frame with a pixel grid, a plot, a map and the annotated clip here.",
)
@options.json
@click.option(
    "--blur", is_flag=True, help="Hide faces, people and what is counted in all pictures."
)
@options.mute
@options.show
@options.threshold
@options.min_size
@options.max_size
@options.classify
@options.video
@options.retry(default="inf")
@options.threads
@options.scheduler
def command(
    sources: tuple[str, ...],
    lines: tuple[str, ...],
    zones: tuple[str, ...],
    draw: bool,
    port: int | None,
    no_browser: bool,
    interval: float | None,
    csv: str | None,
    visits: str | None,
    started: str | None,
    **given: Any,
) -> None:
    """Count who crosses a line or stands in a zone, in videos, cameras, streams or records.

    \b
    Examples:
      detect count shop.mp4 --draw
      detect count shop.mp4 --out counted --json shop.jsonl
      detect count shop.jsonl --line door=50%,0,50%,100% --interval 60 --csv door.csv
      detect count day/ --join --started 06:00 -m yolo11n.onnx --label car --visits cars.csv
      detect count 0 --zone till=100,300,400,300,400,480,100,480 --csv till.csv
    """
    options.check_sizes(given["min_size"], given["max_size"])
    startup.prepare()
    from detector.counting.counter import Counter
    from detector.pipeline.count import Counting
    from detector.pipeline.options import RunOptions
    from detector.pipeline.run import count

    named = [list(map(_name_and_points, each)) for each in (lines, zones)]
    aside, failed = "-" in (csv, visits, given["json"]), list[str]()

    def show_rows(rows: list["Row"], live: bool) -> None:
        for row in _worth_showing(rows) if live and csv != "-" else ():
            where = f"{row['source']}, " * (len(sources) > 1)
            printing.say(
                f"{row['start'][11:19]}-{row['end'][11:19]} {where}{_sentence(row)}", aside
            )

    def show_totals(totals: "Totals") -> None:
        if totals.rows:
            printing.say(_describe(totals), aside)
        if totals.error:
            printing.say(f"Error: {totals.error}", aside=True)
            failed.append(totals.source)

    counting = Counting(
        Counter(named[0], named[1], interval), csv, visits, started, show_rows, show_totals
    )
    if draw:
        from detector.web.draw import Drawing

        page = port, not no_browser, aside
        _drawn(sources, RunOptions(**given), counting, Drawing(*named), interval, *page)
    else:
        count(sources, RunOptions(**given), counting)
    if failed:
        raise click.exceptions.Exit(1)


def _drawn(
    sources: tuple[str, ...],
    settings: "RunOptions",
    counting: "Counting",
    drawing: "Drawing",
    interval: float | None,
    port: int | None,
    browser: bool,
    aside: bool,
) -> None:
    """Serve the page while the sources are scanned. Ctrl-C prints the options, and ends."""
    from detector.counting.counter import Counter
    from detector.pipeline.rehearsal import Rehearsal
    from detector.web.draw import add_routes
    from detector.web.server import Page

    with closing(Page("draw", port)) as page, TemporaryDirectory() as scratch:
        printing.say(f"Draw at {page.address}", aside)
        with closing(Rehearsal(sources, settings, Path(scratch))) as rehearsal:
            drawing.shapes(rehearsal.size)  # refuses those that lie outside
            add_routes(page.app, rehearsal, drawing, rehearsal.title)
            rehearsal.start()
            finished = page.serve(browser)
            if words := drawing.options():
                printing.say(f"To repeat this, give these in place of --draw: {words}", aside)
            if not finished:
                raise KeyboardInterrupt
            counter = Counter(drawing.lines, drawing.zones, interval)
            rehearsal.count(counting._replace(counter=counter))


def _describe(totals: "Totals") -> str:
    head = totals.source + ("" if totals.seconds is None else f", {_duration(totals.seconds)}")
    head += f" (down for {_duration(totals.down)})" if totals.down > 0.05 else ""
    rows = _worth_showing(totals.rows)
    written = [f"-> {', '.join(map(str, totals.written))}"] * bool(totals.written)
    return "\n  ".join([f"{head}:", *map(_sentence, rows), *written])


def _worth_showing(rows: list["Row"]) -> list["Row"]:
    """Keep the classes that were seen, and one row for a line or zone that saw none."""
    shown = []
    for _, group in groupby(rows, lambda row: (row["start"], row["name"])):
        ours = list(group)
        seen = [row for row in ours if row["in"] or row["out"] or row["peak"]]
        shown += seen or [ours[0] | {"label": ""} if len(ours) > 1 else ours[0]]
    return shown


def _name_and_points(text: str) -> tuple[str, str]:
    """A name may hold any sign, and so may the source after `@`. The points lie between them."""
    if found := re.fullmatch(r"(?:(.*?)=)?([-+\d\s.,;%()\[\]]*,[-+\d\s.,;%()\[\]]*@.+)", text):
        return found[1] or "", found[2]
    return text.rpartition("=")[::2]


def _sentence(row: "Row") -> str:
    name = row["name"] + (f" ({row['label']})" if row["label"] else "")
    if row["start"] is None:
        there = (
            "nothing crosses a line in a photo" if row["peak"] is None else f"{row['peak']} there"
        )
        return f"{name}: {there}"
    if row["in"] is None:
        return f"{name}: not counted, as the source was down"
    text = f"{name}: {row['in']} in, {row['out']} out"
    if row["peak"] is not None:
        text += f"; {row['average']:.1f} there on average, {row['peak']} at most"
    return text + (
        "" if row["stay"] is None else f"; the average stay was {_duration(row['stay'])}"
    )


def _duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
