"""Tiny graphs in each YOLO layout. They find 32 px squares: class 0 is red, and 1 is green."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

LAYOUTS = "v8", "v5", "yolox", "yolox-decoded", "nms"
NAMES = {"names": "{0: 'red', 1: 'green'}"}


class Builder:
    def __init__(self):
        self.nodes, self.constants = [], []

    def __call__(self, operator, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [f"n{len(self.nodes)}.{k}" for k in range(1 + (operator == "TopK"))]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[-1]

    def constant(self, value):
        array = np.asarray(value, np.int64 if np.asarray(value).dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def save(self, path, last, shape, half=False, metadata=None, **options):
        kind = onnx.TensorProto.FLOAT16 if half else onnx.TensorProto.FLOAT
        given = helper.make_tensor_value_info("images", kind, shape)
        outputs = [self("Cast", each, to=kind) for each in np.atleast_1d(last).tolist()]
        gives = [helper.make_tensor_value_info(each, kind, None) for each in outputs]
        graph = helper.make_graph(self.nodes, "tiny", [given], gives, self.constants)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        helper.set_model_props(model, metadata or {})
        onnx.save(model, path, **options)
        return path


def tiny_yolo(path, layout="v8", shape=(1, 3, 256, 256), int8=False, room=20, **more):
    op, levels, yolox = Builder(), [], layout.startswith("yolox")
    colours = np.array([[1.0, -1, 0], [-1, 1, 0]])[:, :: -1 if yolox else 1] / (255 if yolox else 1)
    x, weights = op("Cast", "images", to=onnx.TensorProto.FLOAT), colours[:, :, None, None]
    if int8:
        weights = op("DequantizeLinear", op("QuantizeLinear", weights + 1, 1 / 64), 1 / 64)
        weights = op("Sub", weights, 1.0)
    for stride in (8, 16, 32):
        means = op(
            "AveragePool", op("Conv", x, weights), kernel_shape=[stride] * 2, strides=[stride] * 2
        )
        scores = op("Mul", op("Relu", means), 0.9 * (stride == 32))
        one = op("Add", op("Mul", op("ReduceMax", scores, axes=[1]), 0.0), 1.0)
        box = [op("Mul", op("Sub", op("CumSum", one, axis), 0.5), float(stride)) for axis in (3, 2)]
        box += [op("Mul", op("Exp", op("Mul", one, 0.0)) if yolox else one, float(stride))] * 2
        if layout == "yolox":
            box = [op("Mul", one, value) for value in (0.5, 0.5, 0.0, 0.0)]
        best = op("ReduceMax", scores, axes=[1])
        second = op("Cast", op("ArgMax", scores, axis=1), to=onnx.TensorProto.FLOAT)
        if layout == "nms":
            box = [op("Add", box[k % 2], stride * (k // 2 - 0.5)) for k in range(4)]
        rest = {"v8": [scores], "nms": [best, second]}.get(
            layout, [best, op("Sub", one, second), second]
        )
        level = op("Reshape", op("Concat", *box, *rest, axis=1), [0, 0, -1])
        levels += [level] * (3 if layout == "v5" else 1)
    table = op("Concat", *levels, axis=2)
    if layout == "nms":
        best = op("TopK", op("Gather", op("Gather", table, 0), 4), [room])
        table = op("Gather", table, best, axis=2)
    return op.save(
        path, table if layout == "v8" else op("Transpose", table, perm=[0, 2, 1]), shape, **more
    )


def constant_graph(path, *outputs, shape=(1, 3, 64, 64), **more):
    op = Builder()
    zero = op("Mul", op("ReduceMax", "images", keepdims=0), 0.0)
    return op.save(path, [op("Add", zero, each) for each in outputs], shape, **more)
