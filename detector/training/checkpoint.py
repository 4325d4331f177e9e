"""The state after a round, kept beside the model until training ends."""

import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.errors import DetectError
from detector.core.files import replacing
from detector.core.guard import Kind
from detector.training.pool import STATE
from detector.training.trainer import Trainer

CHECKPOINT_FILE = Kind.starting("a checkpoint", rb"PK.{28}rounds_done\.npy")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    trainer: Trainer

    def save(self, rounds_done: int) -> None:
        arrays: dict[str, Any] = {
            f"{name}{n}": getattr(pool, name)
            for n, pool in enumerate(self.trainer.pools)
            for name in STATE
        }
        with replacing(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, rounds_done=rounds_done, fingerprint=self._fingerprint(), **arrays)

    def restore(self) -> int:
        """Refill the trainer's pools; returns the number of rounds that were done."""
        try:
            with np.load(self.path, allow_pickle=False) as saved:
                if saved["fingerprint"] != self._fingerprint():
                    raise DetectError(
                        f"{self.path} is from other data, settings or seed. "
                        "Repeat the first command, or train without --resume."
                    )
                for n, pool in enumerate(self.trainer.pools):
                    for name in STATE:
                        setattr(pool, name, saved[f"{name}{n}"])
                return int(saved["rounds_done"])
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise DetectError(f"{self.path} is damaged. Train without --resume.") from error

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.trainer.config, self.trainer.seed)).encode())
        for sample in self.trainer.samples:
            digest.update(repr((sample.path.name, sample.labels.tolist())).encode())
            digest.update(sample.boxes.tobytes() + sample.ignore.tobytes())
        return digest.hexdigest()
