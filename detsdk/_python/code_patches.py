"""Stepping into a function itself, which reaches every variable that already holds it."""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any

from detsdk._python.patches import Wrap


def forwarding(*args: Any, _detsdk_call: Any, **kwargs: Any) -> Any:
    """Lends its code to the patched functions."""
    return _detsdk_call(*args, **kwargs)


class CodePatch:
    """Makes a function without a closure call `wrap(original)`. It stays the same object."""

    def __init__(self, function: FunctionType, wrap: Wrap) -> None:
        self._function, self._attributes = function, dict(vars(function))
        #: A copy of the function as it was.
        self.original = FunctionType(function.__code__, function.__globals__)
        self.original.__defaults__ = function.__defaults__
        self.original.__kwdefaults__ = function.__kwdefaults__
        functools.update_wrapper(self.original, function)
        self.original.__dict__ = dict(self._attributes)
        # In this order, another thread can call it meanwhile.
        function.__kwdefaults__ = {
            **(function.__kwdefaults__ or {}),
            "_detsdk_call": wrap(self.original),
        }
        function.__code__ = forwarding.__code__
        vars(function)["__wrapped__"] = self.original  # for its signature and its source

    def in_place(self) -> bool:
        return self._function.__code__ is forwarding.__code__

    def undo(self) -> None:
        self._function.__code__ = self.original.__code__
        self._function.__kwdefaults__ = self.original.__kwdefaults__
        self._function.__dict__ = self._attributes
