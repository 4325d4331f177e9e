"""Config keys. Each is a field of the class that uses it, so that its default is stated once."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def between(default: float, low: float, high: float) -> Any:
    """Declare a config key that is a number from `low` to `high`."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def one_of(*choices: str) -> Any:
    """Declare a config key that takes one of `choices`. The first is the default."""
    return dataclasses.field(default=choices[0], metadata={"choices": choices})


def keys_of(owner: Any) -> dict[str, dataclasses.Field[Any]]:
    """Return the fields of a dataclass that a config may set."""
    return {f.name: f for f in dataclasses.fields(owner) if f.metadata or type(f.default) is bool}


def from_keys(owner: type[T], values: Mapping[str, Any], **more: Any) -> T:
    """Build the dataclass `owner` from those of `values` that are its config keys."""
    return owner(**{key: values[key] for key in keys_of(owner) if key in values}, **more)
