"""Generators that the lock seeds again in each child, and that a snapshot saves."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch, PatchWithAliases
from detsdk._random import lock_state, scopes
from detsdk._random.keys import Key
from detsdk._random.state_codec import decode, encode
from detsdk.errors import Message, UnsavableError, describe


class ManagedGenerator(ABC):
    #: Whether each thread has a generator of its own.
    per_thread = False
    #: Whether a forked child would, without the lock, go on with a copy of it.
    is_inherited = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._is_explicit = False
        self._last_seed = ""

    @abstractmethod
    def reseed(self, key: Key) -> None: ...

    @abstractmethod
    def get_state(self) -> Any:
        """Numbers, text, bytes and arrays, in lists, tuples and dicts. Raises UnsavableError."""

    def set_state(self, state: Any) -> None:
        raise UnsavableError(f"{self.name} cannot be restored")

    def is_explicit(self) -> bool:
        """Whether the program has given it a seed since the lock did."""
        return self._is_explicit

    def set_explicit(self, is_explicit: bool) -> None:
        self._is_explicit = is_explicit

    def watch(self) -> Iterable[Change]:
        """Install what `is_explicit` needs."""
        return ()

    def before_fork(self) -> None:  # noqa: B027
        """In the parent."""

    def after_fork(self) -> None:  # noqa: B027
        """In the child, before `reseed`."""

    def dump(self) -> dict[str, Any]:
        """Its entry in a snapshot."""
        return {"state": encode(self.get_state()), "explicit": self.is_explicit()}

    def load(self, entry: Mapping[str, Any]) -> None:
        self.set_state(decode(entry["state"]))
        self.set_explicit(entry["explicit"])

    def saved(self) -> Callable[[], object]:
        """What puts it back to where it is now, as far as it can be saved."""
        is_explicit = self.is_explicit()
        try:
            state = self.get_state()
        except UnsavableError:
            return lambda: self.set_explicit(is_explicit)

        def restore() -> None:
            self.set_state(state)
            self.set_explicit(is_explicit)

        return restore

    def position(self) -> str:
        """A digest of where it stands, or else of the last seed that the program gave it."""
        try:
            return Key.of(repr(encode(self.get_state()))).series
        except UnsavableError:
            return Key.of(self._last_seed).series


#: The generators that the lock has seeded, by name.
active: dict[str, ManagedGenerator] = {}


def saved_explicit(stream: ManagedGenerator) -> Callable[[], None]:
    return functools.partial(stream.set_explicit, stream.is_explicit())


def activate(stream: ManagedGenerator) -> Callable[[], None]:
    """Take charge of a generator that has just been given the plain seed."""
    undo, changes = withdraw(stream.name), list(stream.watch())
    active[stream.name] = stream
    stream.set_explicit(False)
    process = scopes.root()
    if process and (key := (stream.per_thread and scopes.thread_key()) or process.key):
        reseed(key, [stream])

    def deactivate() -> None:
        for change in changes:
            change.undo()
        undo()

    return deactivate


def load_waiting() -> None:
    """Give the libraries that have just been imported what an earlier restore() holds for them."""
    waiting = process.waiting if (process := scopes.root()) else {}
    for name in [name for name in waiting if name in active]:
        try:
            active[name].load(waiting.pop(name))
        except Exception as error:  # noqa: BLE001  # raising would leave the import half done
            text = f"{name} refuses the state that restore() kept for it: {describe(error)}."
            lock_state.report_problem(Message(text, code="state-not-restored"), strict=False)


def withdraw(name: str) -> Callable[[], None]:
    before = active.pop(name, None)

    def undo() -> None:
        active.pop(name, None)
        if before is not None:
            active[name] = before

    return undo


def explicit() -> list[ManagedGenerator]:
    return [stream for stream in list(active.values()) if stream.is_explicit()]


def others(than: Iterable[ManagedGenerator]) -> list[ManagedGenerator]:
    names = {stream.name for stream in than}
    return [stream for name, stream in list(active.items()) if name not in names]


def reseed(
    key: Key, streams: Iterable[ManagedGenerator], positions: Mapping[str, str] | None = None
) -> None:
    """A stream that has a position also follows that, and so the program's own seed."""
    for stream in streams:
        position = positions and positions.get(stream.name)
        try:
            stream.reseed(Key.of(key.series, position, number=key.number) if position else key)
            stream.set_explicit(False)
        except Exception as error:  # noqa: BLE001  # the program's thread or task must still run
            text = f"{stream.name} could not be given a stream of its own: {describe(error)}."
            lock_state.report_problem(Message(text, code="generator-not-seeded"), strict=False)


class SeedOnly(ManagedGenerator):
    """A global generator that its library lets be seeded, and neither read nor restored."""

    def __init__(
        self, name: str, module: str, function: str, *, convert: Callable[[int], int] = int
    ) -> None:
        super().__init__(name)
        self._module, self._function, self._convert = module, function, convert
        self._marks = thread_basics.local() if self.per_thread else self

    def put(self, seed: int) -> None:
        """Without counting as the program's own seed."""
        was_explicit, last_seed = self.is_explicit(), self._last_seed
        getattr(loaded(self._module), self._function)(self._convert(seed))
        self.set_explicit(was_explicit)
        self._last_seed = last_seed

    def reseed(self, key: Key) -> None:
        self.put(key.short(self.name))

    def get_state(self) -> Any:
        raise UnsavableError("the library cannot save its generator")

    def is_explicit(self) -> bool:
        return bool(vars(self._marks).get("_is_explicit"))

    def set_explicit(self, is_explicit: bool) -> None:
        vars(self._marks)["_is_explicit"] = is_explicit

    def watch(self) -> list[Patch]:
        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(original)
            def seed(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                self.set_explicit(True)
                self._last_seed = repr((args, kwargs))
                return result

            seed.__module__, seed.__qualname__ = self._module, self._function  # for pickle
            return seed

        return [PatchWithAliases(loaded(self._module), self._function, wrap)]
