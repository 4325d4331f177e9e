"""Building an ONNX graph from arrays, and running it on one thread.

A model file holds no graph, so loading one runs only the few operators that we choose here.
"""

import hashlib
import importlib.util
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from detector.core.arrays import Array
from detector.models.network.backbone import Backbone, Conv

PRODUCER = "detect"
_OPSET, _IR_VERSION = 17, 8
TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9}  # ONNX's numbers
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_SESSIONS_KEPT = 8

_lock = threading.Lock()
_sessions: dict[tuple[bytes, int], Any] = {}
"""Sessions are kept by graph digest, as a cluster's worker gets its model with each task."""


class Graph:
    """An ONNX graph being built. Its input is RGB images, as (n, height, width, 3) bytes."""

    def __init__(self, prefix: str = "") -> None:
        """`prefix` keeps its names apart from those of a graph that it lies in."""
        self._prefix, self.message = prefix, schema().GraphProto(name=f"detect{prefix}")

    def add(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add a node, and return the name of its output. An array among `inputs` is a constant."""
        name = f"{self._prefix}n{len(self.message.node)}"
        node = self.message.node.add(op_type=operator, output=[name])
        for each in inputs:
            node.input.append(each if isinstance(each, str) else self._constant(each))
        for name, value in attributes.items():
            if isinstance(value, str):
                node.attribute.add(name=name, type="STRING", s=value.encode())
            elif isinstance(value, float):
                node.attribute.add(name=name, type="FLOAT", f=value)
            elif isinstance(value, Graph):
                node.attribute.add(name=name, type="GRAPH", g=value.message)
            elif isinstance(value, list):
                node.attribute.add(name=name, type="INTS", ints=value)
            else:
                node.attribute.add(name=name, type="INT", i=value)
        return str(node.output[0])

    def _constant(self, array: Array) -> str:
        name, kind = f"{self._prefix}c{len(self.message.initializer)}", TYPES[array.dtype.name]
        data = array.tobytes()
        self.message.initializer.add(name=name, data_type=kind, dims=array.shape, raw_data=data)
        return name

    def conv(self, x: str, layer: Conv, depthwise: bool = False) -> str:
        """Add a convolution. With `depthwise`, each channel is filtered by itself."""
        outputs, _, side, _ = layer.weights.shape
        return self.add(
            "Conv",
            x,
            layer.weights,
            layer.bias,
            group=outputs if depthwise else 1,
            strides=[layer.stride] * 2,
            dilations=[layer.dilation] * 2,
            pads=[side // 2 * layer.dilation] * 4,
        )

    def layer(self, layer: Conv, x: str, residual: str | None) -> str:
        """Add a convolution with its residual and its ReLU."""
        x = self.conv(x, layer, depthwise=layer.weights.shape[1] == 1)
        x = self.add("Add", x, residual) if residual else x
        return self.add("Relu", x) if layer.relu else x

    def centred(self, mean: Sequence[float]) -> str:
        """Add the images less their mean colour, as (n, 3, rows, cols) floats."""
        planes = self.add("Transpose", "images", perm=[0, 3, 1, 2])
        if len(set(mean)) == 1 and mean[0] in range(256):  # one pass both casts and subtracts
            scale, zero_point = np.array(1, np.float32), np.array(mean[0], np.uint8)
            return self.add("DequantizeLinear", planes, scale, zero_point)
        planes = self.add("Cast", planes, to=TYPES["float32"])
        return self.add("Sub", planes, np.array(mean, np.float32).reshape(3, 1, 1))

    def maps(self, network: Backbone) -> list[str]:
        """Add a backbone, and return the names of its maps, each (n, channels, rows, cols)."""
        values = [self.centred(network.mean)]
        for layer in network.layers:
            residual = values[-layer.skip] if layer.skip else None
            values.append(self.layer(layer, values[-1], residual))
        return [values[n] for n in network.outputs]

    def channels_last(self, x: str) -> str:
        return self.add("Transpose", x, perm=[0, 2, 3, 1])

    def compile(self, outputs: Sequence[str], inputs: Sequence[str] = ()) -> "Program":
        """Return a program that computes the values with these names.

        It takes the images, or else a float array for each of `inputs`.
        """
        for name in inputs:
            declare(self.message.input, name, "float32")
        if not inputs:
            declare(self.message.input, "images", "uint8", ("n", "h", "w", 3))
        for name in outputs:
            declare(self.message.output, name, "float32")
        return Program(self.serialised({}))

    def serialised(self, metadata: Mapping[str, str]) -> bytes:
        """Return the contents of an ONNX file."""
        model = schema().ModelProto(
            ir_version=_IR_VERSION,
            producer_name=PRODUCER,
            opset_import=[{"version": _OPSET}],
            graph=self.message,
            metadata_props=[{"key": key, "value": value} for key, value in metadata.items()],
        )
        return bytes(model.SerializeToString())


def declare(values: Any, name: str, dtype: str, shape: Sequence[int | str] | None = None) -> None:
    """Add one to a graph's inputs or outputs. A side that is text may have any length."""
    tensor = values.add(name=name).type.tensor_type
    tensor.elem_type = TYPES[dtype]
    if shape is not None:
        tensor.shape.SetInParent()
    for side in shape or ():
        tensor.shape.dim.add(**{"dim_param" if isinstance(side, str) else "dim_value": side})


@dataclass(frozen=True)
class GraphOperators:
    """The operators of a feature pyramid, on (n, channels, rows, cols) floats in a graph."""

    graph: Graph

    def conv(self, layer: Conv, x: str, residual: str | None) -> str:
        return self.graph.layer(layer, x, residual)

    def plus_coarser(self, x: str, coarser: str) -> str:
        add = self.graph.add
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        doubled = add("Resize", coarser, "", np.array([1, 1, 2, 2], np.float32), **modes)
        return add("Add", x, add("Slice", doubled, np.zeros(4, np.int64), add("Shape", x)))


class Program:
    """A serialised graph, ready to run. Threads may share it, and a run releases the GIL."""

    def __init__(self, model: bytes) -> None:
        self._model, self._sessions = model, {1: _session(model, 1)}
        self._inputs = [each.name for each in self._sessions[1].get_inputs()]
        self._outputs = [each.name for each in self._sessions[1].get_outputs()]

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Program, (self._model,)

    def __call__(self, *inputs: Array, threads: int = 1) -> list[Array]:
        if threads not in self._sessions:
            self._sessions[threads] = _session(self._model, threads)
        given = dict(zip(self._inputs, map(np.ascontiguousarray, inputs), strict=True))
        return list(self._sessions[threads].run(self._outputs, given))


class Compiled:
    """A mixin that leaves a class's cached programs out of its pickle: it has their weights."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not isinstance(value, Program)}


def _session(model: bytes, threads: int) -> Any:
    with _lock:
        runtime, key = _runtime(), (hashlib.sha256(model).digest(), threads)
        if key not in _sessions:
            options = runtime.SessionOptions()
            options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
            options.add_session_config_entry("session.force_spinning_stop", "1")
            options.enable_mem_pattern, options.log_severity_level = False, 4  # sizes vary
            _sessions[key] = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        if len(_sessions) > _SESSIONS_KEPT:
            del _sessions[next(iter(_sessions))]
        return _sessions[key]


@cache
def schema() -> Any:
    """Import only ONNX's message classes, because the whole package takes most of a second."""
    package: Any = importlib.util.find_spec("onnx")
    path = Path(package.origin).with_name("onnx_ml_pb2.py")
    spec: Any = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@cache
def _runtime() -> Any:
    """Import onnxruntime with its telemetry turned off, which must be done before it starts."""
    chosen = _NO_TELEMETRY in os.environ
    os.environ.setdefault(_NO_TELEMETRY, "1")
    try:
        import onnxruntime

        onnxruntime.get_available_providers()
        return onnxruntime
    finally:
        if not chosen:
            del os.environ[_NO_TELEMETRY]
