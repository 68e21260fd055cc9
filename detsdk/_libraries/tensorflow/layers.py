"""Watching TensorFlow's operations. Only the nodes of a graph can be given other values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from detsdk._contracts import rounding
from detsdk._contracts.layers import Computed, Keys, LayerCall, Layers, Watcher, scope_in
from detsdk._libraries.tensorflow.graph_layers import run_nodes
from detsdk._python.modules import loaded
from detsdk._python.wrappers import around, patched, temporarily

tf = loaded("tensorflow")


class TensorFlowLayers(Layers):
    """The operations of TensorFlow."""

    @contextmanager
    def watching(self, objects: Sequence[Any], watcher: Watcher) -> Iterator[None]:
        keys = Keys()

        def told(kind: str, name: str, scope: str, inputs: Any, output: Any, is_node: bool) -> Any:
            sources = [keys.of(each) for each in inputs if tf.is_tensor(each)]
            operation = getattr(tf.raw_ops, kind, None)
            call = partial(LayerCall, "tensorflow", name, operation, tuple(inputs))
            wide = "float64" if output.dtype == tf.float64 else "float32"
            values = np.asarray(output).astype(wide) if output.dtype.is_floating else None
            found, key = rounding.of_floats(output.dtype.name), keys.of(output)
            other = watcher.tell(
                Computed(name, scope, None, values, found, key, sources, call, is_node)
            )
            if other is None:
                return output
            new = tf.constant(np.array(other, output.dtype.as_numpy_dtype))
            watcher.rename(key, keys.of(new))
            return new

        def after(kind: Any, inputs: Any, attrs: Any, outputs: Any, *_: Any, **more: Any) -> None:
            if not watcher.is_listening or more.get("graph") or not hasattr(tf.raw_ops, str(kind)):
                return
            scope = tf.get_current_name_scope().replace("/", ".")
            name = f"{scope} ({kind})" if scope else str(kind)
            with watcher.muted():
                for output in outputs or ():
                    told(kind, name, scope, inputs, output, False)

        def visit(node: Any, inputs: Sequence[Any], output: Any) -> Any:
            name = f"{node.name} ({node.type})"
            return told(node.type, name, scope_in(node.name), inputs, output, True)

        def call_graph(original: Callable[..., Any], function: Any, /, *args: Any) -> Any:
            if not (watcher.is_listening and tf.executing_eagerly()):
                return original(function, *args)
            with watcher.muted():
                return run_nodes(function.graph, args, visit)

        callbacks = import_module("tensorflow.python.framework.op_callbacks")
        functions = import_module("tensorflow.python.eager.polymorphic_function.atomic_function")
        switch = tf.config.functions_run_eagerly, tf.config.run_functions_eagerly
        graphs = patched(functions.AtomicFunction, "call_flat", around(call_graph))
        callbacks.add_op_callback(after)
        try:
            with temporarily(*switch, True), graphs:
                yield
        finally:
            callbacks.remove_op_callback(after)
