"""Settings for a process that is all ours: the command line's, or a worker's.

The library changes none of them in its caller's process.
"""

import sys
import warnings
from importlib import import_module

_BLAS = "OPENBLAS_NUM", "MKL_NUM", "OMP_NUM", "VECLIB_MAXIMUM"
ONE_BLAS_THREAD = {f"{library}_THREADS": "1" for library in _BLAS}
"""For the environment. Our own workers fill the cores, and BLAS's would only spin beside them."""
GC_THRESHOLD = 50_000
"""Importing numba makes many long-lived objects. Collecting among them slows a short run."""
REUSED_BYTES = 12 << 20  # under Pillow's 16 MB blocks, or a decoded photo's would stay on the heap


def tune() -> None:
    """Set the process up for looking at pixels."""
    _load_numba()
    import cv2
    import numpy as np

    cv2.setNumThreads(1)
    warnings.filterwarnings("ignore", module="PIL")  # what matters of an image gets our message
    # Once glibc has seen a block this large freed, it keeps twice as much for reuse. Until then a
    # worker can return its buffers to the system after every image, and fault them in again.
    np.empty(REUSED_BYTES, np.uint8)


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
