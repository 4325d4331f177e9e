"""What every stage of a detector answers for, so that nothing has to ask which kind it is.

    pixels -> levels -> first stage -> window stages -> image stages -> suppression

`Scanner` is a first stage. `WindowStage` and `ImageStage`, in `model.stages`, come after it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Self

from detector.core.arrays import Array

Shape = tuple[int, int, int]
"""Of a window's features: rows, columns and channels."""


class Stage(ABC):
    """It scores, drops, moves or relabels candidates. Its `__post_init__` checks its arrays."""

    @abstractmethod
    def describe(self) -> str:
        """For `detect info`."""

    def without_rejection(self) -> Self:
        """The stage that drops no candidate."""
        return self


class TemplateStage(Stage):
    """A stage that reads a window's features."""

    scores: ClassVar[bool] = True
    """Whether it gives the window a score of its own, with `decision`."""
    margin: ClassVar[float | None] = None
    """The score that it was trained to give objects at least, if there is one."""

    @abstractmethod
    def fits(self, shape: Shape, dtype: type) -> bool:
        """Whether it reads only inside windows of this shape and type."""

    @abstractmethod
    def mirrored(self, order: Array) -> Self:
        """The stage for mirror images, whose windows are `X[:, order]` where this one's are `X`."""

    def decision(self, X: Array) -> Array:
        """(n, features) -> (n,) scores, with no window rejected."""
        raise NotImplementedError

    def steps(self) -> Iterator[tuple[str, Self]]:
        """Each point at which it drops windows: a name, and the stage up to there."""
        return iter(())
