"""Names for the array types in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pixels = NDArray[np.uint8]
"""An upright RGB image: (height, width, 3), contiguous."""
Boxes = NDArray[np.float64]
"""(n, 4) rows of x1, y1, x2, y2: 0-based, far edge excluded."""
Grid = NDArray[Any]
"""Features of an image: (rows, cols, channels)."""
