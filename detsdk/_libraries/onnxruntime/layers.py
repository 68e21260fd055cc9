"""Watching ONNX Runtime's sessions, each of which is stood in for by a run of its nodes."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from detsdk._contracts.layers import Layers, Watcher
from detsdk._contracts.model import CheckSkippedError
from detsdk._python.modules import loaded
from detsdk._python.wrappers import around, patched

ort = loaded("onnxruntime")


class OnnxRuntimeLayers(Layers):
    """The nodes of ONNX Runtime."""

    def depths(self) -> int:
        return 3

    def watching(self, objects: Sequence[Any], watcher: Watcher) -> AbstractContextManager[object]:
        def run(
            original: Callable[..., Any],
            session: Any,
            /,
            output_names: Any,
            input_feed: Any,
            run_options: Any = None,
        ) -> Any:
            # The session runs in any case, since it is what checks the inputs.
            outputs = original(session, output_names, input_feed, run_options)
            if not watcher.is_listening:
                return outputs
            if importlib.util.find_spec("onnx") is None:
                raise CheckSkippedError("Looking into an ONNX model needs the onnx package.")
            from detsdk._libraries.onnxruntime.watching import graphs, nodes

            level = graphs.level_at(session, watcher.depth)
            key = session, level, tuple(session._sess.get_providers())
            with watcher.muted():
                if key not in watcher.cache:
                    watcher.cache[key] = nodes.Nodes(graphs.Graph(session, level))
                feed = {name: _as_array(each) for name, each in input_feed.items()}
                names = output_names or [each.name for each in session.get_outputs()]
                return watcher.cache[key].run(names, feed, watcher)

        owner = next(each for each in ort.InferenceSession.__mro__ if "run" in vars(each))
        return patched(owner, "run", around(run))


def _as_array(value: Any) -> Any:
    return value.numpy() if isinstance(value, ort.OrtValue) else value
