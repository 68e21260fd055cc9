"""Following MXNet while a program is traced."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from detsdk._contracts.tracing import Recorder, Tracing
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.wrappers import Function, patched

mx = loaded("mxnet")


class MXNetTracing(Tracing):
    """What a trace sees of MXNet."""

    gradient_methods = ("backward",)

    def compiled_name(self, callee: Any) -> str | None:
        is_hybrid = issubclass(type(callee), mx.gluon.HybridBlock)
        return "a hybridized block" if is_hybrid and callee._active else None

    def operations(self, recorder: Recorder) -> AbstractContextManager[None]:
        thread = thread_basics.get_ident()

        def tracing(original: Function) -> Function:
            def invoke(handle: Any, arrays: Any, keys: Any, values: Any, *rest: Any) -> Any:
                if recorder.is_busy() or thread != thread_basics.get_ident():
                    return original(handle, arrays, keys, values, *rest)
                name = sys._getframe(1).f_code.co_name
                is_random = "random" in name or "sample" in name or name == "Dropout"
                facts = {"is_partial": True} if is_random else {}
                token = recorder.pause()
                try:
                    inputs = [*arrays, *map(str, values)]
                    operation = recorder.begin_operation(f"mx.nd.{name}", inputs, facts)
                    result = original(handle, arrays, keys, values, *rest)
                    recorder.end_operation(operation, result if type(result) is list else [result])
                finally:
                    recorder.resume(token)
                return result

            return invoke

        if not thread_basics.is_main_thread():  # its engine serves one thread
            return nullcontext()
        # Every generated operator calls this function, which it finds in its own module.
        return patched(loaded("mxnet.ndarray.register"), "_imperative_invoke", tracing)
