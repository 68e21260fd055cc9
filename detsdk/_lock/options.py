"""The options of lock(), from its arguments, then DETSDK_*, then [tool.detsdk]."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detsdk._core.errors import UsageError, choices_hint, suggestion
from detsdk._core.settings import OPTION_VARIABLES, OPTIONS
from detsdk._core.toml import read_text, read_toml
from detsdk._lock.values import checked


@dataclass(frozen=True)
class Options:
    #: Only what some source gave.
    values: Mapping[str, Any]
    seed_is_argument: bool
    #: The DETSDK_SEED that the argument overrides.
    overridden_seed: int | None


def resolve(arguments: Mapping[str, object]) -> Options:
    """Every source is checked, also one that a higher one overrides."""
    given = {
        option: checked(option, value, f"The {option} passed to lock()")
        for option, value in arguments.items()
        if value is not None
    }
    variables = from_variables(os.environ)
    values = {**from_project(), **variables, **given}
    is_overridden = variables.get("seed", values.get("seed")) != values.get("seed")
    return Options(values, "seed" in given, variables["seed"] if is_overridden else None)


def from_variables(environment: Mapping[str, str]) -> dict[str, Any]:
    known = OPTION_VARIABLES.values()
    for name in environment:
        # Other names may be the user's own. A slip of the keys would collapse a seed sweep.
        is_unknown = name.startswith("DETSDK_") and name not in known
        option = name.removeprefix("DETSDK_").lower()
        if is_unknown and (close := suggestion(option, OPTIONS, cutoff=0.75)):
            hint = f"Did you mean {OPTION_VARIABLES[close]}?"
            raise UsageError(f"The environment variable {name} is not an option. {hint}")
    return {
        option: checked(option, environment[name], f"The environment variable {name}", is_text=True)
        for option, name in OPTION_VARIABLES.items()
        if name in environment
    }


def from_project() -> dict[str, Any]:
    """The nearest [tool.detsdk] in or above the working directory."""
    try:
        folder = Path.cwd()
    except FileNotFoundError:  # it has been deleted, and any project with it
        return {}
    for path in (parent / "pyproject.toml" for parent in (folder, *folder.parents)):
        # A file that does not mention detsdk is not ours to complain about.
        if os.path.isfile(path) and "detsdk" in read_text(path, errors="replace"):
            tools = read_toml(path).get("tool")
            if isinstance(tools, dict) and "detsdk" in tools:
                return _from_table(tools["detsdk"], f"[tool.detsdk] of {path}")
    return {}


def _from_table(table: object, origin: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"{origin} must be a table, not {table!r}.")
    values = {}
    for key, value in table.items():
        option = key.replace("-", "_")
        if option not in OPTIONS:
            raise UsageError(
                f"{origin} has an unknown option {key!r}. {choices_hint(key, OPTIONS)}"
            )
        values[option] = checked(option, value, f"The {key} in {origin}")
    return values
