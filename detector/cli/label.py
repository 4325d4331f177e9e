"""`detect label`."""

import os
import shlex
from contextlib import closing
from pathlib import Path

import click

from detector.cli import options, printing, startup
from detector.core.errors import DetectError, UsageError, counted


@click.command("label")
@click.argument("source", metavar="FOLDER|VIDEO", type=options.PATH)
@click.option(
    "-m",
    "--model",
    metavar="MODEL",
    help="Draft boxes from the start with this model, which may be a YOLO's .onnx file.",
)
@options.labels
@options.weights
@options.page
def command(
    source: Path,
    model: str | None,
    label: tuple[str, ...],
    weights: Path | None,
    port: int | None,
    no_browser: bool,
) -> None:
    """Draw boxes in a page in your browser, while a model learns to draw them for you.

    Labels are saved beside the photos, where `detect train` reads them. From a video, frames that
    differ are first saved as photos.

    \b
    Examples:
      detect label my_photos
      detect label road.mp4 -m yolo11n.onnx --label car
    """
    if label and not model:
        raise UsageError("--label chooses among the classes of -m, so it needs -m.")
    if not os.path.exists(source):
        raise DetectError(f"{source} does not exist. Name a folder of photos, or a video file.")
    from detector.web.server import Page

    with closing(Page("label", port)) as page:
        printing.say(f"Label at {page.address}")
        startup.prepare()
        from detector.labelling.assistant import Assistant
        from detector.labelling.folder import DONE, EMPTY, STARTED, LabelFolder
        from detector.labelling.frames import frames_folder
        from detector.models.store import load
        from detector.pipeline.detect import Search
        from detector.web.label import add_routes, command_for

        given = Search((load(model),), None).keeping(label) if model else None
        folder = LabelFolder(source if source.is_dir() else frames_folder(source))
        assistant = Assistant(folder, given, [f"--weights={weights}"] * bool(weights))
        add_routes(page.app, folder, assistant)
        with closing(assistant):
            assistant.start()
            printing.say("Press Finish in the page, or Ctrl-C here, when you are done.", aside=True)
            page.serve(browser=not no_browser)
    states = list(map(folder.state_of, range(len(folder.photos))))
    done, begun = states.count(DONE) + states.count(EMPTY), states.count(STARTED)
    unfinished = f" Begun, and left out of training: {begun}." * bool(begun)
    printing.say(f"Done: {done} of {counted(len(states), 'photo')}.{unfinished}")
    train = ["detect", "train", str(folder.path), "--config", "best", "-o", "model.npz"]
    if done:
        printing.say(f"Try next: {command_for(assistant) or shlex.join(train)}")
