"""The active lock as libraries' patches see it, and as a child process inherits it."""

from __future__ import annotations

import dataclasses
import json
import os
from importlib import import_module
from typing import Any

from detsdk._core import ranks, scopes, warn
from detsdk._core.ledger import LEDGER
from detsdk._core.seeds import Key
from detsdk._core.settings import OPTION_VARIABLES, Settings

#: Holds a `legacy` for the start-up hook. detsdk.pth names it too.
PARENT_VARIABLE = "_DETSDK_PARENT"
#: Under `detsdk run`, who has taken the seed. Empty until a process does.
SEEDED_VARIABLE = "_DETSDK_SEEDED"
#: The module that locks a child. It lies in a higher layer, so it is named and not imported.
HEIR = "detsdk._lock.inherit"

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


def legacy(key: Key | None, **more: object) -> str:
    """All that one child process needs to lock itself."""
    process = scopes.root()
    return json.dumps(
        {
            "terms": terms,
            "key": key,
            "root": process and [process.name, process.key],
            "variables": _variables,
            "ranks": ranks.variables(),
            "ledger": LEDGER.for_child(),
            "programs": sorted(programs),
            "said": sorted(warn.said),
            **more,
        }
    )


def heir() -> Any:
    return import_module(HEIR)


def complain(message: str) -> None:
    warn.complain([message], strict=bool(settings and settings.strict))


def report_not_portable(name: str, why: str) -> None:
    """As `report_problem`, for something that has computed and that portable mode cannot cover."""
    LEDGER.write(not_portable=[name])
    complain(not_covered(name, why))


def not_covered(name: str, why: str) -> str:
    return f"Portable mode does not cover {name}: {why}."


def report_problem(message: str) -> None:
    """Make the report not ok, in this process and those above it. Warn once, or raise if strict."""
    if settings is not None:
        LEDGER.write(problems=[message])
    complain(message)
