"""register() and split_ranks()."""

from __future__ import annotations

import contextlib
import random
from typing import NoReturn, TypeVar

from detsdk._libraries import loaded_libraries
from detsdk._libraries.python import registered
from detsdk._lock.engine import ENGINE
from detsdk._python.objects import type_name
from detsdk._random import managed, scopes
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator
from detsdk._system import ranks
from detsdk.errors import UsageError, UsageTypeError, describe, refuse_unknown

T = TypeVar("T")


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
        raise UsageTypeError(f"The name passed to register() must be a string, not {name!r}.")
    with ENGINE.mutex:
        if any(entry.generator is generator for entry in registered.entries.values()):
            return generator
        if name is None:
            kind = type(generator).__name__
            count = sum(each.startswith(f"registered {kind} ") for each in registered.entries)
            name = f"{kind} {count}"
        stream = as_stream(generator, f"registered {name}")
        entry = registered.Entry(
            generator, stream, stream.saved() if stream.is_explicit() else None
        )
        try:
            registered.start(entry)
        except Exception as error:
            raise UsageError(
                f"{type_name(generator)} refused its seed: {describe(error)}"
            ) from error
        registered.entries[stream.name] = entry
    return generator


def as_stream(generator: object, name: str) -> ManagedGenerator:
    for library in loaded_libraries():
        with contextlib.suppress(AttributeError, LookupError):  # an unknown release: try the rest
            if (stream := library.generators.as_managed(generator, name)) is not None:
                return stream
    if isinstance(generator, (type, random.SystemRandom)) or not callable(
        getattr(generator, "seed", None)
    ):
        what = (
            f"the class {generator.__name__}"
            if isinstance(generator, type)
            else f"a {type_name(generator)}"
        )
        raise UsageTypeError(
            f"register() needs a generator that follows its seed(int), not {what}."
        )
    return registered.Custom(name, generator)


def split_ranks() -> None:
    """Give each rank global streams of its own, so that dropout and noise differ between them.

    Call it once the model is built and the data is split, which all ranks must do alike. The
    first rank, like a process that is no rank, goes on with the streams that it has.

    Raises:
        DetsdkError: If the seeds are not locked.
    """
    with ENGINE.mutex:
        if (process := scopes.root()) is None:
            raise UsageError("split_ranks() needs locked seeds. Call detsdk.lock(seed) first.")
        process.is_split = True
        if rank := ranks.label() or _rank_in_group():
            # The streams of libraries that are imported later follow the process's key.
            process.key = Key.of(process.name, rank, "split", number=process.count("split"))
            positions = {stream.name: stream.position() for stream in managed.explicit()}
            managed.reseed(process.key, managed.others(()), positions)


def _rank_in_group() -> str:
    """For a job whose launcher sets no variable."""
    joined = (library.ranks.join_ranks(None) for library in loaded_libraries())
    return next((str(each.rank or "") for each in joined if each is not None), "")
