"""Watching the blocks of MXNet's models."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from detsdk._contracts.layer_reporter import LayerReporter
from detsdk._contracts.layers import Layers, Watcher
from detsdk._python.modules import loaded
from detsdk._python.wrappers import around, patched

mx = loaded("mxnet")


class _Reporter(LayerReporter):
    def is_array(self, value: Any) -> bool:
        return isinstance(value, mx.nd.NDArray)

    def to_numpy(self, array: Any) -> Any:
        return array.asnumpy()

    def like(self, array: Any, values: Any) -> Any:
        new = array.copy()
        new[...] = values.astype(array.dtype)
        return new

    def weights_of(self, layer: Any) -> Iterable[Any]:
        return [each.list_data()[0] for each in layer._reg_params.values()]

    def scope_of(self, layer: Any) -> str:
        return ""  # blocks are numbered through the whole process, so two models share no names


def _imperatively(original: Callable[..., Any], block: Any, /, *args: Any) -> Any:
    was_active, block._active = block._active, False
    try:
        return original(block, *args)
    finally:
        block._active = was_active


class MXNetLayers(Layers):
    """The blocks of MXNet."""

    def depths(self) -> int:
        return 2

    @contextmanager
    def watching(self, objects: Sequence[Any], watcher: Watcher) -> Iterator[None]:
        hybrid = mx.gluon.HybridBlock
        plain = (
            nullcontext() if watcher.depth else patched(hybrid, "forward", around(_imperatively))
        )
        with plain, _Reporter("mxnet", watcher).patching(mx.gluon.Block):
            yield
