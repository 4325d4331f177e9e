"""The routes of `detect run --review`."""

import threading
from functools import lru_cache

from flask import Flask, Response, abort, request

from detector.core.arrays import Pixels
from detector.core.parsing import numbered
from detector.media.folders import is_image
from detector.media.scrubbing import Scrubber
from detector.pipeline.edits import Edit
from detector.pipeline.mending import Copy, Mending
from detector.pipeline.review import NEAR_MISSES, reason_for
from detector.web import pictures
from detector.web.server import Json, key_of, sent


def add_routes(app: Flask, mending: Mending, title: str, writing: threading.Lock) -> None:
    """The page knows a copy only by its number. `writing` is held while copies are written."""

    def copy_at(number: int, frame: int = 0) -> Copy:
        if number >= len(mending.copies) or frame >= len(mending.copies[number].frames):
            abort(404)
        return mending.copies[number]

    @lru_cache(2)
    def scrubber(copy: Copy) -> Scrubber:
        return Scrubber(copy.source, is_image(copy.source))

    @app.get("/copies")
    def listing() -> Json:
        copies = [{"name": x.name, "reason": reason_for(x.rank)} for x in mending.copies]
        path, stale = mending.path, len(mending.stale)
        return {
            "title": title,
            "key": key_of(path),
            "file": str(path),
            "copies": copies,
            "stale": stale,
        }

    @app.get("/copies/<int:number>")
    def one(number: int) -> Json:
        copy = copy_at(number)
        ranks = [each.ranked.rank for each in copy.frames]
        return {
            "times": [each.time for each in copy.frames],
            "doubtful": [n for n, rank in enumerate(ranks) if rank >= NEAR_MISSES],
            "value": {"edits": [edit.written() for edit in mending.edits(copy)]},
        }

    @app.get("/copies/<int:number>/<int:frame>")
    def patches(number: int, frame: int) -> Json:
        here = (copy := copy_at(number, frame)).frames[frame]
        kept = mending.in_force(copy).is_kept(here.boxes, here.time)
        boxes = {"patches": here.boxes.tolist(), "doubts": here.ranked.near_misses.tolist()}
        return {"size": here.size, "kept": kept.tolist()} | boxes

    @app.get("/copies/<int:number>/<int:frame>/<int:row>")
    def person(number: int, frame: int, row: int) -> Json:
        if row >= len((copy := copy_at(number, frame)).frames[frame].boxes):
            abort(404)
        return mending.keeping(copy, frame, row).written()

    @app.get("/copies/<int:number>/<int:frame>/picture")
    def picture(number: int, frame: int) -> Response:
        copy = copy_at(number, frame)

        def read(whole: bool) -> Pixels:
            if copy.is_clip:
                pixels = scrubber(copy).at(copy.frames[frame].time).pixels
            else:
                pixels = pictures.photo(copy.source, whole)
            return pixels if "original" in request.args else mending.hidden(copy, frame, pixels)

        return pictures.picture(read)

    @app.put("/copies/<int:number>")
    def save(number: int) -> Json:
        base, mine = (
            [Edit.parsed(item, at) for at, item in numbered(sent(key), "edits", "The request")]
            for key in ("base", "mine")
        )
        edits = mending.save(copy_at(number), base, mine)
        return {"value": {"edits": [x.written() for x in edits]}, "stale": len(mending.stale)}

    @app.post("/write")
    def write() -> Json:
        with writing:
            return {"written": mending.write(), "stale": len(mending.stale)}
