"""Keeps the state after each round beside the model, so that training can be resumed."""

import hashlib
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.archive import packed, unpacked
from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.files import replacing
from detector.core.guard import Kind, starts_with
from detector.core.progress import log
from detector.models.store import KINDS
from detector.training.method import Config, Framing, Job

CHECKPOINT_FILE = Kind("a checkpoint", starts_with(rb"PK.{28}rounds_done\.npy"))


@dataclass(frozen=True)
class Checkpoint:
    path: Path | None
    job: Job[Config, Framing]
    resume: bool

    def save(
        self, rounds_done: int, state: Mapping[str, Any], parts: Sequence[object] = ()
    ) -> None:
        """Write the arrays of `state`, and any `parts` of a model."""
        if self.path:
            state = dict(state) | packed(tuple(parts), KINDS)
            with replacing(self.path) as scratch, scratch.open("wb") as file:
                np.savez(file, rounds_done=rounds_done, fingerprint=self._fingerprint(), **state)

    def restore(self, state: Mapping[str, Array]) -> tuple[int, Sequence[Any]]:
        """Refill these arrays. Return the number of rounds that were done, and the parts."""
        if not (self.resume and self.path and self.path.exists()):
            if self.resume:
                log.info("There is no checkpoint to resume from. Starting at the first round.")
            return 0, ()
        try:
            with np.load(self.path, allow_pickle=False) as saved:
                if saved["fingerprint"] != self._fingerprint():
                    raise DetectError(
                        f"{self.path} is from other data, settings or seed. "
                        "Repeat the first command, or train without --resume."
                    )
                for name, array in state.items():
                    array[...] = saved[name]
                log.info("Resuming after round %d.", saved["rounds_done"])
                return int(saved["rounds_done"]), unpacked(saved, KINDS)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise DetectError(f"{self.path} is damaged. Train without --resume.") from error

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.job.config, self.job.seed)).encode())
        if start := getattr(self.job.config, "start", None):
            digest.update(start.network.levels[0].head.tobytes())
        for sample in self.job.samples:
            digest.update(repr((sample.path.name, sample.labels.tolist())).encode())
            digest.update(sample.boxes.tobytes() + sample.ignore.tobytes())
        return digest.hexdigest()
