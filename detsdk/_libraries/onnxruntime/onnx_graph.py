"""An ONNX model as a graph that can be cut, and back. It needs no runtime, so OpenCV shares it."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from detsdk._contracts.model import CheckSkippedError
from detsdk._contracts.scripts import Graph, Node, Source, Way, comment
from detsdk._python.modules import LazyModule

onnx: Any = LazyModule("onnx")
ONNX = "onnx"
_STANDARD = Way(
    "the standard",
    "ONNX's reference implementation",
    "return ReferenceEvaluator(model).run(None, arrays)",
    ("import onnx", "from onnx.reference import ReferenceEvaluator"),
)
_SHOWN = 12  # nodes, and the elements of a weight
_LARGEST = 2**31 - 2**20


def graph_of(source: str | bytes, feed: Mapping[str, Any]) -> Graph:
    """The model in a file or in bytes, with these inputs. An unnamed one is the first."""
    if importlib.util.find_spec("onnx") is None:
        raise CheckSkippedError("Cutting an ONNX model needs the onnx package: pip install onnx.")
    importlib.import_module("onnx")
    model = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source)
    return part_of(model, feed, [each.name for each in model.graph.output])


def part_of(model: Any, feed: Mapping[str, Any], outputs: Sequence[str]) -> Graph:
    """The nodes of a loaded model that lie between the values in `feed` and these."""
    graph, weights, nodes = model.graph, {}, []
    constants = {each.name: each for each in graph.initializer}
    first = next((each.name for each in graph.input if each.name not in constants), "")
    inputs = {name or first: np.array(each) for name, each in feed.items()}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        elif inputs.keys().isdisjoint(node.output):
            nodes.append(_node(node))
    for name, tensor in constants.items():
        array = onnx.numpy_helper.to_array(tensor)
        if array.dtype.kind not in "fiub" or array.dtype.isbuiltin != 1:  # it stays as it is
            nodes.insert(0, _node(onnx.helper.make_node("Constant", [], [name], value=tensor)))
        elif name not in inputs:
            weights[name] = array
    if sum(each.nbytes for each in weights.values()) > _LARGEST:
        raise CheckSkippedError("An ONNX model of over 2 GB cannot be cut.")
    frame = onnx.ModelProto(
        ir_version=max(model.ir_version, 4),  # before 4, each weight had to be an input too
        opset_import=model.opset_import,
        functions=model.functions,
    )
    write = functools.partial(_write, frame)
    return Graph(
        ONNX, _in_order(nodes), inputs, weights, tuple(outputs), write, standard=_STANDARD
    ).pruned()


def _in_order(nodes: list[Node]) -> tuple[Node, ...]:
    """The standard asks for this order, but runtimes accept any."""
    import graphlib

    makers = {name: at for at, node in enumerate(nodes) for name in node.outputs if name}
    needs = {at: [makers[e] for e in node.inputs if e in makers] for at, node in enumerate(nodes)}
    if all(other < at for at, others in needs.items() for other in others):
        return tuple(nodes)
    return tuple(nodes[at] for at in graphlib.TopologicalSorter(needs).static_order())


def _subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield graph
            yield from (inner for each in graph.node for inner in _subgraphs(each))


def _inner_names(node: Any) -> tuple[list[str], list[str]]:
    """The names that a node's subgraphs define, and those that they take from outside."""
    own, used = list[str](), list[str]()
    for graph in _subgraphs(node):
        own += (each.name for each in (*graph.input, *graph.initializer))
        own += (name for each in graph.node for name in each.output)
        used += (name for each in graph.node for name in each.input)
        used += (each.name for each in graph.output)
    defined = {"", *own}
    return own, [name for name in dict.fromkeys(used) if name not in defined]


def _node(node: Any) -> Node:
    groups = tuple(each.i for each in node.attribute if each.name == "group")
    inputs = (*node.input, *_inner_names(node)[1])
    has_values = node.domain not in ("", "com.microsoft") or any(
        each.HasField("t") or each.HasField("g") or each.floats or each.strings
        for each in node.attribute
    )
    return Node(node.op_type, inputs, tuple(node.output), node, groups, node.name, has_values)


def _proto(node: Node, arrays: Mapping[str, Any], number: int) -> Any:
    """The node under its new names. What exporters note, such as file names, is left out."""
    old = node.detail
    new = onnx.NodeProto(op_type=old.op_type, attribute=old.attribute, output=node.outputs)
    new.input.extend(node.inputs[: len(old.input)])
    new.name = f"node{number}"
    if old.domain:
        new.domain = old.domain
    for attribute in new.attribute:
        if attribute.name == "group":
            attribute.i = node.numbers[0]
        elif attribute.name == "kernel_shape" and node.kind == "Conv" and node.inputs[1] in arrays:
            attribute.ints[:] = arrays[node.inputs[1]].shape[2:]
    own, outer = _inner_names(old)
    names = {name: f"inner{number}_{at}" for at, name in enumerate(own) if name}
    names.update(zip(outer, node.inputs[len(old.input) :]))
    for graph in _subgraphs(new):
        for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            value.name = names.get(value.name, value.name)
        for each in graph.node:
            each.ClearField("doc_string")
            for listed in each.input, each.output:
                listed[:] = [names.get(name, name) for name in listed]
    return new


def _write(frame: Any, graph: Graph, name: str) -> Source:
    helper, arrays = onnx.helper, graph.arrays
    nodes = [_proto(node, arrays, number) for number, node in enumerate(graph.nodes)]
    inputs = []
    for key, x in graph.inputs.items():
        shape = [None, *x.shape[1:]] if graph.takes_any_batch and x.ndim else x.shape
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        inputs.append(helper.make_tensor_value_info(key, kind, shape))
    weights = [onnx.numpy_helper.from_array(x, key) for key, x in graph.weights.items()]
    model = onnx.ModelProto()
    model.CopyFrom(frame)
    outputs = [onnx.ValueInfoProto(name=key) for key in graph.outputs]
    model.graph.CopyFrom(helper.make_graph(nodes, name, inputs, outputs, weights))
    if not {each.name for each in model.functions} & {each.op_type for each in nodes}:
        model.ClearField("functions")
    with suppress(onnx.shape_inference.InferenceError):  # the runtime will refuse such a graph
        model = onnx.shape_inference.infer_shapes(model)  # optimisers look at shapes
    opsets = ", ".join(f"{each.domain} {each.version}".strip() for each in frame.opset_import)
    lines = [f"The graph in {name}.onnx, at opset {opsets}:"]
    lines += (f"  {key} = {_shown(x)}" for key, x in list(graph.weights.items())[:_SHOWN])
    lines += (f"  {_statement(each)}" for each in nodes[:_SHOWN])
    lines += ["  ..."] * (len(nodes) > _SHOWN)
    code = "\n".join([*map(comment, lines), f'{name} = str(HERE / "{name}.onnx")'])
    return Source(code, (), {f"{name}.onnx": model.SerializeToString()}, has_weights=True)


def _shown(array: Any) -> str:
    values = f" {' '.join(array.astype(str).flat)}" if array.size <= _SHOWN else ""
    return f"{array.dtype}{list(array.shape)}{values}"


def _statement(node: Any) -> str:
    parts = list(node.input)
    for each in node.attribute:
        is_large = each.HasField("g") or each.HasField("t")
        value = "..." if is_large else str(onnx.helper.get_attribute_value(each))[:60]
        parts.append(f"{each.name}={value}")
    return f"{', '.join(node.output)} = {node.op_type}({', '.join(parts)})"
