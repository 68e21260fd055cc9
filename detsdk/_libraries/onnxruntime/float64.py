"""An ONNX model with float64 in place of each narrower float."""

from __future__ import annotations

from importlib import import_module
from typing import Any

onnx: Any = import_module("onnx")
_NARROW = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_DOUBLE = onnx.TensorProto.DOUBLE


def widened_model(source: str | bytes) -> bytes:
    model = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source)
    _widen_graph(model.graph)
    return bytes(model.SerializeToString())


def _widen_graph(graph: Any) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in _NARROW:
            value.type.tensor_type.elem_type = _DOUBLE
    for tensor in graph.initializer:
        _widen_tensor(tensor)
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.name in ("to", "dtype") and attribute.i in _NARROW:
            attribute.i = _DOUBLE
        elif attribute.HasField("t"):
            _widen_tensor(attribute.t)
        elif attribute.HasField("g"):
            _widen_graph(attribute.g)


def _widen_tensor(tensor: Any) -> None:
    if tensor.data_type in _NARROW:
        array = onnx.numpy_helper.to_array(tensor).astype("float64")
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
