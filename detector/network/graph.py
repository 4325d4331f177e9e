"""Building an ONNX graph from arrays, and running it on one thread.

A model file holds no graph, so loading one runs only the few operators that we choose here.
"""

import hashlib
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from detector.core.arrays import Array
from detector.network.layers import Conv, Network

_OPSET, _IR_VERSION = 17, 8
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_SESSIONS_KEPT = 8

_lock = threading.Lock()
_sessions: dict[bytes, Any] = {}
"""By their graphs' digests: a cluster's worker gets the same model with every task."""


class Graph:
    """Its input is a batch of RGB images: (n, height, width, 3) bytes."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Returns the name of its output."""
        from onnx import helper, numpy_helper

        names = []
        for each in inputs:
            names.append(each if isinstance(each, str) else f"c{len(self._constants)}")
            if not isinstance(each, str):
                self._constants.append(numpy_helper.from_array(each, names[-1]))
        output = f"n{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def conv(self, x: str, layer: Conv, alone: bool = False) -> str:
        """With `alone`, each channel is filtered by itself."""
        outputs, _, side, _ = layer.weights.shape
        return self.add(
            "Conv",
            x,
            layer.weights,
            layer.bias,
            group=outputs if alone else 1,
            strides=[layer.stride] * 2,
            dilations=[layer.dilation] * 2,
            pads=[side // 2 * layer.dilation] * 4,
        )

    def maps(self, network: Network) -> list[str]:
        """Each (n, channels, rows, cols)."""
        from onnx import TensorProto

        planes = self.add(
            "Cast", self.add("Transpose", "images", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT
        )
        values = [self.add("Sub", planes, np.array(network.mean, np.float32).reshape(3, 1, 1))]
        for layer in network.layers:
            x = self.conv(values[-1], layer, alone=layer.weights.shape[1] == 1)
            x = self.add("Add", x, values[-layer.skip]) if layer.skip else x
            values.append(self.add("Relu", x) if layer.relu else x)
        return [values[n] for n in network.outputs]

    def channels_last(self, x: str) -> str:
        return self.add("Transpose", x, perm=[0, 2, 3, 1])

    def compile(self, outputs: Sequence[str]) -> "Program":
        from onnx import TensorProto, helper

        graph = helper.make_graph(
            self._nodes,
            "detect",
            [helper.make_tensor_value_info("images", TensorProto.UINT8, ["n", "h", "w", 3])],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self._constants,
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return Program(_session(model.SerializeToString()))


class Program:
    """Safe to share among threads. A run releases the GIL."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def __call__(self, images: Array) -> list[Array]:
        return list(self._session.run(None, {"images": np.ascontiguousarray(images)}))


class Compiled:
    """For a class whose cached properties are programs, which cannot be pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not isinstance(value, Program)}


def _session(model: bytes) -> Any:
    with _lock:
        runtime, key = _runtime(), hashlib.sha256(model).digest()
        if key not in _sessions:
            options = runtime.SessionOptions()
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            options.enable_mem_pattern, options.log_severity_level = False, 3  # sizes vary
            _sessions[key] = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        if len(_sessions) > _SESSIONS_KEPT:
            del _sessions[next(iter(_sessions))]
        return _sessions[key]


@cache
def _runtime() -> Any:
    """onnxruntime reports its use to its makers, unless it is told not to as it starts."""
    chosen = _NO_TELEMETRY in os.environ
    os.environ.setdefault(_NO_TELEMETRY, "1")
    try:
        import onnxruntime

        onnxruntime.get_available_providers()
        return onnxruntime
    finally:
        if not chosen:
            del os.environ[_NO_TELEMETRY]
