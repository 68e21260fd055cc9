"""The caller's arguments, as they were, for each run and afterwards."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from detsdk._python.objects import type_name
from detsdk._verify.calls.state.donated_arrays import with_disposable_copies
from detsdk._verify.calls.state.saving import Saver
from detsdk.errors import UsageError


class Inputs:
    """Lends a call its arguments, and undoes what it does to them."""

    def __init__(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> None:
        self.args, self.kwargs = args, dict(kwargs)
        self._saver, self._copies = Saver(), ExitStack()
        named = [*enumerate(args, 1), *self.kwargs.items()]
        self._saved = {
            f"{name!r} ({type_name(value)})": self._saver.save(value) for name, value in named
        }
        self._changed: dict[str, None] = {}
        self._is_lent = False

    def fresh(self) -> tuple[tuple[object, ...], dict[str, object]]:
        """The arguments as they were at first."""
        self.restore()
        if any(file.closed for file in self._saver.files):
            raise UsageError(
                "The function closes a file among its arguments, so it cannot run again. "
                "Pass a path or bytes, and open the file inside it.",
                code="used-up-argument",
            )
        self._is_lent = True
        args, kwargs = with_disposable_copies((self.args, dict(self.kwargs)), self._copies)
        return args, kwargs

    def restore(self) -> None:
        """Put the arguments back, if they have been lent since."""
        if self._is_lent:
            self._is_lent = False
            self._copies.close()
            changed = [name for name, saved in self._saved.items() if self._saver.restore(saved)]
            self._changed.update(dict.fromkeys(changed))

    def notes(self) -> Iterator[str]:
        """What the report should say about the arguments."""
        if self._changed:
            names = ", ".join(self._changed)
            yield f"Changed by the function, and put back after each run: argument {names}."
        for name, reason in self._saver.shared.items():
            yield f"All runs shared one {name} in the arguments; it cannot be put back ({reason})."
