"""The other side of child.py."""

from __future__ import annotations

import os
import pickle
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

from detsdk._config.settings import THREADS, Settings
from detsdk._contracts.model import CheckSkippedError
from detsdk._libraries import all_libraries, by_name, thread_variables
from detsdk._lock import api, restart
from detsdk._lock.options import Options
from detsdk._system.files import write_atomically
from detsdk.errors import DeterminismWarning, describe


def main(folder: str) -> None:
    header = pickle.loads(Path(folder, "header").read_bytes())
    warnings.simplefilter("ignore", DeterminismWarning)  # the parent has given them
    options = _options(header["lock"], header["threads"])
    if header["threads"]:
        for name in thread_variables(with_own=True):
            os.environ.pop(name, None)
    restart.forbid()
    if options is not None:
        api.apply(Options(options, True, None), withhold_seeds=False)
    try:
        result: object = _run(folder, header, options)
    except CheckSkippedError as error:
        result = str(error)
    from detsdk._verify.calls.child import packed

    write_atomically(Path(folder, "answer"), packed(result))


def _options(lock: dict[str, Any] | None, threads: int | None) -> dict[str, Any] | None:
    """The parent's lock. For a thread count, a lock on the threads at least."""
    options = None if lock is None else {**lock, "strict": False}
    if threads is None:
        return options
    every = Settings(portable=bool(options and options["portable"]))
    controls = [each for library in all_libraries() for each in library.specs_under(every)]
    kept = Settings(skip=options["skip"]) if options else None
    skip = {
        each.name
        for each in controls
        if each.group != THREADS and (kept is None or kept.skips(each.name, each.group))
    }
    return {**(options or {}), "threads": threads, "skip": frozenset(skip)}


def _run(folder: str, header: dict[str, Any], options: dict[str, Any] | None) -> object:
    from detsdk._values.flatten import detached, flatten

    try:
        for name in header["settings"]:
            import_module(by_name()[name].module)
        fn, args, kwargs = pickle.loads(Path(folder, "call").read_bytes())
    except Exception as error:
        raise CheckSkippedError(
            f"Another process cannot load it: {describe(error)[:200]}"
        ) from error
    for name, settings in header["settings"].items():
        wanted = {k: v for k, v in settings.items() if k != "threads" or not header["threads"]}
        by_name()[name].runtime.adopt(wanted)
    if header["seed"] is not None:
        options = {**(options or {}), "seed": header["seed"], "skip": frozenset()}
        api.apply(Options(options, True, None), withhold_seeds=False)
    try:
        leaves = detached(flatten(fn(*args, **kwargs)))
    except Exception as error:
        raise CheckSkippedError(f"In another process it raises {describe(error)[:200]}") from error
    for control in api.status().controls if header["threads"] else ():
        if (
            control.name in (f"{name}.threads" for name in header["settings"])
            and control.state != "applied"
        ):
            raise CheckSkippedError(f"{control.name} is {control.state} there: {control.detail}.")
    return leaves
