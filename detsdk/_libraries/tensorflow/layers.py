"""Watching TensorFlow's eager operations, which can be seen but not given other values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from detsdk._contracts import rounding
from detsdk._contracts.layers import Computed, Keys, LayerCall, Layers, Watcher
from detsdk._python.modules import loaded
from detsdk._python.wrappers import temporarily

tf = loaded("tensorflow")


class TensorFlowLayers(Layers):
    """The operations of TensorFlow."""

    @contextmanager
    def watching(self, objects: Sequence[Any], watcher: Watcher) -> Iterator[None]:
        keys = Keys()

        def after(kind: Any, inputs: Any, attrs: Any, outputs: Any, *_: Any, **more: Any) -> None:
            # A function that was traced before is one operation, with nothing to see inside.
            if not watcher.is_listening or more.get("graph") or not hasattr(tf.raw_ops, str(kind)):
                return
            scope = tf.get_current_name_scope().replace("/", ".")
            name = f"{scope} ({kind})" if scope else str(kind)
            sources = [keys.of(each) for each in inputs if tf.is_tensor(each)]
            call = partial(LayerCall, "tensorflow", name, getattr(tf.raw_ops, kind), tuple(inputs))
            with watcher.muted():
                for output in outputs or ():
                    wide = "float64" if output.dtype == tf.float64 else "float32"
                    values = np.asarray(output).astype(wide) if output.dtype.is_floating else None
                    found = rounding.of_floats(output.dtype.name)
                    key = keys.of(output)
                    watcher.tell(
                        Computed(name, scope, None, values, found, key, sources, call, False)
                    )

        callbacks = import_module("tensorflow.python.framework.op_callbacks")
        switch = tf.config.functions_run_eagerly, tf.config.run_functions_eagerly
        callbacks.add_op_callback(after)
        try:
            with temporarily(*switch, True):
                yield
        finally:
            callbacks.remove_op_callback(after)
