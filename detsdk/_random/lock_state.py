"""The active lock as libraries' patches see it, and as a child process inherits it."""

from __future__ import annotations

import dataclasses
import json
import os
from importlib import import_module
from typing import Any

from detsdk._config import messages
from detsdk._config.settings import OPTION_VARIABLES, Settings
from detsdk._random import scopes
from detsdk._random.event_log import EVENT_LOG
from detsdk._random.keys import Key
from detsdk._system import ranks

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
            "said": sorted(messages.already_warned),
            **more,
        }
    )


def heir() -> Any:
    return import_module(HEIR)


def warn_or_raise(message: str) -> None:
    messages.warn_or_raise([message], strict=bool(settings and settings.strict))


def report_not_portable(name: str, why: str) -> None:
    """As `report_problem`, for something that has computed and that portable mode cannot cover."""
    EVENT_LOG.write(not_portable=[name])
    warn_or_raise(not_covered(name, why))


def not_covered(name: str, why: str) -> str:
    return f"Portable mode does not cover {name}: {why}."


def report_problem(message: str) -> None:
    """Make the report not ok, in this process and those above it. Warn once, or raise if strict."""
    if settings is not None:
        EVENT_LOG.write(problems=[message])
    warn_or_raise(message)
