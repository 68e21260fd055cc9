"""The options of lock(), from its arguments, then DETSDK_*, then [tool.detsdk]."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from detsdk._config.project import project_table
from detsdk._config.settings import OPTION_VARIABLES, OPTIONS
from detsdk._lock.values import checked
from detsdk.errors import UsageError, suggestion


class Options(NamedTuple):
    #: Only what some source gave.
    values: Mapping[str, Any]
    seed_is_argument: bool
    #: The DETSDK_SEED that the argument overrides.
    overridden_seed: int | None
    #: The options that the call itself names.
    arguments: tuple[str, ...] = ()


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
    return Options(
        values, "seed" in given, variables["seed"] if is_overridden else None, tuple(given)
    )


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
    project = project_table()
    return {
        option: checked(option, value, f"The {key} in {project.origin}")
        for key, value in project.values.items()
        if (option := key.replace("-", "_")) in OPTIONS
    }
