"""`detect run`."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from detector.cli import options, printing, startup
from detector.core.errors import counted

if TYPE_CHECKING:
    from detector.pipeline.frames import Summary
    from detector.pipeline.options import RunOptions

EXPORTS = ("coco", "coco-results", "yolo", "voc", "labelme", "csv", "mot")
BLUR_STYLES = ("box", "ellipse", "mosaic", "solid")
_SCORES_SHOWN = 5


@click.command("run")
@options.sources
@options.models
@options.labels
@options.threshold
@options.min_size
@options.max_size
@options.threads
@options.json
@click.option("--resume", is_flag=True, help="Continue an interrupted --json file.")
@click.option("--out", type=options.FOLDER, metavar="DIR", help="Write annotated copies here.")
@click.option("--crops", type=options.FOLDER, metavar="DIR", help="Save each detection here.")
@click.option(
    "--blur",
    is_flag=True,
    help="Hide detections in the copies: with no -m, faces and heads. It also finds dark, small "
    "and sideways ones, and writes a contact sheet to review.",
)
@click.option(
    "--blur-style",
    type=click.Choice(BLUR_STYLES),
    help="A blurred box (the default), a soft ellipse, a mosaic or a solid fill. Implies --blur.",
)
@click.option(
    "--boxes",
    type=options.PATH,
    metavar="LABELS",
    help="Also hide the boxes in these labels, or in a file of edits. Implies --blur.",
)
@click.option(
    "--review",
    is_flag=True,
    help="Then open a page in which to add and remove patches. Implies --blur.",
)
@options.page
@options.mute
@options.show
@click.option(
    "--export",
    type=(click.Choice(EXPORTS), options.PATH),
    multiple=True,
    metavar="FORMAT PATH",
    help="Also write labels: coco, coco-results, csv or mot to a file; "
    "labelme, yolo or voc to a folder.",
)
@click.option(
    "--coco-ids",
    type=options.PATH,
    metavar="FILE",
    help="Give coco-results the ids of this COCO set.",
)
@click.option(
    "--proposals",
    type=options.PATH,
    metavar="FILE",
    help="Score only the boxes in this detections file.",
)
@options.classify
@click.option("--track", is_flag=True, help="Video: give ids, smooth boxes and bridge gaps.")
@options.video
@options.retry(default="30")
@options.scheduler
def command(sources: tuple[str, ...], port: int | None, no_browser: bool, **given: Any) -> None:
    """Find objects in images, folders, videos, cameras (0, 1 ...) and streams.

    \b
    Examples:
      detect run photo.jpg --out found
      detect run photos -m person -m face --json found.jsonl
      detect run street.mp4 --track --out found
      detect run photos --blur --review --out hidden
      detect run 0 -m face --show
    """
    options.check_sizes(given["min_size"], given["max_size"])
    startup.prepare()
    from detector.pipeline.options import RunOptions

    given["blur"] |= bool(given["blur_style"] or given["boxes"] or given["review"])
    given["blur_style"] = given["blur_style"] or RunOptions.blur_style
    settings = RunOptions(**given)
    if settings.review:
        failed = _reviewed(sources, settings, port, not no_browser)
    else:
        failed = _run(sources, settings, lambda _: None)
    if failed:
        raise click.exceptions.Exit(1)


def _run(sources: Sequence[str], settings: "RunOptions", note: Callable[["Summary"], None]) -> int:
    """Print a line for each source. Return how many have failed."""
    from detector.pipeline.frames import Summary
    from detector.pipeline.run import run

    aside = settings.json == "-"  # standard output then holds the records alone
    started, total, done, failed = time.perf_counter(), Counter[str](), 0, 0
    clips = False
    with closing(run(sources, settings)) as events:
        for summary in (event for event in events if isinstance(event, Summary)):
            note(summary)
            clips |= summary.frames is not None
            if summary.last or not summary.error:
                printing.say(_describe(summary), aside)
                total, done = total + summary.counts, done + 1
            if summary.error:
                printing.say(f"Error: {summary.error}", aside=True)
                failed += 1
    if done + failed > 1:
        failures = f"; {failed} failed" if failed else ""
        seconds = time.perf_counter() - started
        found = counted(total.total(), "detection") if clips else _counts(total)
        printing.say(f"{found} in {counted(done, 'file')} ({seconds:.1f} s){failures}", aside)
    return failed


def _reviewed(
    sources: Sequence[str], settings: "RunOptions", port: int | None, browser: bool
) -> int:
    """Run, and serve the page. However that ends, edited copies are written again."""
    from detector.pipeline.mending import Copy, Mending
    from detector.web.review import add_routes
    from detector.web.server import Page

    aside, copies, writing = settings.json == "-", list[Copy | None](), threading.Lock()
    with closing(Page("review", port)) as page:
        printing.say(f"Review at {page.address} once the copies are written.", aside)
        failed = _run(sources, settings, lambda summary: copies.append(Copy.of(summary)))
        if not (mending := Mending(sources, settings, list(filter(None, copies)))).copies:
            return failed
        add_routes(page.app, mending, str(settings.out), writing)
        printing.say(f"The page is ready: {page.address}", aside=True)
        page.serve(browser)
    with writing:
        mending.write()
    if mending.path.exists():
        printing.say(f"The copies have your edits, which are kept in {mending.path}.", aside)
    return failed


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.most_common()) or "nothing"


def _describe(summary: "Summary") -> str:
    line = f"{summary.source}: {_counts(summary.counts)}"
    if (frames := summary.frames) is not None:
        line = f"{summary.source}: {counted(summary.counts.total(), 'detection')}"
        line += f" in {counted(frames, 'frame')}"
        line += f", {counted(summary.tracks, 'track')}" if summary.tracks else ""
        for label, count in summary.counts.most_common():
            line += (
                f"; {label}: {count / frames:.1f} a frame, at most {summary.peaks[label]} at once"
            )
    elif summary.last and len(scores := summary.last.found.scores):
        shown = [f"{score:.3f}" for score in scores[:_SCORES_SHOWN]]
        line += f" ({', '.join(shown + ['...'] * (len(scores) > _SCORES_SHOWN))})"
    return line + "".join(f" -> {path}" for path in summary.written)
