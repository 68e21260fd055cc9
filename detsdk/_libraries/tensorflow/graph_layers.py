"""Running a traced or loaded function one node at a time, since it has no Python to run eagerly."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

from detsdk._python.modules import loaded

tf = loaded("tensorflow")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
#: Given a node, its inputs and one of its outputs, returns the tensor to go on with.
Visitor = Callable[[Any, Sequence[Any], Any], Any]


def run_nodes(graph: Any, args: Sequence[Any], visit: Visitor) -> list[Any]:
    """The outputs of a function's graph, with those of the functions that it calls run alike."""
    execute = import_module("tensorflow.python.eager.execute").quick_execute
    context = import_module("tensorflow.python.eager.context").context()
    values = {each.name: value for each, value in zip(graph.inputs, args)}
    nodes = [each for each in graph.get_operations() if each.type not in ("Placeholder", "NoOp")]
    last = {each.name: node for node in nodes for each in node.inputs}
    wanted = [each.name for each in graph.outputs]
    for node in nodes:
        inputs = [values[each.name] for each in node.inputs]
        if node.type == "Const":
            outputs = [tf.constant(tf.make_ndarray(node.get_attr("value")), node.outputs[0].dtype)]
        elif node.type == "Identity":
            outputs = inputs
        elif node.type in _CALLS:
            outputs = run_nodes(graph._get_function(node.get_attr("f").name).graph, inputs, visit)
        else:
            attributes = tuple(_attributes(node))
            outputs = execute(node.type, len(node.outputs), inputs, attributes, context) or []
            if node.type != "ReadVariableOp":
                outputs = [visit(node, inputs, each) for each in outputs]
        values.update(zip((each.name for each in node.outputs), outputs))
        for name in {each.name for each in node.inputs}.difference(wanted):
            if last[name] is node:
                del values[name]
    return [values[each] for each in wanted]


def _attributes(node: Any) -> Iterator[Any]:
    """Names and values in turn, as an eager operation takes them."""

    def eager(kind: str, value: Any) -> Any:
        if "shape" in kind:
            return tf.TensorShape(value)
        return value.as_datatype_enum if "type" in kind else getattr(value, "name", value)

    for each in node.op_def.attr:
        if each.name in node.node_def.attr:
            value = node.get_attr(each.name)
            yield each.name
            is_list = each.type.startswith("list")
            yield [eager(each.type, e) for e in value] if is_list else eager(each.type, value)
