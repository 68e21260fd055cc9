"""The caller's arguments, as they were, for each run and afterwards."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from detsdk._python.objects import type_name
from detsdk._verify.calls.state.donated_arrays import StandIns
from detsdk._verify.calls.state.saving import Saver
from detsdk.errors import UsageError


class Inputs:
    def __init__(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        self.args, self.kwargs = args, dict(kwargs)
        self._saver, self._stand_ins = Saver(), StandIns()
        named = [*enumerate(args, 1), *self.kwargs.items()]
        self._saved = {
            f"{name!r} ({type_name(value)})": self._saver.save(value) for name, value in named
        }
        self._changed: dict[str, None] = {}
        self._is_lent = False

    def fresh(self) -> tuple[tuple[object, ...], dict[str, object]]:
        self.restore()
        if any(file.closed for file in self._saver.files):
            raise UsageError(
                "The function closes a file among its arguments, so it cannot run again. "
                "Pass a path or bytes, and open the file inside it."
            )
        self._is_lent = True
        args, kwargs = self._stand_ins.put_into((self.args, dict(self.kwargs)))
        return args, kwargs

    def restore(self) -> None:
        if not self._is_lent:
            return
        self._is_lent = False
        self._stand_ins.take_out()
        for name, parts in self._saved.items():
            for value, saved in reversed(parts):  # an object may be rebuilt from its parts
                try:
                    if saved.restore():
                        self._changed[name] = None
                except Exception as error:  # noqa: BLE001  # notes() carries it
                    self._saver.share(value, error)

    def notes(self) -> Iterator[str]:
        if self._changed:
            names = ", ".join(self._changed)
            yield f"Changed by the function, and put back after each run: argument {names}."
        for name, reason in self._saver.shared.items():
            yield f"All runs shared a {name} in the arguments, which cannot be put back ({reason})."
