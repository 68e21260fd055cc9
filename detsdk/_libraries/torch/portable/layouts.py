"""Noticing tensors in oneDNN's own layout, which reach its kernels whatever the lock has set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from detsdk._random import lock_state

NAME = "to_mkldnn or optimize_for_inference"
WHY = "oneDNN's own convolutions follow the CPU's caches"
was_used = False


def _to_mkldnn(original: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
    global was_used
    converted = original()
    was_used = True
    if lock_state.settings is not None and lock_state.settings.portable:
        lock_state.report_not_portable(NAME, WHY)
    return converted


KERNELS: dict[str, Callable[..., Any]] = {"to_mkldnn": _to_mkldnn}
