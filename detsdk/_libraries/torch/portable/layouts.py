"""Noticing tensors in oneDNN's own layout, which reach its kernels whatever the lock has set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from detsdk._core import heritage

NAME = "to_mkldnn or optimize_for_inference"
WHY = "oneDNN's own convolutions follow the CPU's caches"
was_used = False


def _to_mkldnn(original: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
    global was_used
    converted = original()
    was_used = True
    if heritage.settings is not None and heritage.settings.portable:
        heritage.report_not_portable(NAME, WHY)
    return converted


KERNELS: dict[str, Callable[..., Any]] = {"to_mkldnn": _to_mkldnn}
