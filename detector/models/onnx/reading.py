"""Loads an ONNX file as a detector. It runs no code, and reads only in that file's folder."""

import ast
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.detections import as_label
from detector.core.errors import DetectError
from detector.core.progress import log
from detector.datasets.yolo_project import MAX_CLASSES, NAME_LISTS, YAML_SUFFIXES, read_names
from detector.models.network.graph import Program, schema
from detector.models.onnx.detector import GREY, Input, OnnxDetector
from detector.models.onnx.exported import KEY, ExportedDetector
from detector.models.onnx.layouts import UnknownLayoutError, layout_of

MAX_BYTES = 2_000_000_000  # the most that one ONNX message can hold
MAX_SIDE, MAX_BATCH = 4096, 64  # of a graph's input
USUAL_SIDE = 640  # for a graph that takes any size, and states none
UNCOUNTED_CLASSES = 80  # assumed of a graph with its own NMS and no names: those of COCO

_TYPES = {1: "float32", 10: "float16"}  # by their numbers in ONNX
_EXTERNAL = 1  # a tensor's `data_location`
_MAX_METADATA = 1 << 20  # characters of one entry


def load_onnx(path: Path) -> OnnxDetector | ExportedDetector:
    """Read the file, run it once on a blank picture to learn its layout, and find its names."""
    model = _parsed(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if KEY in metadata:
        return _exported(model, metadata, path)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in constants]
    takes, gives = ([_shape_of(each) for each in side] for side in (inputs, model.graph.output))
    stated = _names_in(metadata)
    lists = [] if stated else list(_names_beside(path))
    try:
        given = _input_of(inputs, metadata)
        program, outputs = _tried(model, given, path)
        gives = [each.shape for each in outputs]
        if outputs[0].ndim != 3 or any(each.ndim != 5 for each in outputs[1:]):  # YOLOv5's raw maps
            raise UnknownLayoutError
        named = len(stated or (lists[0][1] if lists else ()))
        operators = {node.op_type for node in model.graph.node}
        layout = layout_of(outputs[0][0], given.size, metadata, operators, named)
        if stated and layout.classes not in (0, len(stated)):
            raise UnknownLayoutError(f"It names {len(stated)} classes, which does not fit that.")
    except UnknownLayoutError as error:
        shapes = (
            " and ".join(map(str, each[:6])).replace("'", "") or "nothing"
            for each in (takes, gives)
        )
        message = "{} is not a YOLO detector that we know: it takes {} and gives {}. {}"
        raise DetectError(message.format(path, *shapes, error).strip()) from None
    names = stated or _chosen(lists, layout.classes, path)
    card = {key: metadata[key] for key in ("description", "license") if key in metadata}
    return OnnxDetector(program=program, input=given, layout=layout, names=names, card=card)


def _exported(model: Any, metadata: Mapping[str, str], path: Path) -> ExportedDetector:
    try:
        return ExportedDetector.of(model.SerializeToString(), metadata)
    except Exception as error:  # onnxruntime's errors have no base class of their own
        reason = " ".join(str(error).split())[-300:]
        raise DetectError(f"{path} is damaged ({reason}). Convert its model again.") from error


def _parsed(path: Path) -> Any:
    """Return the model's message, with any weights that it keeps in other files put into it."""
    from google.protobuf.message import DecodeError

    model, room = schema().ModelProto(), MAX_BYTES - path.stat().st_size
    try:
        if room < 0:
            raise ValueError("it is over 2 GB")
        model.ParseFromString(path.read_bytes())
        if not model.graph.output:
            raise ValueError("it holds no graph")
        for tensor in _tensors_in(model):
            if tensor.data_location == _EXTERNAL:
                room -= _take_in(tensor, path, room)
    except (DecodeError, ValueError, LookupError, OSError) as error:
        raise DetectError(f"{path} cannot be read as an ONNX model ({error}).") from error
    return model


def _tensors_in(message: Any) -> Iterator[Any]:
    """Yield every tensor, also those in attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors_in(each)


def _take_in(tensor: Any, model: Path, room: int) -> int:
    """Read a tensor's bytes from the file that it names, and return their number."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if not _is_beside(file := model.parent / entries["location"], model):
        raise ValueError(
            f"it needs {entries['location'][:80]!r}, which is not a file in its folder"
        )
    start = int(entries.get("offset", 0))
    if not 0 <= (length := int(entries.get("length", file.stat().st_size - start))) <= room:
        raise ValueError("its weights are over 2 GB")
    with file.open("rb") as stream:
        stream.seek(start)
        tensor.raw_data = stream.read(length)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return length


def _is_beside(file: Path, model: Path) -> bool:
    """Check that a file lies in the model's folder. If the model is a link, both folders count."""
    real, folders = Path(os.path.realpath(file)), (model.parent.resolve(), model.resolve().parent)
    return os.path.isfile(real) and any(map(real.is_relative_to, folders))


def _shape_of(value: Any) -> tuple[int | str, ...]:
    return tuple(
        d.dim_value if d.dim_value > 0 else "any" for d in value.type.tensor_type.shape.dim
    )


def _input_of(inputs: list[Any], metadata: Mapping[str, str]) -> Input:
    if len(inputs) != 1 or len(shape := _shape_of(inputs[0])) != 4 or shape[1] not in (1, 3, "any"):
        raise UnknownLayoutError
    if not (dtype := _TYPES.get(inputs[0].type.tensor_type.elem_type)):
        raise UnknownLayoutError("Its input is not of float32 or float16.")
    stated, stride = _literal(metadata, "imgsz"), _literal(metadata, "stride")
    fits = isinstance(stated, list) and [type(side) for side in stated] == [int, int]
    usual = 1, 3, *(stated if fits else (USUAL_SIDE, USUAL_SIDE))
    batch, channels, height, width = (
        u if s == "any" else int(s) for s, u in zip(shape, usual, strict=True)
    )
    if not (0 < min(width, height) <= max(width, height) <= MAX_SIDE and batch <= MAX_BATCH):
        raise UnknownLayoutError(f"Its input is over {MAX_SIDE} px, or {MAX_BATCH} pictures.")
    free = shape[2:] == ("any", "any")
    return Input((width, height), dtype, batch, channels, free * (32 if stride == 32 else 64))


def _tried(model: Any, given: Input, path: Path) -> tuple[Program, list[Any]]:
    blank = np.full((given.batch, given.channels, *given.size[::-1]), GREY / 255, given.dtype)
    try:
        program = Program(model.SerializeToString())
        return program, [np.asarray(each) for each in program(blank)]
    except Exception as error:  # onnxruntime's errors have no base class of their own
        reason = " ".join(str(error).split())[-300:]
        raise DetectError(f"onnxruntime cannot run {path}: {reason}") from error


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return ast.literal_eval(metadata.get(key, "")[:_MAX_METADATA])
    return None


def _names_in(metadata: Mapping[str, str]) -> tuple[str, ...]:
    """Return the names that Ultralytics stores: a list, or a mapping from each class's number."""
    names = _literal(metadata, "names")
    if isinstance(names, dict):
        numbered = {str(key): name for key, name in names.items()}
        names = [numbered.get(str(n), n) for n in range(len(names))]
    return tuple(map(as_label, names)) if isinstance(names, list | tuple) else ()


def _names_beside(model: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield the files of class names in the model's folder. Those named after it come first."""
    files = {name.lower(): model.parent / name for name in sorted(os.listdir(model.parent))}
    own = [model.stem.lower() + suffix for suffix in (".names", ".txt", *YAML_SUFFIXES)]
    others = [
        *NAME_LISTS,
        "data.yaml",
        "metadata.yaml",
        *(n for n in files if n.endswith(".names")),
    ]
    for file in (files[name] for name in dict.fromkeys(own + others) if name in files):
        if _is_beside(file, model) and (names := read_names(file)):
            yield file, tuple(names.get(n, str(n)) for n in range(min(max(names) + 1, MAX_CLASSES)))


def _chosen(lists: list[tuple[Path, tuple[str, ...]]], count: int, model: Path) -> tuple[str, ...]:
    """Return the names that fit a model of `count` classes, or else numbers."""
    own = [each for each in lists if each[0].stem.lower() == model.stem.lower()][:1]
    fitting = {names: file for file, names in own or lists if count in (0, len(names))}
    if len(fitting) > 1:
        raise DetectError(
            "{} and {} both list classes. Call the right one {}.".format(
                *list(fitting.values())[:2], model.with_suffix(".names").name
            )
        )
    if lists and not fitting:
        message = f"{lists[0][0]} lists {len(lists[0][1])} classes, and {model} has {count}."
        if own:
            raise DetectError(message)
        log.warning("%s So they are numbered.", message)
    return next(iter(fitting), tuple(map(str, range(count or UNCOUNTED_CLASSES))))
