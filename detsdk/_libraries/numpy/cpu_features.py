"""The CPU's features as NumPy detects them. Run as a module, it prints them."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def umath() -> Any:
    is_old = import_module("numpy").__version__.startswith("1.")
    return import_module(f"numpy.{'core' if is_old else '_core'}._multiarray_umath")


def present() -> list[str]:
    """The features' names, for systems without /proc/cpuinfo. Empty if NumPy cannot say."""
    try:
        return [name for name, is_present in umath().__cpu_features__.items() if is_present]
    except (ImportError, AttributeError):
        return []


if __name__ == "__main__":
    print(*present())
