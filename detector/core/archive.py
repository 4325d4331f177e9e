"""The model file: an `.npz` of plain arrays and one JSON entry, never a pickle.

A model is a tree of frozen dataclasses. The JSON holds the tree: `{"kind": ..., fields...}` for
a dataclass, `{"array": name}` for an array, `{"table": {...}}` for a dict, a list for a tuple.
Each class checks its own fields in `__post_init__`, so no kernel sees a shape it cannot take.
"""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import numpy as np

from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.files import replacing
from detector.core.guard import Kind, require_replaceable

T = TypeVar("T")
Kinds = Mapping[str, type]
"""The classes that a file may hold, by the names that the format gives them."""

Migration = Callable[[dict[str, Any]], None]
"""A function that upgrades a model's tree, in place, from one format version to the next."""

FORMAT_VERSION = 3
MAX_BYTES = 4 << 30
_TOO_LARGE = f"it unpacks to over {MAX_BYTES >> 30} GB"

_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,  # which includes NotImplementedError
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def require(condition: object, what: str) -> None:
    """Raise `ValueError(what)` unless `condition` holds. Models call it in `__post_init__`."""
    if not condition:
        raise ValueError(what)


def require_weights(*arrays: Array) -> None:
    """Check that the arrays are finite float32, as kernels and graphs need them."""
    require(all(array.dtype == np.float32 for array in arrays), "weights must be float32")
    require(all(np.isfinite(array).all() for array in arrays), "weights must be finite")


def is_model_file(path: Path) -> bool:
    with suppress(*_DAMAGE), np.load(path, allow_pickle=False) as arrays:
        return {"format", "model"} <= set(json.loads(str(arrays["settings"])))
    return False


MODEL_FILE = Kind("a model", is_model_file)


def save(path: Path, model: object, kinds: Kinds) -> None:
    """Write `model` to `path`. An earlier file there stays whole if this fails."""
    require_replaceable(path, MODEL_FILE)
    arrays = packed(model, kinds)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **arrays)


def packed(model: object, kinds: Kinds) -> dict[str, Any]:
    """Return the entries of a model's file: the JSON settings and the arrays, by name."""
    names = {cls: name for name, cls in kinds.items()}
    arrays: dict[str, Any] = {}
    array_names: dict[int, str] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = array_names.setdefault(id(value), f"a{len(arrays)}")  # stored only once
            arrays[name] = value
            return {"array": name}
        if dataclasses.is_dataclass(value):
            if type(value) not in names:
                raise DetectError(f"A model file cannot hold a {type(value).__name__}.")
            fields = [field.name for field in dataclasses.fields(value) if field.init]
            return {"kind": names[type(value)]} | {f: encode(getattr(value, f)) for f in fields}
        if isinstance(value, Mapping):
            return {"table": {key: encode(item) for key, item in value.items()}}
        if isinstance(value, tuple | list):
            return [encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    settings = json.dumps({"format": FORMAT_VERSION, "model": encode(model)})
    return {"settings": np.array(settings)} | arrays


def unpacked(arrays: Mapping[str, Array], kinds: Kinds) -> Any:
    """Rebuild a model from the entries that this version's `packed` has returned."""
    return _decode(json.loads(str(arrays["settings"]))["model"], _Arrays(arrays), kinds)


def load(
    path: Path, root: type[T], kinds: Kinds, migrations: Mapping[int, Migration] | None = None
) -> T:
    """Read a model of the class `root`. `migrations` are keyed by the format they upgrade from."""
    with _opened(path) as (tree, arrays, version):
        wanted = next(name for name, kind in kinds.items() if kind is root)
        if not tree["kind"].endswith(wanted):
            raise DetectError(f"{path} holds a {tree['kind']}, not a {wanted}.")
        for older, migrate in sorted((migrations or {}).items()):
            if older >= version:
                migrate(tree)
        model: T = _decode(tree, _Arrays(arrays), kinds)
        return model


def kind_in(path: Path) -> str:
    """Return the name of the kind of model that a file holds."""
    with _opened(path) as (tree, _, _):
        return str(tree["kind"])


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Mapping[str, Array], int]]:
    """Yield a file's tree, arrays and format. Any failure in the block is blamed on the file."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as listing:
                size = sum(entry.file_size for entry in listing.infolist())
            require(size <= MAX_BYTES, _TOO_LARGE)
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                settings = json.loads(str(arrays["settings"]))
                if settings["format"] > FORMAT_VERSION:
                    raise DetectError(
                        f"{path} has model format {settings['format']}, newer than the "
                        f"{FORMAT_VERSION} that this version reads. Upgrade detect."
                    )
                yield settings["model"], arrays, settings["format"]
        except _DAMAGE as error:
            raise DetectError(
                f"{path} is damaged or is not a model file ({error}). Copy or train it again."
            ) from error


class _Arrays:
    """A file's arrays, each unpacked only once.

    An array that is named twice counts twice against the size limit, because whatever is built from
    it is built twice.
    """

    def __init__(self, stored: Mapping[str, Array]) -> None:
        self._stored, self._unpacked, self._bytes = stored, dict[str, Array](), 0

    def take(self, name: str) -> Array:
        if name not in self._unpacked:
            array = self._stored[name]
            require(array.dtype.kind in "biufU", f"an array holds {array.dtype}")
            require(array.dtype.kind != "f" or not np.isnan(array).any(), "an array holds NaN")
            native = array.dtype.newbyteorder("=")  # as numba needs it
            kind = np.float32 if native == np.float16 else native
            self._unpacked[name] = np.asarray(array, kind, "C")
        self._bytes += self._unpacked[name].nbytes
        require(self._bytes <= MAX_BYTES, _TOO_LARGE)
        return self._unpacked[name]


def _decode(value: Any, arrays: _Arrays, kinds: Kinds) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays, kinds) for item in value)
    if not isinstance(value, dict):
        return value
    if "kind" in value:
        fields = {k: _decode(item, arrays, kinds) for k, item in value.items() if k != "kind"}
        kind = kinds[value["kind"]]
        hints = {field.name: field.type for field in dataclasses.fields(kind)}
        return kind(**{key: _typed(item, hints[key], key) for key, item in fields.items()})
    if "table" in value:
        return {key: _decode(item, arrays, kinds) for key, item in value["table"].items()}
    return arrays.take(value["array"])


def _typed(value: Any, hint: Any, name: str) -> Any:
    """Convert `value` to the type that its field declares. Other programs may write 8 as 8.0."""
    if get_origin(hint) is tuple:
        parts = get_args(hint)
        parts = parts[:1] * len(value) if ... in parts else parts
        require(isinstance(value, tuple) and len(value) == len(parts), f"{name} has the wrong size")
        return tuple(_typed(item, part, name) for item, part in zip(value, parts, strict=True))
    if hint in (int, float):
        require(isinstance(value, int | float) and hint(value) == value, f"{name} is {value!r}")
        return hint(value)
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    classes = tuple(np.ndarray if option == Array else option for option in options)
    if all(isinstance(each, type) for each in classes):
        require(isinstance(value, classes), f"{name} is of the wrong type")
    return value
