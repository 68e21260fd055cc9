"""A session's graph as it is after some optimisation, and its nodes' names before that."""

from __future__ import annotations

import ast
import os
import tempfile
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from detsdk._contracts.layers import scope_in
from detsdk._python.modules import loaded

ort = loaded("onnxruntime")
onnx: Any = import_module("onnx")
SILENT = 4  # its errors arrive as exceptions too
_LEVELS = ort.GraphOptimizationLevel
#: With this set to 1, int8 weights become uint8 where their products could saturate.
UNSATURATED = "session.x64quantprecision"
_FOLDER = "session.model_external_initializers_file_folder_path"


def level_at(session: Any, depth: int) -> Any:
    """No optimisation; the session's own short of changing layouts; and all of its own."""
    own = session._sess.session_options.graph_optimization_level
    return min((_LEVELS.ORT_DISABLE_ALL, _LEVELS.ORT_ENABLE_EXTENDED, own)[depth], own, key=int)


def inputs_of(node: Any) -> Iterator[str]:
    """The tensors that a node reads, those of its branches and loop bodies included."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from inputs_of(inner)
        yield from (each.name for each in attribute.g.output)


class Graph:
    """The model that a session was made from, and the one that it runs."""

    def __init__(self, session: Any, level: Any) -> None:
        self.session, self.providers = session, session._sess.get_providers()
        self.original = _original(session)
        self.is_unsaturated = _entry(session, UNSATURATED) == "1"
        is_plain = level == _LEVELS.ORT_DISABLE_ALL
        self.model = self.original if is_plain else self._optimised(level)
        self._makers = {name: node for node in self.original.graph.node for name in node.output}
        self._order = {name: number for number, name in enumerate(self._makers)}
        graph = self.model.graph
        self._kept = {name for node in graph.node for name in node.output}
        self._weights = {each.name for each in self.original.graph.initializer}

    def _optimised(self, level: Any) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            options = ort.SessionOptions()
            options.graph_optimization_level, options.log_severity_level = level, SILENT
            options.optimized_model_filepath = path = os.path.join(folder, "model.onnx")
            options.intra_op_num_threads = 1
            # In a file of their own, the weights may be over protobuf's 2 GB.
            name = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(name, "weights")
            if self.original.ByteSize() < 2**31:
                source = self.original.SerializeToString()
            else:
                source = self.session._model_path
            skipped = getattr(self.session, "_disabled_optimizers", None)
            ort.InferenceSession(source, options, self.providers, disabled_optimizers=skipped)
            return onnx.load(path)

    def behind(self, node: Any) -> list[Any]:
        """The original nodes whose work a node does, in order. None if it has new tensors."""
        found, waiting = {}, [name for name in node.output if name in self._makers]
        while waiting:
            maker = self._makers[waiting.pop()]
            if maker.output[0] not in found:
                found[maker.output[0]] = maker
                waiting += [
                    e for e in inputs_of(maker) if e in self._makers and e not in self._kept
                ]
        return [found[each] for each in sorted(found, key=self._order.__getitem__)]

    def edge(self, nodes: list[Any]) -> tuple[str, ...]:
        """The tensors that enter some original nodes, without weights."""
        own = {name for node in nodes for name in node.output} | self._weights
        known = {*self._makers, *(each.name for each in self.original.graph.input)} - own
        return tuple(dict.fromkeys(e for node in nodes for e in inputs_of(node) if e in known))

    def names(self, node: Any) -> tuple[str, str]:
        """A node's name in a report, and the path of the layer that it was exported from."""
        nodes = [each for each in self.behind(node) if each.op_type not in _SIDELINES] or [node]
        shown = [_shown(each) for each in nodes]
        name = " + ".join(shown) if len(shown) <= 3 else f"{shown[0]} to {shown[-1]}"
        return name, _scope(nodes[-1])


_SIDELINES = ("Constant", "ConstantOfShape", "Identity", "QuantizeLinear", "DequantizeLinear")


def _entry(session: Any, name: str) -> str | None:
    try:
        return str(session.get_session_options().get_session_config_entry(name))
    except RuntimeError:  # it is not set
        return None


def _original(session: Any) -> Any:
    if session._model_path:
        return onnx.load(os.fspath(session._model_path), format="protobuf")
    model = onnx.load_from_string(session._model_bytes)
    onnx.load_external_data_for_model(model, _entry(session, _FOLDER) or os.getcwd())
    return model


def _shown(node: Any) -> str:
    name, scope = node.name or node.output[0], _scope(node)
    is_telling = not scope or scope.replace(".", "/") in name.replace(".", "/") or "/" in name
    return f"{name} ({node.op_type})" if is_telling else f"{name} ({node.op_type} in {scope})"


def _scope(node: Any) -> str:
    """Exporters note the path beside the node, or put it into its name."""
    for entry in getattr(node, "metadata_props", ()):
        if entry.key == "pkg.torch.onnx.name_scopes":
            return str(["", *ast.literal_eval(entry.value)][-2])
    return scope_in(node.name)
