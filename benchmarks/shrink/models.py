"""Saves a residual network with one known fault in its middle, as model.onnx, and an input.npy.

The argument is the id of the fault's advisory. MXNet's are in gluon.py.
"""

from __future__ import annotations

import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper

SHAPE, CHANNELS, BLOCKS = (3, 3, 33, 33), 12, 6


class Network:
    def __init__(self) -> None:
        self.nodes, self.weights, self.opset = [], [], 13
        self.random = np.random.RandomState(0)

    def add(self, kind: str, *inputs: object, **settings: object) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [f"{name}_out"], name, **settings))
        return f"{name}_out"

    def constant(self, values: object) -> str:
        array = np.asarray(values)
        array = array.astype("float32" if array.dtype.kind == "f" else "int64")
        self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, inputs: int = CHANNELS, group: int = 1, size: int = 3) -> str:
        weight = self.random.randn(CHANNELS, inputs // group, size, size) / (size * inputs**0.5)
        bias = self.random.randn(CHANNELS) / 10
        settings = {"kernel_shape": [size, size], "pads": [size // 2] * 4, "group": group}
        return self.add("Conv", x, weight, bias, **settings)

    def blocks(self, x: str) -> str:
        for _ in range(BLOCKS):
            x = self.add("Tanh", self.add("Add", self.conv(self.add("Relu", self.conv(x))), x))
        return x


def padded(net: Network, x: str, pool: str) -> str:
    x = net.add("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1])
    return net.add(pool, x, kernel_shape=[3, 3], strides=[2, 2], pads=[0] * 4)


def end_pad(net: Network, x: str) -> str:
    net.opset = 19
    return net.add("AveragePool", x, kernel_shape=[3, 1], pads=[1, 0, 1, 0], count_include_pad=1)


def gated(net: Network, x: str, axes: list[int]) -> str:
    return net.add("Mul", x, net.add("Sigmoid", net.add("ReduceMean", x, axes=axes)))


FAULTS = {
    "ort-pad-maxpool-fusion": lambda net, x: padded(net, x, "MaxPool"),
    "ort-pad-avgpool-fusion": lambda net, x: padded(net, x, "AveragePool"),
    "ort-grouped-conv-add-fusion": lambda net, x: net.add("Add", net.conv(x, group=2, size=1), x),
    "ort-avgpool19-end-pad": end_pad,
    "ort-avgpool-ceil-divisor": lambda net, x: net.add(
        "AveragePool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, count_include_pad=1
    ),
    "opencv-dnn-pow-mul-fusion": lambda net, x: net.add("Mul", net.add("Pow", x, 2.0), 1.5),
    "opencv-dnn-power-fusion-17964": lambda net, x: net.add(
        "Relu", net.add("Mul", net.add("Add", net.conv(x), x), 2.0)
    ),
    "opencv-dnn-reduce-one-axis": lambda net, x: gated(net, x, [1]),
    "opencv-dnn-reduce-three-axes": lambda net, x: gated(net, x, [0, 2, 3]),
}


def main(fault: str) -> None:
    net = Network()
    y = net.conv(net.blocks(FAULTS[fault](net, net.blocks(net.conv("image", 3)))))
    graph = helper.make_graph(
        net.nodes,
        fault,
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, SHAPE)],
        [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None)],
        net.weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", net.opset)])
    model.ir_version = 9 if net.opset > 18 else 7
    onnx.save(onnx.shape_inference.infer_shapes(model), "model.onnx")
    np.save("input.npy", net.random.randn(*SHAPE).astype("float32"))


if __name__ == "__main__":
    main(sys.argv[1])
