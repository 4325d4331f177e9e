"""What the plot and the map show, in a fixed amount of memory."""

import numpy as np

from detector.core.arrays import Array
from detector.counting.places import Point
from detector.counting.tally import Key, Span

MOST_SAMPLES = 600
MAP_CELLS = 200  # along the picture's longer side


class History:
    def __init__(self, size: tuple[int, int]) -> None:
        rows, cols = (max(round(MAP_CELLS * side / max(size)), 1) for side in size[::-1])
        self.stood = np.zeros((rows, cols))
        """Seconds that feet spent in each cell of the picture."""
        self._scale = cols / size[0], rows / size[1]
        self._pitch = 0.05
        self._samples: list[tuple[float, float, dict[Key, tuple[int, int, float]]]] = []

    def add(self, feet: list[Point], seconds: float) -> None:
        for x, y in feet:
            self.stood[int(y * self._scale[1]), int(x * self._scale[0])] += seconds

    def sample(self, total: Span) -> float:
        """Notes the counts so far. Returns the time at which the next sample is due."""
        if len(self._samples) >= MOST_SAMPLES:  # they are running sums, so to thin them loses none
            self._samples, self._pitch = self._samples[::2], 2 * self._pitch
        sums = {key: (c.inward, c.outward, c.seconds) for key, c in total.cells.items()}
        self._samples.append((total.end, total.watched, sums))
        return total.end + self._pitch

    def times(self) -> Array:
        return np.array([time for time, _, _ in self._samples])

    def series(self, key: Key) -> Array:
        """Rows of in and out so far, and of the number inside: NaN while nobody was watching."""
        sums = np.array([each.get(key, (0, 0, 0)) for _, _, each in self._samples], float).T
        watched = np.diff([seconds for _, seconds, _ in self._samples], prepend=0)
        known = watched > np.diff(self.times(), prepend=-np.inf) / 2
        sums[2] = np.diff(sums[2], prepend=0) / np.where(known, watched, np.nan)
        return sums
