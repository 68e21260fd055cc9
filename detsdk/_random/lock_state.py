"""The active lock as libraries' patches see it, and as a child process inherits it."""

from __future__ import annotations

import dataclasses
import json
import os
import warnings
import zlib
from importlib import import_module
from typing import Any

from detsdk._config.settings import OPTION_VARIABLES, Settings
from detsdk._python.frames import Place, users_place
from detsdk._random import scopes
from detsdk._random.event_log import EVENT_LOG
from detsdk._random.keys import Key
from detsdk._system import ranks
from detsdk.errors import DeterminismWarning, DetsdkError, Message

#: The module that locks a child. It lies in a higher layer, so it is named and not imported.
HEIR = "detsdk._lock.child_lock"

#: The process that has imported detsdk. Any other is a fork of it.
FIRST_PID = os.getpid()

settings: Settings | None = None
#: The settings as text, which every task carries.
terms = ""
_variables: dict[str, str] = {}
#: The packages that have called lock(), here or in an ancestor.
programs: set[str] = set()
#: Checksums of the warnings given. Children inherit them, so that workers do not repeat them.
already_warned: set[int] = set()


def publish(new: Settings | None) -> None:
    global settings, terms, _variables
    if new is not settings:
        settings, _variables = new, option_variables()
        terms = json.dumps(dataclasses.asdict(new), default=sorted) if new else ""


def option_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in OPTION_VARIABLES.values() if name in os.environ}


def child_config(key: Key | None, **more: object) -> str:
    """All that one child process needs to lock itself."""
    process = scopes.root()
    return json.dumps(
        {
            "terms": terms,
            "key": key,
            "root": process and [process.name, process.key],
            "variables": _variables,
            "ranks": ranks.variables(),
            "ledger": EVENT_LOG.for_child(),
            "programs": sorted(programs),
            "said": sorted(already_warned),
            **more,
        }
    )


def heir() -> Any:
    return import_module(HEIR)


def warn_once(*messages: Message, place: Place | None = None) -> None:
    """Give a warning for each message that neither this process nor an ancestor has given."""
    for text, code in messages:
        if (checksum := zlib.crc32(text.encode(errors="replace"))) not in already_warned:
            warning = DeterminismWarning(text, code=code)
            warnings.warn_explicit(warning, DeterminismWarning, *(place or users_place()))
            already_warned.add(checksum)  # not if a filter made it an error: a retry must fail


def warn_or_raise(*messages: Message, strict: bool | None = None) -> None:
    """Warn once, or raise under `strict`, which by default is the active lock's."""
    if messages and (settings and settings.strict if strict is None else strict):
        raise as_error(*messages, because="strict")
    warn_once(*messages)


def as_error(*messages: Message, because: str) -> DetsdkError:
    """Return one error for warnings that an option forbids. It has the first one's slug."""
    first = messages[0].code
    lines = [text if code == first else f"{text} [{code}]" for text, code in messages]
    return DetsdkError(
        "\n".join([*lines, f"This is an error because {because} is on."]), code=first
    )


def report_not_portable(name: str, why: str) -> None:
    """As `report_problem`, for something that has computed and that portable mode cannot cover."""
    EVENT_LOG.write(not_portable=[name])
    warn_or_raise(not_covered(name, why))


def not_covered(name: str, why: str) -> Message:
    return Message(f"Portable mode does not cover {name}: {why}.", code="not-portable")


def report_problem(message: Message, *, strict: bool | None = None) -> None:
    """Make the report not ok, in this process and those above it. Warn once, or raise if strict."""
    if settings is not None:
        EVENT_LOG.write(problems=[message])
    warn_or_raise(message, strict=strict)
