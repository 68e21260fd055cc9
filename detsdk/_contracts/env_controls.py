"""Controls that are environment variables."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import ClassVar

from detsdk._contracts.controls import (
    Control,
    ControlStatus,
    IrreversibleError,
    Undo,
    changed_since,
)
from detsdk._system.environ import export, saved_variable, users_value


class EnvControl(Control):
    """Exports variables, keeping any value of the user's that `accepts` allows."""

    early = True

    def __init__(
        self,
        name: str,
        summary: str,
        values: Mapping[str, str],
        *,
        accepts: Callable[[str], bool] = lambda value: False,
        group: str | None = None,
    ) -> None:
        super().__init__(name, summary, group=group)
        self.values = values
        self._accepts = accepts

    def is_fine(self, name: str, value: str | None) -> bool:
        if value is None:
            return False
        return value.lower() == self.values[name].lower() or self._accepts(value)

    def apply(self) -> Undo:
        undos = [saved_variable(name) for name in self.values]
        conflicts = []
        for name, wanted in self.values.items():
            if self.is_fine(name, os.environ.get(name)):
                continue
            if users_value(name):
                conflicts.append(f"{name} was {users_value(name)!r}, and is now {wanted!r}")
            export(name, wanted)
        self.conflict = "; ".join(conflicts)
        return lambda: [undo() for undo in undos]

    def read(self) -> ControlStatus:
        for name, wanted in self.values.items():
            value = os.environ.get(name)
            if not self.is_fine(name, value):
                return changed_since(_assignment(name, value), wanted, self.name)
        first, *others = self.values
        more = f" and {len(others)} more" if others else ""
        return ControlStatus("applied", _assignment(first, os.environ[first]) + more)


class ReadOnceEnvControl(EnvControl):
    """A variable that its library reads once, so that a later change does nothing."""

    # What each library saw. It outlives any one lock, or a second lock() would claim success.
    _seen: ClassVar[dict[str, str | None]] = {}

    def __init__(
        self,
        name: str,
        summary: str,
        variable: str,
        value: str,
        *,
        was_read: Callable[[], bool],
        deadline: str,
        fallback: Callable[[], str | None] = lambda: None,
        accepts: Callable[[str], bool] = lambda value: False,
        group: str | None = None,
        insist: bool = True,
    ) -> None:
        """`fallback` gives the value that the library acts on when the variable is not set.

        Without `insist`, coming too late is only a notice.
        """
        super().__init__(name, summary, {variable: value}, accepts=accepts, group=group)
        self.variable, self._insist = variable, insist
        self._was_read, self._deadline, self._fallback = was_read, deadline, fallback

    def _in_effect(self) -> str | None:
        return os.environ.get(self.variable) or self._fallback()

    def before_any_change(self) -> None:
        if self.name not in self._seen and self._was_read():
            self._seen[self.name] = self._in_effect()

    def apply(self) -> Undo:
        restore = super().apply()

        def undo() -> None:
            self.before_any_change()
            restore()
            seen = self._seen.get(self.name, self._in_effect())
            if seen != self._in_effect():
                kept = f"the library has read {_assignment(self.variable, seen)} and keeps it"
                raise IrreversibleError(kept, quiet=self.group is None)

        return undo

    def read(self) -> ControlStatus:
        if self.name in self._seen and not self.is_fine(self.variable, self._seen[self.name]):
            seen = _assignment(self.variable, self._seen[self.name])
            cure = f"call lock() before {self._deadline}"
            return ControlStatus("too-late", seen, cure, notice=not self._insist)
        return super().read()


def _assignment(name: str, value: str | None) -> str:
    return f"{name} unset" if value is None else f"{name}={value}"
