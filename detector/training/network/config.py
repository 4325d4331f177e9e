"""The settings of the three methods that train a network."""

import importlib.util
from dataclasses import dataclass, field
from typing import ClassVar

from detector.core.errors import DetectError
from detector.core.settings import between
from detector.models.network.single_stage import SingleStageDetector
from detector.training.method import Config


@dataclass(frozen=True)
class NetworkConfig(Config):
    """What the three have in common."""

    steps: int = between(0, 0, 10**7)
    batch: int = between(0, 0, 1024)
    effort: float = between(1.0, 0.01, 100)
    balance: float = between(0.2, 0, 1)
    """With 0 every object is drawn equally often, and with 1 every photo."""
    nms_iou: float = between(0.5, 0.05, 1)
    nms_soft: float = between(0.0, 0, 1)
    start: SingleStageDetector | None = field(default=None, repr=False, compare=False)
    """The model of `--from`. It is no key."""

    needs_pytorch: ClassVar[bool] = True

    def require_installed(self) -> None:
        if self.needs_pytorch and not importlib.util.find_spec("torch"):
            raise DetectError(
                "This config needs PyTorch to train. Its CPU build is enough: choose CPU at "
                "https://pytorch.org/get-started/locally/, and run the `pip install torch` shown "
                "there. `--config best` needs no PyTorch."
            )

    def why_unused(self, key: str) -> str | None:
        if key == "effort" and self.steps:
            return f"steps = {self.steps}"
        return super().why_unused(key)


@dataclass(frozen=True)
class TransferConfig(NetworkConfig):
    """`best` trains all of the pretrained network but its first stage."""

    method, needs_pytorch = "transfer", False


@dataclass(frozen=True)
class FinetuneConfig(NetworkConfig):
    """`finetune` trains nearly all of the pretrained network, or of another model."""

    method = "finetune"


@dataclass(frozen=True)
class ScratchConfig(NetworkConfig):
    """The bundled networks start from random weights."""

    anchor: int = between(32, 16, 128)
    """The side in pixels of the objects that the finest level is for."""
    channels: int = between(48, 8, 256)
    """Those of the finest level."""
    widening: float = between(1.4, 1, 2)
    """Each level has this many times the channels of the one before."""
    layers: int = between(3, 1, 8)
    """The convolutions that make each level's map."""
    fine_layers: int = between(0, 0, 4)
    """The convolutions before the finest level, on cells of half its stride."""
    base_size: float = between(0.0, 0, 512)
    """The height to which an object of `min_size` is resized."""
    min_size_factor: float = between(1.0, 1, 10)
    """A picture's size may change the default `min_size` by this factor, either way."""
    size_penalty: float = between(2.0, 0, 20)
    """The log odds that a box loses for each octave by which it is under the anchor."""
    large_penalty: float = between(0.0, 0, 20)
    """Those that it loses as it grows from two anchors to four."""

    method = "network"
