"""Settings of the whole process. They are the command line's: the library changes none."""

import sys
import warnings
from functools import cache
from importlib import import_module
from typing import Any

REUSED_BYTES = 12 << 20  # under Pillow's 16 MB blocks, or a decoded photo's would stay on the heap


@cache
def prepare() -> None:
    """Set the process up for a command that looks at pixels."""
    _load_numba()
    import cv2
    import numpy as np
    from PIL import Image

    cv2.setNumThreads(1)  # our own threads fill the cores
    Image.MAX_IMAGE_PIXELS = None  # under that of today's cameras; ours is checked before decoding
    warnings.filterwarnings("ignore", module="PIL")  # what matters of an image gets our message
    warnings.filterwarnings("ignore", "Glyph .* missing")
    # Once glibc has seen a block this large freed, it keeps twice as much for reuse. Until then a
    # worker can return its buffers to the system after every image, and fault them in again.
    np.empty(REUSED_BYTES, np.uint8)
    _announce_compiling()


def _load_numba() -> None:
    """Import numba without its probe for BLAS. No kernel calls that, and it imports much of SciPy,
    which would take a quarter of one photo's time."""
    if "scipy.linalg" in sys.modules:
        return
    sys.modules["scipy.linalg"] = None  # type: ignore[assignment]  # makes its import fail
    try:
        import_module("numba.np.arraymath")
    finally:
        del sys.modules["scipy.linalg"]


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
