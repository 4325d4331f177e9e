"""Names for the array types in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pixels = NDArray[np.uint8]
"""An upright RGB image: (height, width, 3), contiguous."""
Boxes = NDArray[np.float64]
"""An (n, 4) array of x1, y1, x2, y2. Coordinates start at 0, and the far edge is excluded."""
Grid = NDArray[Any]
"""Features of an image: (rows, cols, channels)."""
