"""MXNet's work as a list of its operators, and the ways to run those in a script."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from detsdk._contracts.call_graph import Arguments, CallRecorder
from detsdk._contracts.model import Function
from detsdk._contracts.scripts import (
    AS_IT_IS,
    PICKLED,
    THREAD_COUNTS,
    WIDENED,
    Graph,
    Scripts,
    Source,
    Way,
)
from detsdk._libraries.mxnet.weights import blocks_among
from detsdk._python.modules import loaded
from detsdk._python.wrappers import around, patched

mx = loaded("mxnet")
_IMPORTS = ("import mxnet as mx",)
_VARIABLES = ("MXNET_SAFE_ACCUMULATION", "MXNET_MKLDNN_ENABLED", "OMP_NUM_THREADS")
_ARRAYS = "inputs = {name: mx.nd.array(x, dtype=x.dtype) for name, x in arrays.items()}\n"
_IMPERATIVE = _ARRAYS + "return [y.asnumpy() for y in model(**inputs)]"
_HYBRIDIZED = f"""{_ARRAYS}\
symbols = {{name: mx.sym.var(name) for name in inputs}}
block = mx.gluon.SymbolBlock(model(**symbols, F=mx.sym), list(symbols.values()))
outputs = block(*inputs.values())
return [y.asnumpy() for y in (outputs if isinstance(outputs, list) else [outputs])]"""


class _Recorder(CallRecorder):
    form, imports, parameters = "mxnet", _IMPORTS, ("F=mx.nd",)
    _is_busy = False

    def is_array(self, value: Any) -> bool:
        return isinstance(value, mx.nd.NDArray)

    def to_numpy(self, array: Any) -> Any:
        return self._unwatched(array.asnumpy)

    def _unwatched(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        was_busy, self._is_busy = self._is_busy, True
        try:
            return function(*args, **kwargs)
        finally:
            self._is_busy = was_busy

    def invoking(self, original: Function) -> Function:
        def invoke(handle: Any, arrays: Any, keys: Any, values: Any, out: Any, *rest: Any) -> Any:
            if self._is_busy:
                return original(handle, arrays, keys, values, out, *rest)
            kind, arguments = sys._getframe(1).f_code.co_name, Arguments(self)
            homes = [e for e in ("", "_internal", "contrib", "linalg") if hasattr(_nd(e), kind)]
            settings = {key: value for key, value in zip(keys, values) if key != "ctx"}
            path = ".".join(filter(None, ["F", *homes[:1], kind]))
            text = f"{path}({arguments.listed(arrays, settings)})"
            arguments.obstacle = arguments.obstacle or ("" if homes else "it has no public name")
            result = original(handle, arrays, keys, values, out, *rest)
            self.add(kind, text, arguments, result)
            return result

        return invoke

    def method(self, original: Function, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        """One of the methods that go to the engine without an operator."""
        if self._is_busy:
            return original(array, *args, **kwargs)
        kind, arguments = original.__name__, Arguments(self)
        if kind == "asnumpy":
            self.read_out.append(self.name_of(array))
        text = f"{arguments.text(array)}.{kind}({arguments.listed(args, kwargs)})"
        result = self._unwatched(original, array, *args, **kwargs)
        if kind == "reshape" and not kwargs and len(args) > 1:  # a symbol takes only one
            arguments = Arguments(self)
            text = f"{arguments.text(array)}.reshape({arguments.text(args)})"
        self.add(kind, text, arguments, result, [array] if kind == "__setitem__" else [])
        return result


def _nd(module: str) -> Any:
    return getattr(mx.nd, module) if module else mx.nd


class MXNetScripts(Scripts):
    """MXNet in a script."""

    def graphs_of(self, call: Callable[[], Any], objects: Sequence[Any]) -> Iterable[Graph]:
        recorder, register = _Recorder(), loaded("mxnet.ndarray.register")
        with ExitStack() as stack:
            for block in blocks_among(objects):
                if getattr(block, "_active", False):
                    stack.callback(setattr, block, "_active", True)
                    block._active = False
            stack.enter_context(patched(register, "_imperative_invoke", recorder.invoking))
            for name in "reshape", "__getitem__", "__setitem__", "asnumpy":
                stack.enter_context(patched(mx.nd.NDArray, name, around(recorder.method)))
            result = call()
        return recorder.graphs(result)

    def ways(self, form: str, objects: Sequence[Any]) -> Iterator[Way]:
        if form not in ("mxnet", PICKLED):
            return
        own = {name: os.environ[name] for name in _VARIABLES if name in os.environ}

        def way(name: str, body: str = _IMPERATIVE, **variables: str) -> Way:
            title = "MXNet" if name == AS_IT_IS else f"MXNet, {name}"
            is_plain = name in ("float64", "native")
            return Way(name, title, body, _IMPORTS, {**own, **variables}, is_plain)

        yield from map(way, (AS_IT_IS, "oneDNN", "imperative"))
        yield way("hybridized", _HYBRIDIZED)
        yield way("float64", WIDENED + _IMPERATIVE)
        yield way("native", MXNET_MKLDNN_ENABLED="0")
        yield from (way(name, OMP_NUM_THREADS=str(count)) for name, count in THREAD_COUNTS.items())

    def conversion(self, value: Any) -> Source | None:
        is_own = isinstance(value, mx.nd.NDArray)
        return Source("mx.nd.array({0}, dtype={0}.dtype)", _IMPORTS) if is_own else None
