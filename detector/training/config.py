"""Training settings, and the TOML files that hold them. `docs/configs.md` explains each key."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector.core.errors import DetectError, suggestion
from detector.core.files import as_path
from detector.core.parsing import read_text
from detector.core.progress import log
from detector.core.settings import between, keys_of, one_of, taking_its_keys
from detector.features.extractor import Extractor
from detector.features.pyramid import Pyramid
from detector.features.table import EXTRACTORS
from detector.model.detector import Detector
from detector.training.learners import LEARNERS, FirstLearner, KernelLearner, Learner, SvmLearner

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the checkout's configs/ inside the package.
NAMED = next(p for p in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if p.is_dir())


@dataclass(frozen=True)
class Config:
    """A 0 for `cell`, `object_height`, `min_size`, `views`, `copies`, `crop` or `passes` is
    automatic."""

    method: str = one_of("templates", "transfer")
    features: str = one_of(*EXTRACTORS)
    cell: int = between(0, 0, 32)
    object_height: float = between(0.0, 0, 512)
    object_cells: float = between(56.0, 4, 2000)
    margin: float = between(1.7, 0, 16)
    min_size: float = between(0.0, 0, 10000)
    levels_per_octave: int = between(Pyramid.levels_per_octave, 1, 32)
    anchors_per_octave: int = between(Pyramid.anchors_per_octave, 1, 32)
    overlap: float = between(Detector.overlap, 0.05, 1)
    vote: float = between(Detector.vote, 0, 10)
    overhang: float = between(Pyramid.overhang, 0, 0.5)

    views: int = between(0, 0, 12)
    roll: float = between(22.0, 0, 90)
    mirror: bool = True
    copies: int = between(0, 0, 100)
    jitter: float = between(0.3, 0, 1)
    tilt: float = between(0.0, 0, 45)
    stretch: float = between(0.0, 0, 0.5)
    overhead: float = between(0.0, 0, 0.4)
    cropped: float = between(0.0, 0, 1)
    grey: float = between(0.0, 0, 1)
    light: float = between(0.0, 0, 2)
    realign: bool = True

    rounds: int = between(3, 1, 20)
    negatives: int = between(20000, 100, 1000000)
    memory_mb: int = between(900, 10, 1000000)
    doubt: float = between(0.5, 0, 100)
    near_iou: float = between(0.3, 0, 0.5)
    parts: bool = False

    regress: bool = True
    ridge: float = between(1.0, 1e-6, 1e6)

    effort: float = between(1.0, 0.01, 100)
    crop: int = between(0, 0, 512)
    passes: int = between(0, 0, 8)

    learner: str = one_of(*LEARNERS)
    first: FirstLearner = SvmLearner()  # noqa: RUF009  (it is frozen)
    """That learner, with its own keys."""
    later: tuple[KernelLearner, ...] = ()

    @property
    def extractor(self) -> type[Extractor]:
        return EXTRACTORS[self.features]

    @property
    def learners(self) -> tuple[Learner, ...]:
        return self.first, *self.later

    @property
    def all_rounds(self) -> int:
        return self.rounds + sum(learner.kernel_rounds for learner in self.later)

    def values(self) -> dict[str, Any]:
        """By key: its own, and those of its learners."""
        return {key: getattr(each, key) for each in (self, *self.learners) for key in keys_of(each)}


KEYS = {
    key: field
    for owner in (Config, *LEARNERS.values(), KernelLearner)
    for key, field in keys_of(owner).items()
}
_TRANSFER_KEYS = ["effort", "crop", "passes"]
_SHARED_KEYS = ["method", "min_size", "overlap", "vote", "rounds", "memory_mb"]
_SHARED_KEYS += ["mirror", "tilt", "stretch", "light", "grey"]
_KERNELS_WITH = {"degree": ["poly"], "gamma": ["poly", "rbf"]}
ConfigLike = Config | str | os.PathLike[str] | Mapping[str, Any] | None


def named_configs() -> list[str]:
    return sorted(path.stem for path in NAMED.glob("*.toml"))


def load_config(config: ConfigLike = None, **changes: Any) -> Config:
    """A named config, a TOML file or a mapping, with `changes` on top. A change that would have no
    effect is refused. Such a key in a file or a mapping is named."""
    given, where, own = _values(config)
    values = {key: field.default for key, field in KEYS.items()} | given
    values |= _checked(changes, "Setting")
    kernel = taking_its_keys(KernelLearner, values)
    result = taking_its_keys(
        Config,
        values,
        first=taking_its_keys(LEARNERS[str(values["learner"])], values),
        later=() if kernel.kernel == "none" else (kernel,),
    )
    _require_consistent(result, where)
    for key in (*changes, *own):
        if (cause := _why_unused(key, result)) and key in changes:
            raise DetectError(f"The setting {key} has no effect with {cause}. Leave it out.")
        if cause:
            log.warning("%s: %s has no effect with %s.", where, key, cause)
    return result


def _why_unused(key: str, config: Config) -> str | None:
    """The setting that leaves this key unread, if one does."""
    if config.method == "transfer":
        return None if key in _TRANSFER_KEYS + _SHARED_KEYS else 'method = "transfer"'
    if key in _TRANSFER_KEYS:
        return f'method = "{config.method}"'
    if key in keys_of(KernelLearner):
        kernel = config.later[0].kernel if config.later else "none"
        unused = key != "kernel" and (
            kernel == "none" or kernel not in _KERNELS_WITH.get(key, kernel)
        )
        return f'kernel = "{kernel}"' if unused else None
    if key not in config.values():
        return f'learner = "{config.learner}"'
    return "regress = false" if key == "ridge" and not config.regress else None


def _values(config: ConfigLike) -> tuple[dict[str, Any], str, list[str]]:
    """The keys that it and its base set, its name for messages, and the keys that a user wrote."""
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
    return (_values(base)[0] if base else {}) | _checked(values, where), where, own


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


def _require_consistent(config: Config, where: str) -> None:
    if config.first.dtype is not (dtype := config.extractor.dtype):
        learner = next(name for name, kind in LEARNERS.items() if kind.dtype is dtype)
        raise DetectError(f'{where}: features = "{config.features}" needs learner = "{learner}".')
    if config.crop % 32:
        raise DetectError(f"{where}: crop must be a multiple of 32.")
    if config.levels_per_octave % config.anchors_per_octave:
        raise DetectError(f"{where}: anchors_per_octave must divide levels_per_octave.")


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """`key=value` words. A value is TOML, or bare text."""
    changes: dict[str, Any] = {}
    for setting in settings:
        key, _, value = (part.strip() for part in setting.partition("="))
        bare = value[:1].isalpha() and value not in ("true", "false")
        changes[key] = value if bare else parse_toml(f"v = {value}", f"--set {setting}")["v"]
    return changes
