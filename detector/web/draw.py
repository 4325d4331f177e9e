"""The routes of `detect count --draw`."""

import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
from flask import Flask, Response, request

from detector.core.parsing import member, number, numbered, points
from detector.counting.counter import Counter
from detector.counting.lines_and_zones import outlines_of
from detector.pipeline.rehearsal import Rehearsal
from detector.web import pictures
from detector.web.server import Json

Named = list[tuple[str, str]]


class Drawing:
    """The lines and zones on the page, as the options write them.

    Those that the command gave for only some sources are not shown, and stay as they are.
    """

    def __init__(self, lines: Named, zones: Named) -> None:
        self.lines, self.zones = lines, zones
        self._others = [[pair for pair in each if "@" in pair[1]] for each in (lines, zones)]

    def shapes(self, size: Sequence[int]) -> list[Json]:
        outlines = (each for each in outlines_of(self.lines, self.zones) if not each.source)
        return [{"name": x.name, "points": x.within(*size).points.tolist()} for x in outlines]

    def parsed(self, shapes: Any) -> tuple[Named, Named]:
        """Return the lines and the zones that the page has sent."""
        lines, zones = (list(each) for each in self._others)
        for where, shape in numbered(shapes, "shapes", "The request"):
            corners = np.round(points(member(shape, "points", where), where)).astype(int)
            pair = str(member(shape, "name", where)), ",".join(map(str, corners.flat))
            (lines if len(corners) == 2 else zones).append(pair)
        return lines, zones

    def options(self) -> str:
        """Return the words that give these lines and zones to `detect count`."""
        kinds = ("--line", self.lines), ("--zone", self.zones)
        return shlex.join(
            w for kind, each in kinds for n, text in each for w in (kind, f"{n}={text}")
        )


def add_routes(app: Flask, rehearsal: Rehearsal, drawing: Drawing, title: str) -> None:
    @app.get("/scene")
    def scene() -> Json:
        size = rehearsal.size
        seconds, live = rehearsal.seconds or 0, rehearsal.live
        return {
            "title": title,
            "size": size,
            "seconds": seconds,
            "live": live,
            "shapes": drawing.shapes(size),
        }

    @app.get("/scan")
    def scan() -> Json:
        ready = rehearsal.tracks is not None
        state = {"frames": rehearsal.scanned, "ready": ready, "error": rehearsal.error}
        return state | {"trails": rehearsal.trails()}

    @app.get("/picture")
    def picture() -> Response:
        time = number(request.args.get("time", 0), "The request")
        return pictures.picture(lambda _: rehearsal.pixels(time))

    @app.put("/shapes")
    def totals() -> Json:
        lines, zones = drawing.parsed(request.get_json())
        rows = rehearsal.totals(Counter(lines, zones)) if lines or zones else []
        drawing.lines, drawing.zones = lines, zones
        return {"rows": rows, "options": drawing.options()}
