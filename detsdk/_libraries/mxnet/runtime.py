"""MXNet's settings, for another thread count or another process."""

from __future__ import annotations

import copyreg
from typing import Any

from detsdk._contracts.runtime import Runtime
from detsdk._python.modules import loaded

mx = loaded("mxnet")


class MXNetRuntime(Runtime):
    """The process-wide settings of MXNet."""

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        # A cached graph is a handle, and a parameter refers weakly to its trainer.
        if isinstance(value, mx.gluon.HybridBlock) and not isinstance(value, mx.gluon.SymbolBlock):
            dropped = {"_cached_op": None, "_cached_graph": (), "_cached_op_args": list[Any]()}
        elif isinstance(value, mx.gluon.Parameter):
            dropped = {"_trainer": None}
        else:
            return None
        return copyreg.__newobj__, (type(value),), {**vars(value), **dropped}  # type: ignore[attr-defined]
