"""Curves and confusion matrices as PNG files."""

import io
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from detector.core.arrays import Array
from detector.core.files import replacing
from detector.core.spreadsheet import write_csv
from detector.metrics.confusion import confusion_rows
from detector.viz.fonts import one_line, runs_of, usual_font

Corner = Literal["lower left", "lower right", "upper left"]
Line = tuple[str, Array, Array]
"""A curve's name, x values and y values."""

_ONE_AT_A_TIME = threading.Lock()  # Matplotlib is not thread-safe
_CAN_SHAPE = matplotlib.__version_info__ >= (3, 11)
_MOST_LETTERS = 48
_MOST_NAMED = 15  # lines in a legend
_MOST_NUMBERED = 25  # classes in a confusion matrix


def _short(text: str) -> str:
    text = one_line(text)
    text = text if len(text) <= _MOST_LETTERS else "…" + text[1 - _MOST_LETTERS :]
    return "".join(part for part, _ in runs_of(text, _CAN_SHAPE))


def _families_for(text: str) -> list[str]:
    """Return the names of the system's fonts that this text needs."""
    files = {file for _, file in runs_of(text, _CAN_SHAPE)} - {usual_font()}
    for file in files - {font.fname for font in fontManager.ttflist}:
        fontManager.addfont(file)  # it was installed after Matplotlib listed the fonts
    return sorted({font.name for font in fontManager.ttflist if font.fname in files})


@contextmanager
def _figure(file: Path | IO[bytes], size: tuple[float, float]) -> Iterator[Figure]:
    """Yield a figure on which users' text is never read as maths, and save it after the block."""
    with _ONE_AT_A_TIME:
        yield (figure := Figure(size, dpi=120, layout="constrained"))
        for text in figure.findobj(Text):
            text.set(parse_math=False, usetex=False)
            if not text.get_text().isascii():
                text.set_fontfamily([*text.get_fontfamily(), *_families_for(text.get_text())])
        figure.savefig(file, format="png")


@contextmanager
def plot(
    path: Path, title: str, x: str, y: str, size: tuple[float, float] = (6.4, 4.8)
) -> Iterator[Axes]:
    """Yield the axes of a figure that is saved to `path` after the block."""
    with replacing(path) as scratch, _figure(scratch, size) as figure:
        yield figure.add_subplot(title=title, xlabel=x, ylabel=y)


def plot_over_time(
    title: str, times: Any, unit: str, panels: Mapping[str, Sequence[tuple[str, Array]]]
) -> bytes:
    """Return a PNG with one panel for each quantity that has any series."""
    panels = {quantity: series for quantity, series in panels.items() if series}
    with _figure(file := io.BytesIO(), (8, 1.2 + 2.6 * len(panels))) as figure:
        column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, (quantity, series) in zip(column, panels.items(), strict=True):
            _steps(axes, [(name, times, y) for name, y in series], "steps-pre", "upper left")
            axes.set(ylabel=quantity, ylim=(0, max(axes.get_ylim()[1], 1)))
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        column[0].set_title(_short(title))
        column[-1].set_xlabel(unit)
        if isinstance(times[0], datetime):
            formatter = ConciseDateFormatter(axes.xaxis.get_major_locator())
            column[-1].xaxis.set_major_formatter(formatter)
    return file.getvalue()


def _steps(axes: Axes, lines: Sequence[Line], style: str, corner: Corner) -> None:
    drawn = [axes.plot(x, y, drawstyle=style)[0] for _, x, y in lines]
    names = [_short(name) for name, _, _ in lines]  # as a line's label, "_name" would be hidden
    title = f"The first {_MOST_NAMED} of {len(lines)}" if len(lines) > _MOST_NAMED else None
    axes.legend(drawn[:_MOST_NAMED], names[:_MOST_NAMED], loc=corner, fontsize="small", title=title)
    axes.grid(alpha=0.3)


def plot_precision_recall(path: Path, title: str, lines: Sequence[Line]) -> None:
    with plot(path, title, "Recall", "Precision") as axes:
        _steps(axes, lines, "steps-pre", "lower left")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))


def plot_roc(path: Path, title: str, lines: Sequence[Line]) -> None:
    with plot(path, title, "False positive rate", "True positive rate") as axes:
        _steps(axes, lines, "default", "lower right")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))


def plot_miss_rate(path: Path, title: str, lines: Sequence[Line]) -> None:
    with plot(path, title, "False positives per image", "Miss rate") as axes:
        axes.set(xscale="log", yscale="log", xlim=(1e-3, 10), ylim=(0.02, 1.05))
        positive = [(name, x.clip(1e-4), y.clip(1e-3)) for name, x, y in lines]
        _steps(axes, positive, "steps-post", "lower left")
        across, up = [0.001, 0.01, 0.1, 1, 10], [0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1]
        axes.set_xticks(across, [f"{tick:g}" for tick in across])
        axes.set_yticks(up, [f"{tick:.0%}" for tick in up])
        axes.minorticks_off()


def write_confusion(
    path_of: Callable[[str], Path], title: str, names: Sequence[str], counts: Array
) -> None:
    """Write `confusion.csv` and `confusion.png`, to the paths that `path_of` gives for them."""
    write_csv(path_of("confusion.csv"), confusion_rows(names, counts))
    side = min(4 + 0.3 * len(names), 16)
    with plot(path_of("confusion.png"), title, "Predicted", "True", (side + 1, side)) as axes:
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        ticks, short = range(len(names)), [_short(name)[-24:] for name in names]
        axes.set_xticks(ticks, short, rotation=45, ha="right")
        axes.set_yticks(ticks, short)
        for (row, col), count in np.ndenumerate(counts) if len(names) <= _MOST_NUMBERED else ():
            colour = "white" if shares[row, col] > 0.5 else "black"
            axes.text(col, row, str(count), ha="center", va="center", color=colour)
