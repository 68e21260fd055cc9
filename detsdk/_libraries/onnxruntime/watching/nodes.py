"""Running a graph with one session for each node, so that every tensor can be seen and replaced."""

from __future__ import annotations

import functools
import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detsdk._contracts import rounding
from detsdk._contracts.layers import Computed, GraphNode, LayerCall, Shortcut, Watcher
from detsdk._contracts.rounding import Rounding
from detsdk._libraries.onnxruntime.watching import saturation
from detsdk._libraries.onnxruntime.watching.graphs import (
    SILENT,
    UNSATURATED,
    Graph,
    inputs_of,
    onnx,
    ort,
)

#: Given only weights, these give weights.
_PREPARING = ("Constant", "Identity", "Cast", "Transpose", "Reshape", "DequantizeLinear")
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")
#: These quantize their first input themselves.
_DYNAMIC = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")


class Nodes:
    """A graph's nodes, ready to run."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._stored = {each.name: each for each in graph.model.graph.initializer}
        self._nodes = _in_order(graph.model.graph.node)
        self._readers = defaultdict(list)
        for node in self._nodes:
            for name in inputs_of(node):
                self._readers[name].append(node)
        self._sessions: dict[Any, Any] = {}
        self._names = functools.cache(lambda number: graph.names(self._nodes[number]))
        self._samples: dict[str, list[tuple[str, Any]]] = {}
        # A CPU computes float16 in float32, and an optimised graph hides the weights' type.
        kinds = {each.data_type for each in graph.original.graph.initializer}
        self._is_widened = graph.model is not graph.original and onnx.TensorProto.FLOAT16 in kinds

    def run(self, names: Sequence[str], feed: Mapping[str, Any], watcher: Watcher) -> list[Any]:
        values, fixed = dict(feed), self._stored.keys() - feed.keys()
        for number, node in enumerate(self._nodes):
            given = {name: values[name] for name in inputs_of(node) if name in values}
            outputs = [name for name in node.output if name]
            is_exact = watcher.avoids_shortcuts or self._graph.is_unsaturated
            values.update(zip(outputs, self._outputs(number, given, is_exact=is_exact)))
            shortcut = None if is_exact else self._saturation(number, given, values)
            if node.op_type in _PREPARING and fixed.issuperset(inputs_of(node)):
                fixed.update(outputs)
                self._samples[outputs[0]] = self._prepared(node, values)
            else:
                for name in outputs:
                    computed = self._computed(number, name, values, given, fixed)
                    if (other := watcher.tell(replace(computed, shortcut=shortcut))) is not None:
                        values[name] = np.array(other, values[name].dtype)
            for name in given.keys() - names:
                if self._readers[name][-1] is node:
                    del values[name]
        return [self._value(name, values) for name in names]

    def _value(self, name: str, values: Mapping[str, Any]) -> Any:
        if name in values or name not in self._stored:
            return values.get(name)
        return onnx.numpy_helper.to_array(self._stored[name])

    def _saturation(self, number: int, given: Any, values: Mapping[str, Any]) -> Shortcut | None:
        node = self._nodes[number]
        if node.op_type not in saturation.KINDS or not (name := node.output[0]):
            return None
        both = values[name], self._outputs(number, given, is_exact=True)[0]
        floats = [self._floats(node, name, {**values, name: each})[0] for each in both]
        return saturation.between(*(both if floats[0] is None else floats))

    def _outputs(self, number: int, given: Mapping[str, Any], *, is_exact: bool) -> Any:
        is_exact &= self._nodes[number].op_type in saturation.KINDS
        key = number, is_exact, *given
        if key not in self._sessions:
            node, model, helper = self._nodes[number], self._graph.model, onnx.helper
            stored = dict.fromkeys(
                e for e in inputs_of(node) if e in self._stored and e not in given
            )
            graph = helper.make_graph(
                [node],
                "node",
                [_declared(name, value) for name, value in given.items()],
                [onnx.ValueInfoProto(name=name) for name in node.output if name],
                [self._stored[name] for name in stored],
            )
            single = helper.make_model(graph, opset_imports=model.opset_import)
            single.ir_version = max(model.ir_version, 4)
            single.functions.extend(model.functions)
            options = ort.SessionOptions()
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            if is_exact:
                options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
                options.add_session_config_entry(UNSATURATED, "1")
            options.log_severity_level, options.intra_op_num_threads = SILENT, 1
            options.enable_cpu_mem_arena = False
            source = single.SerializeToString()
            self._sessions[key] = ort.InferenceSession(source, options, self._graph.providers)
        return self._sessions[key].run(None, given)

    def _computed(
        self, number: int, name: str, values: Mapping[str, Any], given: Any, fixed: set[str]
    ) -> Computed:
        node, value = self._nodes[number], values[name]
        shown, scope = self._names(number)
        floats, found = self._floats(node, name, values)
        for each in inputs_of(node):
            if each in fixed and name == node.output[0]:
                found = found.with_weights(self._weight(each, node))
        if node.op_type in _DYNAMIC:
            found = found.quantizing(values[node.input[0]], 255)
        if self._is_widened and floats is not None:
            found = found.plus("float16", 2 * rounding.NOISE["float16"])

        def call() -> LayerCall:
            graph = self._graph
            nodes = graph.behind(node)
            outputs = tuple(filter(None, node.output))
            handle = GraphNode(
                graph.session, graph.original, graph.edge(nodes), outputs, tuple(nodes)
            )
            return LayerCall("onnxruntime", shown, handle, (), dict(given))

        keys = [(id(self), each) for each in inputs_of(node)]
        is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        return Computed(shown, scope, None, floats, found, (id(self), name), keys, call, is_float)

    def _floats(self, node: Any, name: str, values: Mapping[str, Any]) -> tuple[Any, Rounding]:
        """A tensor's values, which for a quantized one take the scale that its reader is given."""
        value = values[name]
        if not isinstance(value, np.ndarray):
            return None, Rounding()
        if value.dtype.kind == "f":
            wide = value.astype(np.promote_types(value.dtype, "float32"), copy=False)
            return wide, rounding.of_floats(value.dtype.name)
        is_quantizer = node.op_type in _QUANTIZERS
        if value.dtype.kind not in "iu" or value.itemsize > 2 or name != node.output[0]:
            return None, Rounding()
        if node.op_type == "DynamicQuantizeLinear":
            following = [node.output[1:3]]
        else:
            readers = [e for e in self._readers[name] if name in e.input]
            following = [e.input[list(e.input).index(name) + 1 :][:2] for e in readers]
            following += [node.input[1:3]] * is_quantizer + [node.input[-2:]]
        for names in following:
            scale, zero = (self._value(each, values) for each in [*names, "", ""][:2])
            if isinstance(scale, np.ndarray) and scale.size == 1 and scale.dtype.kind == "f":
                step, offset = np.float32(scale.item()), 0 if zero is None else zero.item()
                floats = (value.astype("float32") - np.float32(offset)) * step
                limits = np.iinfo(value.dtype)
                bounds = (limits.min - offset) * step, (limits.max - offset) * step
                source = self._value(node.input[0], values) if is_quantizer else None
                return floats, rounding.of_quantized(floats, step, bounds, source)
        return None, Rounding()

    def _prepared(self, node: Any, values: Mapping[str, Any]) -> list[tuple[str, Any]]:
        if node.op_type == "Constant":
            return _as_weight(values[node.output[0]])
        own = _as_weight(values[node.output[0]]) if node.op_type == "Cast" else []
        return own or self._weight(node.input[0], node)

    def _weight(self, name: str, reader: Any) -> list[tuple[str, Any]]:
        """A weight's type and some of its values, if it has been rounded."""
        if name not in self._samples:
            self._samples[name] = _as_weight(self._value(name, {}))
            if reader.op_type == "MatMulNBits" and name == reader.input[1]:
                bits = next((each.i for each in reader.attribute if each.name == "bits"), 4)
                # Each block is scaled to its own range, in which normal weights span a fifth.
                self._samples[name] = [(f"int{bits}", np.array([2**bits / 5]))]
        return self._samples[name]


def _as_weight(value: Any) -> list[tuple[str, Any]]:
    if not isinstance(value, np.ndarray) or not rounding.is_coarse(value.dtype.name):
        return []
    flat = value.reshape(-1)
    sample = flat[:: flat.size // rounding.SAMPLE | 1].astype("float64")
    if "int" not in value.dtype.name:
        return [(value.dtype.name, sample)]
    # Zero points, of which there is one or one for each channel, do not fill their range.
    if not sample.size or (value.ndim < 2 and np.ptp(sample) < 32):
        return []
    return [(value.dtype.name, sample - sample.mean())]


def _declared(name: str, value: Any) -> Any:
    helper = onnx.helper
    if isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("float32"))
        return helper.make_tensor_sequence_value_info(name, kind, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)


def _in_order(nodes: Sequence[Any]) -> list[Any]:
    """The nodes, each after those that it reads. ONNX Runtime does not insist on that."""
    nodes = list(nodes)
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    waits = [{makers[e] for e in inputs_of(node) if e in makers} for node in nodes]
    readers = defaultdict(list)
    for number, earlier in enumerate(waits):
        for each in earlier:
            readers[each].append(number)
    ready, found = [number for number, each in enumerate(waits) if not each], []
    while ready:
        found.append(number := heapq.heappop(ready))
        for reader in readers[number]:
            waits[reader].remove(number)
            if not waits[reader]:
                heapq.heappush(ready, reader)
    return [nodes[each] for each in found]
