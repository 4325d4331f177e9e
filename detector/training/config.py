"""Reads training settings from TOML files, mappings and `--set`, and picks their method."""

import json
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field
from pathlib import Path
from typing import Any, NamedTuple

from detector.core.arrays import Array
from detector.core.errors import DetectError, suggestion
from detector.core.files import as_path
from detector.core.parsing import read_text
from detector.core.progress import log
from detector.core.sample import Sample
from detector.core.settings import keys_of, one_of
from detector.training.augment import Augmentation
from detector.training.checkpoint import Checkpoint
from detector.training.method import Config, Framing, Job, Trained
from detector.training.network.config import FinetuneConfig, ScratchConfig, TransferConfig
from detector.training.network.plan import choose_plan, choose_scratch_plan
from detector.training.network.trainer import train_network
from detector.training.sliding.config import SlidingConfig
from detector.training.sliding.geometry import choose_geometry
from detector.training.sliding.learners import LEARNERS, KernelLearner
from detector.training.sliding.trainer import train_sliding_window

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the checkout's configs/ inside the package.
NAMED = next(p for p in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if p.is_dir())


class Method(NamedTuple):
    """A way to train a detector."""

    config: type[Config]
    frame: Callable[[Sequence[Sample], Any], Framing]
    train: Callable[[Job[Any, Any], list[Array], Checkpoint], Trained]
    """The arrays are the folds to hold out."""


METHODS = {
    SlidingConfig.method: Method(SlidingConfig, choose_geometry, train_sliding_window),
    TransferConfig.method: Method(TransferConfig, choose_plan, train_network),
    FinetuneConfig.method: Method(FinetuneConfig, choose_plan, train_network),
    ScratchConfig.method: Method(ScratchConfig, choose_scratch_plan, train_network),
}
KEYS: dict[str, Field[Any]] = {"method": one_of(*METHODS)} | {
    key: field
    for owner in (
        *(m.config for m in METHODS.values()),
        Augmentation,
        *LEARNERS.values(),
        KernelLearner,
    )
    for key, field in keys_of(owner).items()
}
RETIRED = "crop", "passes"
"""Config files of earlier releases may have these keys. They were for a second stage of `best`."""
ConfigLike = Config | str | os.PathLike[str] | Mapping[str, Any] | None


def named_configs() -> list[str]:
    return sorted(path.stem for path in NAMED.glob("*.toml"))


def load_config(config: ConfigLike = None, **changes: Any) -> Config:
    """Load a named config, a TOML file or a mapping, with `changes` on top.

    A change that would have no effect is refused. Such a key in a file or a mapping is only named.
    """
    values, where, own = _values(config)
    values |= (changes := _checked(changes, "Setting"))
    try:
        result = METHODS[values.get("method", SlidingConfig.method)].config.of(
            values, name=_name_of(config, changes)
        )
    except ValueError as error:
        raise DetectError(f"{where}: {error}") from error
    for key in (*changes, *own):
        if (cause := result.why_unused(key)) and key in changes:
            raise DetectError(f"The setting {key} has no effect with {cause}. Leave it out.")
        if cause:
            log.warning("%s: %s has no effect with %s.", where, key, cause)
    return result


def _name_of(config: ConfigLike, changes: Mapping[str, Any]) -> str:
    """Name a config, and the keys that were changed in it."""
    if isinstance(config, Mapping):
        changes = {**config, **changes}
        name = str(changes.pop("base", "hog"))
    else:
        name = config.name if isinstance(config, Config) else Path(config or "hog").name
    return ", ".join([name, *(f"{key}={json.dumps(value)}" for key, value in changes.items())])


def _values(config: ConfigLike) -> tuple[dict[str, Any], str, list[str]]:
    """Return what a config and its base set, its name, and the keys that a user wrote."""
    if isinstance(config, Config):
        values, where = config.values(), "The config"
    elif isinstance(config, Mapping):
        values, where = dict(config), "The config"
    else:
        values, where = _read(config or "hog"), str(config)
    base = values.pop("base", None)
    if base is not None and base not in named_configs():
        raise DetectError(
            f"{where}: no config is named '{base}'. {suggestion(str(base), named_configs())}"
        )
    own = [] if isinstance(config, Config) or config in named_configs() else list(values)
    values = _checked(values, where)
    return (_values(base)[0] if base else {}) | values, where, [key for key in own if key in values]


def parse_toml(text: str, where: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise DetectError(f"{where}: not TOML ({error}).") from error


def _read(config: str | os.PathLike[str]) -> dict[str, Any]:
    path = NAMED / f"{config}.toml" if config in named_configs() else as_path(config, "A config")
    if not path.is_file():
        hint = suggestion(str(config), named_configs())
        raise DetectError(f"'{config}' is neither a config file nor a named config. {hint}")
    return parse_toml(read_text(path), str(path))


def _checked(values: Mapping[str, Any], where: str) -> dict[str, Any]:
    checked = {}
    for key, value in values.items():
        if key in RETIRED:
            log.warning("%s: %s has no effect any more, as `best` has one stage now.", where, key)
            continue
        if key not in KEYS:
            raise DetectError(f"{where}: unknown key '{key}'. {suggestion(str(key), KEYS)}")
        kind: Any
        kind, rules = type(KEYS[key].default), KEYS[key].metadata
        if type(value) is not kind and (kind, type(value)) != (float, int):
            wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
            raise DetectError(f"{where}: {key} must be {wanted[kind]}, not {value!r}.")
        if "choices" in rules and value not in rules["choices"]:
            raise DetectError(
                f"{where}: {key} cannot be '{value}'. {suggestion(value, rules['choices'])}"
            )
        if "range" in rules and not rules["range"][0] <= value <= rules["range"][1]:
            raise DetectError(
                "{}: {} must be from {:g} to {:g}.".format(where, key, *rules["range"])
            )
        checked[key] = kind(value)
    return checked


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` words. A value is TOML, or bare text."""
    changes: dict[str, Any] = {}
    for setting in settings:
        key, _, value = (part.strip() for part in setting.partition("="))
        bare = value[:1].isalpha() and value not in ("true", "false")
        changes[key] = value if bare else parse_toml(f"v = {value}", f"--set {setting}")["v"]
    return changes
