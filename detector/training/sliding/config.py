"""The settings of the sliding-window trainer. `docs/configs.md` explains each key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from detector.core.settings import between, from_keys, keys_of, one_of
from detector.features import EXTRACTORS
from detector.features.extractor import Extractor
from detector.features.pyramid import Pyramid
from detector.training.method import Config
from detector.training.sliding.learners import (
    LEARNERS,
    FirstLearner,
    KernelLearner,
    Learner,
    SvmLearner,
)

_KERNELS_WITH = {"degree": ["poly"], "gamma": ["poly", "rbf"]}


@dataclass(frozen=True)
class SlidingConfig(Config):
    features: str = one_of(*EXTRACTORS)
    cell: int = between(0, 0, 32)
    object_height: float = between(0.0, 0, 512)
    object_cells: float = between(56.0, 4, 2000)
    margin: float = between(1.7, 0, 16)
    levels_per_octave: int = between(Pyramid.levels_per_octave, 1, 32)
    anchors_per_octave: int = between(Pyramid.anchors_per_octave, 1, 32)
    overhang: float = between(Pyramid.overhang, 0, 0.5)

    views: int = between(0, 0, 12)
    roll: float = between(22.0, 0, 90)
    copies: int = between(0, 0, 100)
    jitter: float = between(0.3, 0, 1)
    overhead: float = between(0.0, 0, 0.4)
    cropped: float = between(0.0, 0, 1)
    realign: bool = True

    negatives: int = between(20000, 100, 1000000)
    doubt: float = between(0.5, 0, 100)
    """The mining cut-off, as a share of the median positive's score."""
    near_iou: float = between(0.3, 0, 0.5)
    parts: bool = False

    regress: bool = True
    ridge: float = between(1.0, 1e-6, 1e6)

    learner: str = one_of(*LEARNERS)
    first: FirstLearner = field(default_factory=SvmLearner)
    """That learner, with its own keys."""
    later: tuple[KernelLearner, ...] = ()

    method = "templates"

    def __post_init__(self) -> None:
        if self.first.dtype is not (dtype := self.extractor.dtype):
            learner = next(name for name, kind in LEARNERS.items() if kind.dtype is dtype)
            raise ValueError(f'features = "{self.features}" needs learner = "{learner}".')
        if self.levels_per_octave % self.anchors_per_octave:
            raise ValueError("anchors_per_octave must divide levels_per_octave.")

    @classmethod
    def of(cls, values: Mapping[str, Any], **more: Any) -> Self:
        first = from_keys(LEARNERS[values.get("learner", cls.learner)], values)
        kernel = from_keys(KernelLearner, values)
        later = () if kernel.kernel == "none" else (kernel,)
        return super().of(values, first=first, later=later, **more)

    @property
    def extractor(self) -> type[Extractor]:
        return EXTRACTORS[self.features]

    @property
    def learners(self) -> tuple[Learner, ...]:
        return self.first, *self.later

    @property
    def all_rounds(self) -> int:
        return self.rounds + sum(learner.kernel_rounds for learner in self.later)

    def sections(self) -> tuple[object, ...]:
        return *super().sections(), *self.learners

    def why_unused(self, key: str) -> str | None:
        if key in keys_of(KernelLearner):
            kernel = self.later[0].kernel if self.later else "none"
            unused = kernel == "none" or kernel not in _KERNELS_WITH.get(key, kernel)
            return f'kernel = "{kernel}"' if unused and key != "kernel" else None
        if key not in self.values() and any(key in keys_of(each) for each in LEARNERS.values()):
            return f'learner = "{self.learner}"'
        return "regress = false" if key == "ridge" and not self.regress else super().why_unused(key)
