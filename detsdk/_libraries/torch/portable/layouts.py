"""Noticing tensors in oneDNN's own layout, which reach its kernels whatever the lock has set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

was_used = False


def _to_mkldnn(original: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
    global was_used
    converted = original()
    was_used = True
    return converted


KERNELS: dict[str, Callable[..., Any]] = {"to_mkldnn": _to_mkldnn}
