"""register() and split_ranks()."""

from __future__ import annotations

import contextlib
import copy
import random
from typing import Any, NoReturn, TypeVar

from detsdk._libraries import loaded_libraries
from detsdk._lock.engine import ENGINE
from detsdk._python.objects import type_name
from detsdk._random import lock_state, managed, scopes
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator
from detsdk._system import ranks
from detsdk.errors import UnsavableError, UsageError, UsageTypeError, describe, refuse_unknown

T = TypeVar("T")
_ACCESSORS = ("getstate", "setstate"), ("get_state", "set_state"), ("state_dict", "load_state_dict")


class _Custom(ManagedGenerator):
    """Any object with `seed(int)`, and perhaps a pair of methods for its state."""

    def __init__(self, name: str, generator: Any) -> None:
        super().__init__(name)
        self._generator = generator
        pairs = ([getattr(generator, method, None) for method in pair] for pair in _ACCESSORS)
        self._accessors: list[Any] = next((pair for pair in pairs if all(map(callable, pair))), [])

    def reseed(self, key: Key) -> None:
        self._generator.seed(key.seed32(self.name))

    def get_state(self) -> Any:
        if not self._accessors:
            raise UnsavableError("it has no getstate() and setstate()")
        return copy.deepcopy(self._accessors[0]())

    def set_state(self, state: Any) -> None:
        self._accessors[1](copy.deepcopy(state))


def register(generator: T, /, *, name: str | None = None, **unknown: NoReturn) -> T:
    """Have the lock seed a generator, in children and tasks too, and have snapshots save it.

    One of NumPy, torch, TensorFlow, Keras or `random` that has a seed of its own keeps it.

    Args:
        generator: One of those, or any object with `seed(int)`. To be saved it also needs
            `getstate()` and `setstate(state)`, `get_state` and `set_state`, or `state_dict` and
            `load_state_dict`.
        name: Decides its stream, and finds it in a snapshot. By default, its type and how many
            of that type were registered before. It replaces an earlier generator of that name.

    Returns:
        The generator.
    """
    refuse_unknown("register", unknown, ["name"])
    if name is not None and not (isinstance(name, str) and name):
        raise UsageTypeError(
            f"The name passed to register() must be a string, not {name!r}.", code="bad-option"
        )
    with ENGINE.mutex:
        if any(entry.generator is generator for entry in lock_state.registered.values()):
            return generator
        if name is None:
            kind = type(generator).__name__
            count = sum(each.startswith(f"registered {kind} ") for each in lock_state.registered)
            name = f"{kind} {count}"
        handle = handle_on(generator, f"registered {name}")
        entry = managed.Registered(
            generator, handle, handle.saved() if handle.is_user_seeded() else None
        )
        try:
            entry.start()
        except Exception as error:
            raise UsageError(
                f"{type_name(generator)} refused its seed: {describe(error)}", code="bad-generator"
            ) from error
        lock_state.registered[handle.name] = entry
    return generator


def handle_on(generator: object, name: str) -> ManagedGenerator:
    """Return the handle on a generator, or raise if it is none."""
    for library in loaded_libraries():
        with contextlib.suppress(AttributeError, LookupError):  # an unknown release: try the rest
            if (handle := library.generators.as_managed(generator, name)) is not None:
                return handle
    if isinstance(generator, (type, random.SystemRandom)) or not callable(
        getattr(generator, "seed", None)
    ):
        what = (
            f"the class {generator.__name__}"
            if isinstance(generator, type)
            else type_name(generator)
        )
        raise UsageTypeError(
            f"register() needs a generator that follows its seed(int), not {what}.",
            code="bad-generator",
        )
    return _Custom(name, generator)


def split_ranks() -> None:
    """Give each rank global streams of its own, so that dropout and noise differ between them.

    Call it once the model is built and the data is split, which all ranks must do alike. The
    first rank, like a process that is no rank, goes on with the streams that it has.

    Raises:
        DetsdkError: If the seeds are not locked.
    """
    with ENGINE.mutex:
        if (process := scopes.root()) is None:
            raise UsageError(
                "split_ranks() needs locked seeds. Call detsdk.lock(seed) first.", code="not-locked"
            )
        process.is_split = True
        if rank := ranks.label() or _rank_in_group():
            # The streams of libraries that are imported later follow the process's key.
            process.key = Key.of(process.name, rank, "split", number=process.count("split"))
            positions = {handle.name: handle.position() for handle in managed.user_seeded()}
            managed.reseed(process.key, managed.others(()), positions)


def _rank_in_group() -> str:
    """Return the rank in a job whose launcher sets no variable."""
    joined = (library.ranks.join_ranks(None) for library in loaded_libraries())
    return next((str(each.rank or "") for each in joined if each is not None), "")
