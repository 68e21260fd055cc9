"""The operating system. This file has the process's environment, and names detsdk's variables.

It is imported before a restart, so it needs next to nothing that Python does not start with.
"""

from __future__ import annotations

import os
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

#: The topics of the debug output.
DEBUG_VARIABLE = "DETSDK_DEBUG"

# The private variables. detsdk.pth and sitecustomize.py, which cannot import them, spell some out.
PRIVATE_PREFIX = "_DETSDK_"
#: A `ChildConfig`, with which a child locks itself.
PARENT_VARIABLE = "_DETSDK_PARENT"
#: Under `detsdk run`, who has taken the seed. Empty until a process does.
SEEDED_VARIABLE = "_DETSDK_SEEDED"
#: The size of the receipt as the job began, and its path.
JOB_START_VARIABLE = "_DETSDK_RECEIPT_START"
#: The event log that `detsdk verify` reads, for the process that it starts,
RECORD_VARIABLE = "_DETSDK_RECORD"
#: and for that process's children.
LOG_VARIABLE = "_DETSDK_LOG"
#: The `RunConfig` of a program that `detsdk verify` runs.
WATCH_VARIABLE = "_DETSDK_WATCH"
#: The role of the nearest ancestor that `detsdk verify` observes.
WATCHED_VARIABLE = "_DETSDK_WATCHED"
#: Set in a child that `verify(fn)` has started.
VERIFYING_VARIABLE = "_DETSDK_VERIFYING"
#: Marks the processes of one job, so that all of them can be ended.
MARK_VARIABLE = "_DETSDK_RUN"
#: The moment from which the debug output counts.
DEBUG_START_VARIABLE = "_DETSDK_DEBUG_START"
#: What detsdk has exported, so that a later lock() or a child does not take it for the user's.
_EXPORTED = "_DETSDK_EXPORTED"

#: On PYTHONPATH, it locks a Python that has no detsdk.pth.
STARTUP_FOLDER = os.path.normpath(os.path.join(__file__, "../../_lock/_startup"))


def _exported() -> dict[str, str]:
    """Return the checksum of each value that detsdk has exported, by the variable's name."""
    entries = (entry.partition(":") for entry in os.environ.get(_EXPORTED, "").split(",") if entry)
    return {name: checksum for name, _, checksum in entries}


def _checksum(value: str) -> str:
    return str(zlib.crc32(os.fsencode(value)))


def exported_variables() -> dict[str, str]:
    """Return what detsdk has set, and its own note of that."""
    names = [name for name in (*_exported(), _EXPORTED) if name in os.environ]
    return {name: os.environ[name] for name in names if name == _EXPORTED or not users_value(name)}


def users_value(name: str) -> str | None:
    """Return a variable's value, unless it is empty or detsdk set it."""
    value = os.environ.get(name)
    return value if value and _exported().get(name) != _checksum(value) else None


def _put(name: str, value: str | None, *, ours: bool) -> None:
    exported = _exported()
    exported.pop(name, None)
    if ours and value is not None:
        exported[name] = _checksum(value)
    for key, text in (name, value), (_EXPORTED, ",".join(map(":".join, exported.items())) or None):
        if text is None:
            os.environ.pop(key, None)
        else:
            os.environ[key] = text


def saved_variable(name: str) -> Callable[[], object]:
    """Return what puts a variable back to its present value."""
    before = os.environ.get(name)
    was_ours = name in _exported() and users_value(name) is None
    return lambda: _put(name, before, ours=was_ours)


def saved_environment() -> Callable[[], None]:
    """A function that puts all of `os.environ` back as it is now."""
    before = dict(os.environ)

    def restore() -> None:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())

    return restore


def export(name: str, value: str) -> None:
    """Set a variable, and note that detsdk did."""
    _put(name, value, ours=True)


def inherited_environment() -> Mapping[str, str]:
    """Return what a child inherits. `os.environ` misses what `os.putenv` and native code set."""
    if os.name != "posix":
        return os.environ
    import ctypes

    table = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.pythonapi, "environ")
    pairs: list[tuple[str, str, str]] = []
    while table and (entry := table[len(pairs)]) is not None:
        pairs.append(os.fsdecode(entry).partition("="))
    return {name: value for name, sign, value in reversed(pairs) if name and sign}


def startup_path(environment: Mapping[str, str]) -> str:
    """Return a PYTHONPATH that puts detsdk's `sitecustomize` first."""
    path = environment.get("PYTHONPATH")
    others = path.split(os.pathsep) if path else []  # an empty entry is the working directory
    return os.pathsep.join(dict.fromkeys([STARTUP_FOLDER, *others]))


def project_files() -> list[str]:
    """Return each pyproject.toml in or above the working directory, the nearest first."""
    try:
        folders = [os.getcwd()]
    except FileNotFoundError:  # it has been deleted, and any project with it
        return []
    while (parent := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(parent)
    return list(filter(os.path.isfile, (os.path.join(each, "pyproject.toml") for each in folders)))
