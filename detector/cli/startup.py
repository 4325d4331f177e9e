"""Settings of the whole process. They are the command line's: the library changes none."""

import atexit
import warnings
from contextlib import ExitStack
from functools import cache
from typing import Any, cast

from detector.core import own_process

_FIRST_KERNELS = "detector.features.gradients"  # A HOG model compiles this module first.
until_exit = ExitStack()
"""It holds the process that helps to compile, and stops that when the command ends."""


@cache
def prepare() -> None:
    """Set the process up for a command that looks at pixels."""
    own_process.tune()
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None  # under that of today's cameras; ours is checked before decoding
    warnings.filterwarnings("ignore", "Glyph .* missing")
    _announce_compiling()


def _announce_compiling() -> None:
    from numba.core import event

    from detector.core.progress import log

    class Announcer(event.Listener):  # type: ignore[misc]
        said = helped = False

        def on_start(self, compiling: Any) -> None:
            if compiling.data["dispatcher"].__module__ == _FIRST_KERNELS and not self.helped:
                from detector.core.processes import beside

                self.helped = True
                until_exit.enter_context(beside(_compile_scan))
            if not self.said:
                self.said = True
                log.info(
                    "Compiling the kernels for this CPU. It takes some seconds, and is then cached."
                )

        def on_end(self, _: Any) -> None:
            """A listener must have this method."""

    atexit.register(until_exit.close)  # if the caller of a command goes on to compile
    event.register("numba:compile", Announcer())


def _compile_scan() -> None:
    """Put a HOG model's later kernels in numba's cache, while the command compiles its first ones.

    It takes them from the last one back, so that the two processes meet in the middle.
    """
    import numpy as np

    from detector.core.candidates import Candidates
    from detector.features.pyramid import Level
    from detector.models.sliding.detector import SlidingWindowDetector
    from detector.models.store import load

    model = cast(SlidingWindowDetector, load("person-hog"))
    (template,), cells = model.templates, np.zeros((1, 2), np.intp)
    grid = np.zeros((*template.window.size, model.pyramid.extractor.channels), np.float32)
    level = Level(grid, 0, 0, 8, (0, 0, 1, 1))
    found = Candidates.at(cells, np.array([[0.0, 0, 9, 9]]), np.zeros(1), template.label, 0, 0)
    model.nms(found, (9, 9), model.labels)
    template.stages[0].refine(level, found)
    template.first.scan(grid, template.window.size)
