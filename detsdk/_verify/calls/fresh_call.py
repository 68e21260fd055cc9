"""Running the user's function in a fresh interpreter that has this one's lock and settings.

That interpreter imports this module before it locks, so the top of it must not import NumPy.
"""

from __future__ import annotations

import io
import os
import pickle
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detsdk._config.settings import THREADS, Settings
from detsdk._contracts import Library
from detsdk._contracts.model import CheckSkippedError, Function
from detsdk._libraries import all_libraries, by_name, computing_libraries, thread_variables
from detsdk._lock import api, forbid_restart
from detsdk._lock.options import Request
from detsdk._system import VERIFYING_VARIABLE, exported_variables
from detsdk._system.subprocesses import Job, ProcessResult, run
from detsdk._verify.calls import lock_facts
from detsdk._verify.calls.child import call_in_child
from detsdk.errors import DeterminismWarning, ProgramError, describe

if TYPE_CHECKING:
    from detsdk._values.flatten import Leaves


@dataclass(frozen=True)
class Flattened:
    """The output of a call in another process."""

    leaves: Leaves


@dataclass(frozen=True)
class _Request:
    #: The function and its arguments, to be unpickled only under the lock.
    call: bytes
    lock: Mapping[str, Any] | None
    #: Each library's runtime settings, by its name.
    settings: Mapping[str, Mapping[str, Any]]
    threads: int | None
    reseed: bool


@dataclass(frozen=True, eq=False)
class FreshCall:
    """A function of which each call starts an interpreter."""

    fn: Function
    libraries: Sequence[Library]
    seconds: float
    #: Whether each call starts from one seed, for a function that draws.
    reseed: bool
    variables: Mapping[str, str]
    threads: int | None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Flattened:
        if VERIFYING_VARIABLE in os.environ:  # a module that calls verify() while it is imported
            raise CheckSkippedError("This process was itself started by verify().")
        settings = {each.name: each.runtime.settings() for each in self.libraries}
        call = packed((self.fn, args, kwargs))
        request = _Request(call, lock_facts.options(), settings, self.threads, self.reseed)
        with tempfile.TemporaryDirectory(prefix="detsdk-") as folder:
            try:
                subject = "The fresh interpreter"
                return call_in_child(_answer, request, Path(folder), self._run, subject=subject)
            except ProgramError as error:
                raise CheckSkippedError(error.message) from None

    def _run(self, command: list[str]) -> ProcessResult:
        variables = {**exported_variables(), VERIFYING_VARIABLE: "1"}
        for library in self.libraries:
            variables.update(library.runtime.variables())
        variables.update(self.variables)
        return run(Job(command, self.seconds, is_confined=False, variables=variables))


def packed(value: object, on_reduced: Callable[[Any], object] = lambda reduced: None) -> bytes:
    """The value's pickle, in which closures and notebook functions go by value."""
    import cloudpickle

    libraries = computing_libraries().values()

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            reduced = (library.runtime.reduce(value) for library in libraries)
            found = next(filter(None, reduced), None) or super().reducer_override(value)
            on_reduced(found)
            return found

    file = io.BytesIO()
    try:
        Pickler(file).dump(value)
    except Exception as error:
        reason = describe(error)[:200].rstrip(".")
        raise CheckSkippedError(f"It cannot be sent to another process: {reason}.") from error
    return file.getvalue()


def _answer(request: _Request) -> Flattened:
    warnings.simplefilter("ignore", DeterminismWarning)  # the parent has given them
    given = {} if request.lock is None else {**request.lock, "strict": False}
    options = {name: value for name, value in given.items() if value is not None}
    if request.threads:
        options.update(threads=request.threads, skip=_skipped_beside_threads(options))
        for name in thread_variables(with_own=True):
            os.environ.pop(name, None)
    forbid_restart()
    if options:
        _lock(options)
    from detsdk._values.flatten import detached, flatten

    fn, args, kwargs = _unpacked(request)
    if request.reseed:
        _lock({**options, "seed": 0, "skip": frozenset()})
    try:
        leaves = detached(flatten(fn(*args, **kwargs)))
    except Exception as error:
        raise CheckSkippedError(f"In another process it raises {describe(error)[:200]}") from error
    pools = {f"{name}.threads" for name in request.settings}
    for control in api.status().controls if request.threads else ():
        if control.name in pools and control.state != "applied":
            raise CheckSkippedError(f"{control.name} is {control.state} there: {control.detail}.")
    return Flattened(leaves)


def _lock(options: Mapping[str, Any]) -> None:
    api.apply(Request(options, frozenset({"seed"})))


def _skipped_beside_threads(options: Mapping[str, Any]) -> frozenset[str]:
    """The controls that the parent lacks, except for the thread counts."""
    every = Settings(portable=bool(options.get("portable")))
    parents = Settings(skip=options["skip"]) if options else None
    return frozenset(
        spec.name
        for library in all_libraries()
        for spec in library.specs_under(every)
        if spec.group != THREADS and (parents is None or parents.skips(spec.name, spec.group))
    )


def _unpacked(request: _Request) -> Any:
    """The function and its arguments, with the libraries set as they are in the parent."""
    try:
        for name in request.settings:
            import_module(by_name()[name].module)
        call = pickle.loads(request.call)
    except Exception as error:
        reason = describe(error)[:200]
        raise CheckSkippedError(f"Another process cannot load it: {reason}") from error
    for name, settings in request.settings.items():
        wanted = {k: v for k, v in settings.items() if k != "threads" or not request.threads}
        by_name()[name].runtime.adopt(wanted)
    return call
