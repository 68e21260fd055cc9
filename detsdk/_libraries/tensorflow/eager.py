"""TensorFlow's eager context, which is private and holds both its seed and its thread counts."""

from __future__ import annotations

from typing import Any

from detsdk._python.modules import loaded


def context() -> Any:
    return loaded("tensorflow.python.eager.context").context()


def has_run() -> bool:
    return context()._context_handle is not None
