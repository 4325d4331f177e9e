"""The ways to train a detector, by their names in a config."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from detector.core.arrays import Array
from detector.core.sample import Sample
from detector.training.bootstrap import train_templates
from detector.training.checkpoint import Checkpoint
from detector.training.config import Config
from detector.training.geometry import Framing, choose_geometry
from detector.training.job import Trained, Training
from detector.training.transfer.method import train_on_network
from detector.training.transfer.plan import choose_plan

F = TypeVar("F", bound=Framing)


@dataclass(frozen=True)
class Method(Generic[F]):
    frame: Callable[[Sequence[Sample], Config], F]
    train: Callable[[Training, F, list[Array], Checkpoint], Trained]
    """The arrays are the folds to hold out."""


METHODS: dict[str, Method[Any]] = {
    "templates": Method(choose_geometry, train_templates),
    "transfer": Method(choose_plan, train_on_network),
}
