"""MXNet and Gluon."""

from __future__ import annotations

import copyreg
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np

from detsdk._contracts.harness import (
    BackendPair,
    CheckSkippedError,
    Function,
    Harness,
    OnLayer,
    Work,
    reporting_calls,
)
from detsdk._python.modules import loaded

mx = loaded("mxnet")
_NO_ONEDNN = {"MXNET_MKLDNN_ENABLED": "0", "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0"}


def _blocks(objects: Sequence[Any]) -> list[Any]:
    found: list[Any] = []
    for each in objects:
        if issubclass(type(each), mx.gluon.Block):
            each.apply(found.append)
    return list({id(block): block for block in found}.values())


def _parameters(objects: Sequence[Any]) -> list[Any]:
    found = (each for block in _blocks(objects) for each in block.params.values())
    return list({id(each): each for each in found if each._data}.values())


def _lend(stack: ExitStack, holder: Any) -> None:
    """Its attributes go back as they were, with any graph that it has cached."""
    kept = dict(vars(holder))
    stack.callback(vars(holder).update, kept)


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


def _is_narrow(dtype: Any) -> bool:
    return np.dtype(dtype).name in ("float16", "float32")


class MXNet(Harness):
    can_change_threads = False

    def from_numpy(self, model: Any, array: Any) -> Any:
        return mx.nd.array(array, dtype=array.dtype) if isinstance(model, mx.gluon.Block) else None

    def state_of(self, objects: Sequence[Any]) -> Iterator[Any]:
        return (array for each in _parameters(objects) for array in each.list_data())

    def layers_among(self, objects: Sequence[Any]) -> Iterable[Any]:
        return _blocks(objects)

    def watching_layers(
        self, objects: Sequence[Any], on_layer: OnLayer
    ) -> AbstractContextManager[object]:
        return reporting_calls(mx.gluon.Block, on_layer)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, mx.nd.NDArray) and value.stype == "default"

    def take(self, array: Any, rows: Sequence[int], axis: int) -> Any:
        make = mx.np.array if isinstance(array, mx.np.ndarray) else mx.nd.array
        return make(array.asnumpy().take(rows, axis), ctx=array.context, dtype=array.dtype)

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        if isinstance(arrays[0], mx.np.ndarray):
            return mx.np.concatenate(list(arrays), axis)
        return mx.nd.concat(*arrays, dim=axis)

    def widened(self, array: Any) -> Any:
        return array.astype("float64") if _is_narrow(array.dtype) else array

    def precisions(self, objects: Sequence[Any]) -> Iterable[str]:
        return {np.dtype(each.dtype).name for each in _parameters(objects)}

    def in_float64(self, work: Work, fn: Function) -> Function:
        blocks = _blocks(work.objects)

        def change(stack: ExitStack) -> None:
            _hybridize(blocks, active=False)
            for parameter in _parameters(work.objects):
                if _is_narrow(parameter.dtype):
                    _lend(stack, parameter)
                    parameter.cast("float64")  # into new arrays

        return _changed(fn, blocks, change)

    def backends(self, work: Work) -> Iterator[BackendPair]:
        if mx.runtime.Features().is_enabled("MKLDNN"):
            yield BackendPair(("oneDNN", "native"), work.fn, work.in_child(_NO_ONEDNN))
        blocks = _blocks(work.objects)
        if hybrid := [block for block in blocks if isinstance(block, mx.gluon.HybridBlock)]:
            graphs: list[bool] = []

            def noting(*args: Any, **kwargs: Any) -> Any:
                result = work.fn(*args, **kwargs)
                graphs.extend(block._cached_op is not None for block in hybrid)
                return result

            fast = _changed(noting, blocks, lambda _: _hybridize(hybrid, active=True))
            plain = _changed(work.fn, blocks, lambda _: _hybridize(hybrid, active=False))
            yield BackendPair(("hybridized", "imperative"), fast, plain, lambda: any(graphs))

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        # A cached graph is a handle, and a parameter refers weakly to its trainer.
        if isinstance(value, mx.gluon.HybridBlock) and not isinstance(value, mx.gluon.SymbolBlock):
            dropped: dict[str, Any] = {
                "_cached_op": None,
                "_cached_graph": (),
                "_cached_op_args": [],
            }
        elif isinstance(value, mx.gluon.Parameter):
            dropped = {"_trainer": None}
        else:
            return None
        return copyreg.__newobj__, (type(value),), {**vars(value), **dropped}  # type: ignore[attr-defined]


HARNESS = MXNet()
