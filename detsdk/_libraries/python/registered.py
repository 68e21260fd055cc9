"""The generators that the program has passed to register()."""

from __future__ import annotations

from typing import Any, NamedTuple

from detsdk._contracts.controls import Control, ControlStatus, Undo, in_order
from detsdk._random import managed, scopes
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator
from detsdk.errors import DetsdkError, UnsavableError

_ACCESSORS = ("getstate", "setstate"), ("get_state", "set_state"), ("state_dict", "load_state_dict")


class Custom(ManagedGenerator):
    """Any object with `seed(int)`, and perhaps a pair of methods for its state."""

    def __init__(self, name: str, generator: Any) -> None:
        super().__init__(name)
        self._generator = generator
        pairs = ([getattr(generator, method, None) for method in pair] for pair in _ACCESSORS)
        self._accessors: list[Any] = next((pair for pair in pairs if all(map(callable, pair))), [])

    def reseed(self, key: Key) -> None:
        self._generator.seed(key.short(self.name))

    def get_state(self) -> Any:
        import copy

        if not self._accessors:
            raise UnsavableError("it has no getstate() and setstate()")
        return copy.deepcopy(self._accessors[0]())

    def set_state(self, state: Any) -> None:
        import copy

        self._accessors[1](copy.deepcopy(state))


class Entry(NamedTuple):
    generator: object
    stream: ManagedGenerator
    #: For one that keeps the program's own seed: puts it back to where it was registered.
    rewind: Undo | None


entries: dict[str, Entry] = {}


def start(entry: Entry) -> None:
    """Seed it as a lock does, if one is active. Like the global streams, ranks share it."""
    process = scopes.root()
    if process is None or not Registered.is_on:
        return
    if entry.rewind is not None:
        entry.rewind()
    else:
        entry.stream.reseed(process.key or Key.of(process.name, "registered"))
        entry.stream.set_explicit(False)
    managed.active[entry.stream.name] = entry.stream


class Registered(Control):
    is_on = False

    def __init__(self) -> None:
        super().__init__(
            "python.registered",
        )

    def apply(self) -> Undo:
        undo = in_order([*(each.stream.saved() for each in entries.values()), _turn(True)])
        try:
            for entry in entries.values():
                start(entry)
        except Exception as error:
            undo()
            raise DetsdkError(f"{entry.stream.name} refused its seed: {error!r}") from error
        return undo

    def withdraw(self) -> Undo:
        return _turn(False)

    def read(self) -> ControlStatus:
        return ControlStatus("applied", f"{len(entries)} registered")


def _turn(is_on: bool) -> Undo:
    was_on, Registered.is_on = Registered.is_on, is_on
    for name, entry in entries.items():
        managed.active.pop(name, None)
        if is_on:
            managed.active[name] = entry.stream
    return lambda: _turn(was_on)
