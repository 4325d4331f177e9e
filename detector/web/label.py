"""The routes of `detect label`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from flask import Flask, Response, abort

from detector.core.errors import ItemError
from detector.core.parsing import flag, numbered
from detector.labelling.assistant import LEAST_PHOTOS, Assistant
from detector.labelling.folder import LabelFolder
from detector.labelling.label_file import Box, Labels
from detector.media.images import image_size
from detector.web import pictures
from detector.web.server import Json, key_of, sent


def add_routes(app: Flask, folder: LabelFolder, assistant: Assistant) -> None:
    """The page knows a photo only by its number, so it can ask for no other file."""

    @contextmanager
    def reading(number: int) -> Iterator[None]:
        if number >= len(folder.photos):
            abort(404)
        try:
            yield
        except (ItemError, OSError) as error:
            folder.pass_over(number, error, damaged=True)
            raise

    @app.get("/folder")
    def listing() -> Json:
        numbers = range(len(folder.photos))
        return {
            "title": str(folder.path),
            "key": key_of(folder.path),
            "names": list(map(folder.name_of, numbers)),
            "states": list(map(folder.state_of, numbers)),
            "least": LEAST_PHOTOS,
        }

    @app.get("/status")
    def status() -> Json:
        return {
            "classes": sorted(folder.classes().items()),
            "next": assistant.suggested(4),
            "rounds": [each._asdict() for each in assistant.rounds],
            "training": assistant.training,
            "drafter": assistant.drafter,
            "saving": assistant.wants_saving,
            "command": command_for(assistant),
            "error": assistant.error,
        }

    @app.get("/photos/<int:number>")
    def labels(number: int) -> Json:
        with reading(number):
            size = image_size(folder.photos[number])
        value = _written(folder.read(number))
        assistant.wake()
        return {"size": size, "value": value, "state": folder.state_of(number)}

    @app.get("/photos/<int:number>/picture")
    def picture(number: int) -> Response:
        with reading(number):
            return pictures.picture(partial(pictures.photo, folder.photos[number]))

    @app.get("/photos/<int:number>/draft")
    def draft(number: int) -> Json:
        with reading(number):
            return {"boxes": [box._asdict() for box in assistant.draft(number)]}

    @app.put("/photos/<int:number>")
    def save(number: int) -> Json:
        if number >= len(folder.photos):
            abort(404)
        saved = folder.save(number, _parsed(sent("base")), _parsed(sent("mine")))
        assistant.wake()
        return {"value": _written(saved)}

    @app.post("/rename")
    def rename() -> Json:
        assistant.rename(str(sent("old")), str(sent("new")))
        return status()

    @app.post("/model")
    def save_model() -> Json:
        assistant.save()
        return status()


def command_for(assistant: Assistant) -> str | None:
    """Return the command that runs the saved model, if there is one."""
    path = assistant.saved
    return f"detect run YOUR_PHOTO -m {shlex.quote(str(path))} --out found" if path else None


def _written(labels: Labels) -> Json:
    return {"boxes": [box._asdict() for box in labels.boxes], "done": labels.done}


def _parsed(value: Any) -> Labels:
    boxes = tuple(Box.parsed(item, at) for at, item in numbered(value, "boxes", "The request"))
    return Labels(boxes, flag(value.get("done"), "The request"))
