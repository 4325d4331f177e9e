"""A quicker start for the commands that scan."""

import sys
from importlib import import_module


def load_numba() -> None:
    """Without its probe for BLAS, which imports much of SciPy: a quarter of one photo's time.

    No kernel of ours calls BLAS. A library user's might, so only the command line does this.
    """
    if "scipy.linalg" in sys.modules:
        return
    sys.modules["scipy.linalg"] = None  # type: ignore[assignment]  # makes its import fail
    try:
        import_module("numba.np.arraymath")
    finally:
        del sys.modules["scipy.linalg"]
