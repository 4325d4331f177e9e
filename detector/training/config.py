"""Training settings, and the TOML files that hold them. `docs/configs.md` explains each key."""

import dataclasses
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detector.core.errors import DetectError, suggestion
from detector.core.files import as_path
from detector.core.parsing import read_text
from detector.learn.svm import GAP

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the checkout's configs/ inside the package.
NAMED = next(p for p in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if p.is_dir())


def _between(default: float, low: float, high: float) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def _one_of(*choices: str) -> Any:
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True)
class Config:
    """A 0 for `cell`, `object_height`, `min_size`, `views`, `copies` or `C` is automatic."""

    features: str = _one_of("hog", "dalal-triggs", "channels", "pixels")
    cell: int = _between(0, 0, 32)
    object_height: float = _between(0.0, 0, 512)
    object_cells: float = _between(56.0, 4, 2000)
    margin: float = _between(1.7, 0, 16)
    min_size: float = _between(0.0, 0, 10000)
    levels_per_octave: int = _between(8, 1, 32)
    anchors_per_octave: int = _between(1, 1, 32)
    overlap: float = _between(0.65, 0.05, 1)
    vote: float = _between(0.5, 0, 10)
    overhang: float = _between(0.2, 0, 0.5)

    views: int = _between(0, 0, 12)
    roll: float = _between(22.0, 0, 90)
    mirror: bool = True
    copies: int = _between(0, 0, 100)
    jitter: float = _between(0.3, 0, 1)
    tilt: float = _between(0.0, 0, 45)
    stretch: float = _between(0.0, 0, 0.5)
    overhead: float = _between(0.0, 0, 0.4)
    cropped: float = _between(0.0, 0, 1)
    grey: float = _between(0.0, 0, 1)
    light: float = _between(0.0, 0, 2)
    realign: bool = True

    rounds: int = _between(3, 1, 20)
    negatives: int = _between(20000, 100, 1000000)
    memory_mb: int = _between(900, 10, 1000000)
    doubt: float = _between(0.5, 0, 100)
    near_iou: float = _between(0.3, 0, 0.5)
    parts: bool = False

    learner: str = _one_of("svm", "boost")
    C: float = _between(0.0, 0, 1e6)
    gap: float = _between(GAP, 1e-6, 1)
    trees: int = _between(2048, 1, 16384)
    depth: int = _between(3, 1, 6)
    shrinkage: float = _between(0.3, 0.01, 1)
    candidates: int = _between(1024, 16, 16384)
    sample: int = _between(6000, 100, 100000)
    pairs: float = _between(0.6, 0, 1)
    lost: float = _between(0.01, 0, 0.2)
    deepest: float = _between(100.0, 0, 100)
    slack: float = _between(2.0, 0, 100)

    kernel: str = _one_of("none", "poly", "rbf", "intersection")
    degree: int = _between(2, 1, 6)
    gamma: float = _between(1.0, 1e-6, 1e6)
    kernel_C: float = _between(1.0, 1e-6, 1e6)
    kernel_examples: int = _between(6000, 100, 30000)
    kernel_rounds: int = _between(1, 0, 20)

    regress: bool = True
    ridge: float = _between(1.0, 1e-6, 1e6)


ConfigLike = Config | str | os.PathLike[str] | Mapping[str, Any] | None


def named_configs() -> list[str]:
    return sorted(path.stem for path in NAMED.glob("*.toml"))


def load_config(config: ConfigLike = None, **changes: Any) -> Config:
    """A named config, a TOML file or a mapping, with `changes` on top."""
    if isinstance(config, Config):
        values, where = dataclasses.asdict(config), "The config"
    elif isinstance(config, Mapping):
        values, where = dict(config), "The config"
    else:
        values, where = _read(config or "hog"), str(config)
    base = values.pop("base", None)
    if base is not None and base not in named_configs():
        raise DetectError(
            f"{where}: no config is named '{base}'. {suggestion(str(base), named_configs())}"
        )
    start = load_config(base) if base else Config()
    result = dataclasses.replace(start, **_checked(values, where) | _checked(changes, "Setting"))
    _require_consistent(result, where)
    return result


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
    fields = {each.name: each for each in dataclasses.fields(Config)}
    checked = {}
    for key, value in values.items():
        if key not in fields:
            raise DetectError(f"{where}: unknown key '{key}'. {suggestion(key, fields)}")
        kind, rules = type(getattr(Config(), key)), fields[key].metadata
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
    learner = "boost" if config.features in ("channels", "pixels") else "svm"
    if config.learner != learner:
        raise DetectError(f'{where}: features = "{config.features}" needs learner = "{learner}".')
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
