"""Keras's arrays: reading, saving and slicing them."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.arrays import Arrays, Saved, Unpacked
from detsdk._python.modules import loaded


def save_variable(variable: Any) -> Saved:
    """Save a variable of any backend."""
    return Saved.through_numpy(lambda: loaded("numpy").asarray(variable.numpy()), variable.assign)


def _save_optimizer(optimizer: Any) -> Saved:
    def variables() -> list[Any]:
        found = optimizer.variables
        return list(found() if callable(found) else found)  # a method in Keras 2

    saved = [save_variable(variable) for variable in variables()]

    def restore() -> bool:
        if len(variables()) != len(saved):
            raise TypeError("the first run built it; take one step before verify()")
        return sum(each.restore() for each in saved) > 0

    return Saved(restore)


class KerasArrays(Arrays):
    """The arrays of Keras."""

    def _is_variable(self, value: object) -> bool:
        return isinstance(value, getattr(loaded(self.library.module), "Variable", ()))

    def unpack(self, value: Any) -> Unpacked | None:
        return {"": value.value} if self._is_variable(value) else None

    def can_save(self, value: object) -> bool:
        optimizers = loaded(self.library.module).optimizers
        legacy = getattr(getattr(optimizers, "legacy", None), "Optimizer", ())  # Keras 2
        return self._is_variable(value) or isinstance(value, (optimizers.Optimizer, legacy))

    def save_value(self, value: Any) -> Saved:
        return save_variable(value) if self._is_variable(value) else _save_optimizer(value)
