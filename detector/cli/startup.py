"""Settings of the whole process. They are the command line's: the library changes none."""

import warnings
from functools import cache
from typing import Any

from detector.core import own_process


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
        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                self.said = True
                log.info(
                    "Compiling the kernels for this CPU. It takes some seconds, and is then cached."
                )

        def on_end(self, _: Any) -> None:
            """A listener must have this method."""

    event.register("numba:compile", Announcer())
