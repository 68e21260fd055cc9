"""Generators that the lock seeds again in each child, and that a snapshot saves."""

from __future__ import annotations

import base64  # noqa: F401  # for `state_codec`, as `LateModule` asks
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, LateModule, Patch, PatchWithAliases
from detsdk._random import lock_state, scopes
from detsdk._random.keys import Key
from detsdk.errors import Message, UnsavableError, describe

if TYPE_CHECKING:
    from detsdk._random import state_codec as state_codec
else:

    @LateModule
    def state_codec():
        from detsdk._random import state_codec

        return state_codec


def digest_of_words(words: Sequence[int], *rest: object) -> int:
    """A quick `state_digest` of a Mersenne Twister's 32-bit words, and of a few plain values."""
    import struct

    from xxhash import xxh3_64_intdigest

    return xxh3_64_intdigest(struct.pack(f"<{len(words)}I", *words) + repr(rest).encode())


class ManagedGenerator(ABC):
    """detsdk's handle on one generator, by which it is seeded, saved and restored."""

    #: Whether each thread has a generator of its own.
    per_thread = False
    #: Whether a forked child would, without the lock, go on with a copy of it.
    is_inherited = True

    def __init__(self, name: str) -> None:
        self.name = name
        self._is_user_seeded = False
        self._last_seed = ""

    @abstractmethod
    def reseed(self, key: Key) -> None:
        """Start the stream that a key names."""

    @abstractmethod
    def get_state(self) -> Any:
        """Return its state as plain data and arrays, or raise UnsavableError."""

    def set_state(self, state: Any) -> None:
        """Go back to what `get_state` returned."""
        raise UnsavableError(f"{self.name} cannot be restored")

    def is_user_seeded(self) -> bool:
        """Whether the program has given it a seed since the lock did."""
        return self._is_user_seeded

    def set_user_seeded(self, is_user_seeded: bool) -> None:
        self._is_user_seeded = is_user_seeded

    def watch(self) -> Iterable[Change]:
        """Install what `is_user_seeded` needs."""
        return ()

    def before_fork(self) -> None:  # noqa: B027
        """Prepare for a fork, in the parent."""

    def after_fork(self) -> None:  # noqa: B027
        """Recover from a fork, in the child and before `reseed`."""

    def dump(self) -> dict[str, Any]:
        """Its entry in a snapshot."""
        return {"state": state_codec.encode(self.get_state()), "explicit": self.is_user_seeded()}

    def load(self, entry: Mapping[str, Any]) -> None:
        """Go back to what `dump` returned."""
        self.set_state(state_codec.decode(entry["state"]))
        self.set_user_seeded(entry["explicit"])

    def saved(self) -> Callable[[], object]:
        """What puts it back to where it is now, as far as it can be saved."""
        is_user_seeded = self.is_user_seeded()
        try:
            state = self.get_state()
        except UnsavableError:
            return lambda: self.set_user_seeded(is_user_seeded)

        def restore() -> None:
            self.set_state(state)
            self.set_user_seeded(is_user_seeded)

        return restore

    def state_digest(self) -> int | None:
        """64 bits that stand for its state, or None if it has none to read. Each step asks."""
        try:
            return Key.of(repr(state_codec.encode(self.get_state()))).seed128("") >> 64
        except UnsavableError:
            return None

    def position(self) -> str:
        """A digest of where it stands, or else of the last seed that the program gave it."""
        try:
            return Key.of(repr(state_codec.encode(self.get_state()))).series
        except UnsavableError:
            return Key.of(self._last_seed).series


class Registered(NamedTuple):
    """A generator that the program has passed to register()."""

    generator: object
    handle: ManagedGenerator
    #: For one that keeps the program's own seed: puts it back to where it was registered.
    rewind: Callable[[], object] | None

    def start(self) -> None:
        """Seed it as a lock does, if one is active. Like the global streams, ranks share it."""
        process = scopes.root()
        if process is None or not lock_state.seeds_registered:
            return
        if self.rewind is not None:
            self.rewind()
        else:
            self.handle.reseed(process.key or Key.of(process.name, "registered"))
            self.handle.set_user_seeded(False)
        lock_state.generators[self.handle.name] = self.handle


def saved_mark(generator: ManagedGenerator) -> Callable[[], None]:
    """Return what puts back whether a generator counts as seeded by the user."""
    return functools.partial(generator.set_user_seeded, generator.is_user_seeded())


def activate(generator: ManagedGenerator) -> Callable[[], None]:
    """Take charge of a generator that has just been given the plain seed."""
    undo, changes = withdraw(generator.name), list(generator.watch())
    lock_state.generators[generator.name] = generator
    generator.set_user_seeded(False)
    process = scopes.root()
    if process and (key := (generator.per_thread and scopes.thread_key()) or process.key):
        reseed(key, [generator])

    def deactivate() -> None:
        for change in changes:
            change.undo()
        undo()

    return deactivate


def load_waiting() -> None:
    """Give the libraries that have just been imported what an earlier restore() holds for them."""
    waiting = process.waiting if (process := scopes.root()) else {}
    for name in [name for name in waiting if name in lock_state.generators]:
        try:
            lock_state.generators[name].load(waiting.pop(name))
        except Exception as error:  # noqa: BLE001  # raising would leave the import half done
            text = f"{name} refuses the state that restore() kept for it: {describe(error)}."
            lock_state.report_problem(Message(text, code="state-not-restored"), strict=False)


def withdraw(name: str) -> Callable[[], None]:
    """Stop seeding a generator, and return what takes that back."""
    before = lock_state.generators.pop(name, None)

    def undo() -> None:
        lock_state.generators.pop(name, None)
        if before is not None:
            lock_state.generators[name] = before

    return undo


def user_seeded() -> list[ManagedGenerator]:
    """Return the generators that the program has seeded since the lock did."""
    return [
        generator
        for generator in list(lock_state.generators.values())
        if generator.is_user_seeded()
    ]


def others(than: Iterable[ManagedGenerator]) -> list[ManagedGenerator]:
    """Return the generators that the lock has seeded, apart from these."""
    names = {generator.name for generator in than}
    return [
        generator for name, generator in list(lock_state.generators.items()) if name not in names
    ]


def reseed(
    key: Key, generators: Iterable[ManagedGenerator], positions: Mapping[str, str] | None = None
) -> None:
    """Seed generators from a key. One with a position also follows that, and so the user's seed."""
    for generator in generators:
        position = positions and positions.get(generator.name)
        try:
            generator.reseed(Key.of(key.series, position, number=key.number) if position else key)
            generator.set_user_seeded(False)
        except Exception as error:  # noqa: BLE001  # the program's thread or task must still run
            text = f"{generator.name} could not be given a stream of its own: {describe(error)}."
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
        """Seed it, without that counting as the program's own seed."""
        was_user_seeded, last_seed = self.is_user_seeded(), self._last_seed
        getattr(loaded(self._module), self._function)(self._convert(seed))
        self.set_user_seeded(was_user_seeded)
        self._last_seed = last_seed

    def reseed(self, key: Key) -> None:
        self.put(key.seed32(self.name))

    def get_state(self) -> Any:
        raise UnsavableError("the library cannot save its generator")

    def is_user_seeded(self) -> bool:
        return bool(vars(self._marks).get("_is_user_seeded"))

    def set_user_seeded(self, is_user_seeded: bool) -> None:
        vars(self._marks)["_is_user_seeded"] = is_user_seeded

    def watch(self) -> list[Patch]:
        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(original)
            def seed(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                self.set_user_seeded(True)
                self._last_seed = repr((args, kwargs))
                return result

            seed.__module__, seed.__qualname__ = self._module, self._function  # for pickle
            return seed

        return [PatchWithAliases(loaded(self._module), self._function, wrap)]
