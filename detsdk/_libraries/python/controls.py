"""What lock() sets in the interpreter, with the order of sets and of directory listings.

`os.walk`, `glob`, `pathlib` and `shutil` are all built on `os.listdir` and `os.scandir`.
"""

from __future__ import annotations

import functools
import itertools
import operator
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from detsdk._config.settings import Settings
from detsdk._contracts.controls import (
    Control,
    Controls,
    ControlStatus,
    PatchControl,
    SeedControl,
    Undo,
    in_order,
)
from detsdk._libraries import python as children
from detsdk._libraries.python import generators, views
from detsdk._python.patches import Change, LateModule, PatchWithAliases
from detsdk._random import lock_state
from detsdk._system import SEEDED_VARIABLE, export, saved_variable, users_value
from detsdk.errors import DetsdkError

if TYPE_CHECKING:
    from detsdk._libraries.python import pools
else:

    @LateModule
    def pools():
        from detsdk._libraries.python import pools

        return pools


HASH_SEED = "PYTHONHASHSEED"


class HashOrder(Control):
    """The order of sets. The variable fixes the children's, and only a restart this process's."""

    def apply(self) -> Undo:
        undo = saved_variable(HASH_SEED)
        if users_value(HASH_SEED) == "random":
            self.conflict = f"is not fixed, because {HASH_SEED} is 'random'"
        elif not os.environ.get(HASH_SEED):
            export(HASH_SEED, "0")
        return undo

    def read(self) -> ControlStatus:
        if not sys.flags.hash_randomization:
            return ControlStatus("applied", f"{HASH_SEED}=0")
        value = users_value(HASH_SEED) or ""
        if value.isdecimal() and _started_with_hash_seed(value):
            return ControlStatus("applied", f"{HASH_SEED}={value}")
        first_line = "make lock() the script's first line, " if sys.version_info >= (3, 10) else ""
        fix = f"{first_line}start Python with {HASH_SEED}=0, or use `detsdk run`"
        detail = f"sets of strings change their order from run to run; {fix}"
        return ControlStatus("too-late", "random", detail, notice=True)


@functools.cache
def _started_with_hash_seed(value: str) -> bool:
    """Ask a child whether Python started with this seed, since scripts often set it too late."""
    if sys.flags.ignore_environment or not sys.executable or getattr(sys, "frozen", False):
        return False
    import subprocess  # not the process runner, which needs psutil and a folder to write in

    command = [sys.executable, "-S", "-c", "print(hash('detsdk'))"]
    environment = {**os.environ, HASH_SEED: value, SEEDED_VARIABLE: ""}  # it takes no key
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return child.stdout.strip() == str(hash("detsdk"))


class RegisteredSeeds(Control):
    """The generators that the program has passed to register()."""

    def apply(self) -> Undo:
        entries = lock_state.registered.values()
        undo = in_order([*(each.handle.saved() for each in entries), _seed_registered(True)])
        try:
            for entry in entries:
                entry.start()
        except Exception as error:
            undo()
            message = f"{entry.handle.name} refused its seed: {error!r}"
            raise DetsdkError(message, code="bad-generator") from error
        return undo

    def withdraw(self) -> Undo:
        return _seed_registered(False)

    def read(self) -> ControlStatus:
        return ControlStatus("applied", f"{len(lock_state.registered)} registered")


def _seed_registered(is_on: bool) -> Undo:
    was_on, lock_state.seeds_registered = lock_state.seeds_registered, is_on
    for name, entry in lock_state.registered.items():
        lock_state.generators.pop(name, None)
        if is_on:
            lock_state.generators[name] = entry.handle
    return lambda: _seed_registered(was_on)


class _Builtin:
    """Wraps a built-in function. Like that, and unlike a Python one, it is no method in a class."""

    def __init__(self, original: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self.__module__ = "os"
        self._original = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._original(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._original.__name__

    # shutil asks `os.scandir in os.supports_fd` before it deletes a tree in the safe way.
    def __hash__(self) -> int:
        return hash(self._original)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original


class _Listdir(_Builtin):
    def __call__(self, *args: Any, **kwargs: Any) -> list[Any]:
        names: list[Any] = super().__call__(*args, **kwargs)
        names.sort()
        return names


class _Scandir(_Builtin):
    def __call__(self, *args: Any, **kwargs: Any) -> ScandirIterator:
        with super().__call__(*args, **kwargs) as entries:
            return ScandirIterator(sorted(entries, key=operator.attrgetter("name")))


class ScandirIterator(itertools.chain):  # type: ignore[type-arg]  # so that next() runs in C
    """What the sorted `os.scandir` returns."""

    _rest: Any = ()

    def __new__(cls, entries: list[Any]) -> ScandirIterator:
        rest = iter(entries)
        iterator = super().__new__(cls, rest)
        iterator._rest = rest
        return iterator

    def close(self) -> None:
        for _ in self._rest:
            pass

    def __enter__(self) -> ScandirIterator:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle 'ScandirIterator' object")

    def __del__(self, warn: Callable[..., None] = warnings.warn) -> None:
        if next(iter(self._rest), None) is not None:
            warn(f"unclosed scandir iterator {self!r}", ResourceWarning, 2, self)


class _Listing(PatchWithAliases):
    holders = ("pathlib", "glob")


def _patch_executor(kind: str) -> Iterable[Change]:
    return pools.patch_executor(f"concurrent.futures.{kind}", f"{kind.title()}PoolExecutor")


class PythonControls(Controls):
    """The controls of Python."""

    def controls(self, settings: Settings) -> list[Control]:
        return [
            SeedControl(
                "python.seed",
                settings.seed,
                put=generators.SHARED.seed,
                holds=lambda seed: random.getstate() == random.Random(seed).getstate(),
                save=generators.GLOBAL.saved,
                generator=generators.GLOBAL,
            ),
            PatchControl("python.generators", generators.patch_entropy),
            PatchControl("python.library-draws", views.VIEWS.turn_on),
            RegisteredSeeds("python.registered"),
            HashOrder("python.hash-order"),
            PatchControl("python.listdir", lambda: [_Listing(os, "listdir", _Listdir)]),
            PatchControl("python.scandir", lambda: [_Listing(os, "scandir", _Scandir)]),
            PatchControl("python.threads", children.patch_threads),
            PatchControl("python.asyncio", children.patch_tasks),
            PatchControl("python.fork", children.FORKS.turn_on),
            PatchControl("python.spawn", lambda: children.patch_spawn("multiprocessing.spawn")),
            PatchControl("python.pool", lambda: pools.patch_pool("multiprocessing.pool")),
            PatchControl("python.thread-executor", lambda: _patch_executor("thread")),
            PatchControl("python.process-executor", lambda: _patch_executor("process")),
            PatchControl("python.subprocess", children.patch_popen),
            PatchControl("python.system", children.patch_system),
        ]
