"""Watching OpenCV's nets. A net keeps its input, so it is asked for each tensor afterwards."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from detsdk._contracts import rounding
from detsdk._contracts.layers import Computed, GraphNode, LayerCall, Layers, Watcher, scope_in
from detsdk._libraries.opencv import model
from detsdk._python.modules import loaded
from detsdk._python.wrappers import before, patched

cv2 = loaded("cv2")
#: One layer in a dump of OpenCV 5's.
_LAYER = re.compile(
    r'// op #\d+\s+(\w+) \{\s+name: "(.*?)",.*?inputs: \[\n(.*?)^\s*\],\s+outputs: \[\n(.*?)^\s*\]',
    re.DOTALL | re.MULTILINE,
)
_TENSOR = re.compile(r'^\s*"(.*)",? //', re.MULTILINE)


class _Layer(NamedTuple):
    kind: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]


def _layers_of(net: Any) -> list[_Layer]:
    if found := _LAYER.findall(net.dump()):
        return [_Layer(kind, name, *map(_TENSOR.findall, lists)) for kind, name, *lists in found]
    # Before OpenCV 5, a layer's output has the layer's name, and its inputs are not told.
    return [_Layer(net.getLayer(e).type, e, [""], [e]) for e in net.getLayerNames()]


def _report(net: Any, watcher: Watcher) -> None:
    layers = _layers_of(net)
    is_old = any(layer.inputs == [""] for layer in layers)
    for layer in layers:
        name = f"{layer.name} ({layer.kind})"
        for output in layer.outputs:
            try:
                values = net.forward(output)
            except cv2.error:  # it was fused away, or this call has not run the net
                values = None
            is_float = values is not None and values.dtype.kind == "f"
            node = GraphNode(net, None, tuple(filter(None, layer.inputs)), (output,))
            call = LayerCall("opencv", name, node)
            watcher.tell(
                Computed(
                    *(name, scope_in(layer.name.removeprefix("onnx_node!")), None),
                    values.astype("float32") if is_float else None,
                    rounding.of_floats(values.dtype.name if is_float else ""),
                    (id(net), output),
                    [(id(net), each) for each in layer.inputs],
                    lambda call=call: call,  # type: ignore[misc]
                    can_replace=False,
                    is_whole_layer=is_old,
                )
            )


class OpenCVLayers(Layers):
    """The layers of OpenCV's nets."""

    @contextmanager
    def watching(self, objects: Sequence[Any], watcher: Watcher) -> Iterator[None]:
        waiting = model._nets(objects)

        def report(net: Any) -> None:
            if net in waiting:
                waiting.remove(net)
                _report(net, watcher)

        # A net that is set up for one call is asked while it still is.
        with patched(model, "_put_back", before(report)):
            yield
        for net in list(waiting):
            report(net)
