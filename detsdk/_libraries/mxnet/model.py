"""Running MXNet's models in other ways."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from detsdk._contracts.model import (
    BackendPair,
    CheckSkippedError,
    Function,
    Model,
    Work,
)
from detsdk._libraries.mxnet.arrays import is_narrow
from detsdk._libraries.mxnet.weights import blocks_among, parameters_among
from detsdk._python.modules import loaded

mx = loaded("mxnet")
_NO_ONEDNN = {"MXNET_MKLDNN_ENABLED": "0", "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0"}


def _lend(stack: ExitStack, holder: Any) -> None:
    """Have the stack put an object's attributes back, with any graph that it has cached."""
    stack.callback(vars(holder).update, dict(vars(holder)))


def _changed(fn: Function, blocks: Sequence[Any], change: Callable[[ExitStack], None]) -> Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            for block in blocks:
                _lend(stack, block)
            change(stack)
            result = fn(*args, **kwargs)
            mx.nd.waitall()
            return result

    return run


def _hybridize(blocks: Sequence[Any], *, active: bool) -> None:
    for block in blocks:
        if isinstance(block, mx.gluon.SymbolBlock):
            raise CheckSkippedError("A SymbolBlock has only its graph.")
        if isinstance(block, mx.gluon.HybridBlock) and block._active != active:
            block.hybridize(active)


class MXNetModel(Model):
    """The models of MXNet."""

    def from_numpy(self, model: Any, array: Any) -> Any:
        return mx.nd.array(array, dtype=array.dtype) if isinstance(model, mx.gluon.Block) else None

    def as_input(self, model: Any, array: Any, dtype: str) -> Any:
        return mx.nd.array(array, dtype=array.dtype)

    def layers_among(self, objects: Sequence[Any]) -> Iterable[Any]:
        return blocks_among(objects)

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        return {np.dtype(each.dtype).name for each in parameters_among(objects)}

    def in_float64(self, work: Work, fn: Function) -> Function:
        blocks = blocks_among(work.objects)

        def change(stack: ExitStack) -> None:
            _hybridize(blocks, active=False)
            for parameter in parameters_among(work.objects):
                if is_narrow(parameter.dtype):
                    _lend(stack, parameter)
                    parameter.cast("float64")  # into new arrays

        return _changed(fn, blocks, change)

    def backends(self, work: Work) -> Iterator[BackendPair]:
        if mx.runtime.Features().is_enabled("MKLDNN"):
            yield BackendPair(("oneDNN", "native"), work.fn, work.in_child(_NO_ONEDNN))
        blocks = blocks_among(work.objects)
        if hybrid := [block for block in blocks if isinstance(block, mx.gluon.HybridBlock)]:
            graphs: list[bool] = []

            def noting(*args: Any, **kwargs: Any) -> Any:
                result = work.fn(*args, **kwargs)
                graphs.extend(block._cached_op is not None for block in hybrid)
                return result

            fast = _changed(noting, blocks, lambda _: _hybridize(hybrid, active=True))
            plain = _changed(work.fn, blocks, lambda _: _hybridize(hybrid, active=False))
            yield BackendPair(("hybridized", "imperative"), fast, plain, lambda: any(graphs))
