"""From the options of lock(), DETSDK_* and [tool.detsdk] to the settings of a lock.

`read_request` consults and checks the sources. `resolve` and what follows it are pure.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from detsdk._config import project_table
from detsdk._config.settings import (
    BATCH_USE,
    CHILDREN,
    GROUPS,
    OPTION_VARIABLES,
    OPTIONS,
    SEEDS,
    BadValueError,
    Settings,
    ThreadCount,
)
from detsdk._libraries import all_libraries
from detsdk._random import lock_state
from detsdk.errors import UsageError, choices_hint, suggestion

#: Part of the stored results. Few machines have fewer cores, and more threads than cores are slow.
PORTABLE_THREADS = 2
#: The options whose results follow the CPU when they are on.
_NOT_PORTABLE = ("tf32", "onednn", "nnpack")


class Request(NamedTuple):
    """What one call of lock() asks for."""

    #: Only what some source gave.
    values: Mapping[str, Any]
    #: The options that the call itself names.
    arguments: frozenset[str] = frozenset()
    #: The DETSDK_SEED that the argument overrides.
    overridden_seed: int | None = None

    @property
    def named(self) -> dict[str, Any]:
        """The values of the options that the call itself names."""
        return {name: value for name, value in self.values.items() if name in self.arguments}


class Outer(NamedTuple):
    """The lock that is active when lock() is called."""

    settings: Settings
    withholds_seeds: bool = False
    #: The controls of the group "seeds" that it has left out.
    unseeded: frozenset[str] = frozenset()


class Role(NamedTuple):
    """What depends on the process that calls lock()."""

    #: Gives the thread count where nothing else does.
    threads: Callable[[], ThreadCount]
    #: Whether it is a child without a key, whose siblings would take the same seed.
    withholds_seeds: bool = False


def read_request(arguments: Mapping[str, object]) -> Request:
    """Return the options of all three sources. One that a higher one overrides is checked too."""
    lock_state.read_debug_variable()
    given = {
        option: checked(option, value, f"The {option} passed to lock()")
        for option, value in arguments.items()
        if value is not None
    }
    variables, project = from_variables(os.environ), from_project()
    values = {**project, **variables, **given}
    if values.get("worker_invariant") and (needed := {CHILDREN, SEEDS} & {*values.get("skip", ())}):
        message = f"worker_invariant cannot go with skipping {min(needed)}. Leave out one of them."
        raise UsageError(message, code="conflicting-options")
    if lock_state.debug:
        sources = {
            **dict.fromkeys(project, project_table().origin),
            **dict.fromkeys(given, "lock()"),
        }
        sources.update({name: OPTION_VARIABLES[name] for name in variables.keys() - given})
        for name, value in values.items():
            shown = sorted(value) if isinstance(value, frozenset) else value
            lock_state.debug("options", f"{name}={shown}, from {sources[name]}")
    is_overridden = variables.get("seed", values.get("seed")) != values.get("seed")
    return Request(values, frozenset(given), variables["seed"] if is_overridden else None)


def from_variables(environment: Mapping[str, str]) -> dict[str, Any]:
    """Return the options that DETSDK_* variables give."""
    known = OPTION_VARIABLES.values()
    for name in environment:
        # Other names may be the user's own. A slip of the keys would collapse a seed sweep.
        is_unknown = name.startswith("DETSDK_") and name not in known
        option = name.removeprefix("DETSDK_").lower()
        if is_unknown and (close := suggestion(option, OPTIONS, cutoff=0.75)):
            hint = f"Did you mean {OPTION_VARIABLES[close]}?"
            message = f"The environment variable {name} is not an option. {hint}"
            raise UsageError(message, code="unknown-option")
    return {
        option: checked(option, environment[name], f"The environment variable {name}", is_text=True)
        for option, name in OPTION_VARIABLES.items()
        if name in environment
    }


def from_project() -> dict[str, Any]:
    """Return the options that [tool.detsdk] gives."""
    project = project_table()
    return {
        option: checked(option, value, f"The {key} in {project.origin}")
        for key, value in project.values.items()
        if (option := key.replace("-", "_")) in OPTIONS
    }


def checked(option: str, value: object, origin: str, *, is_text: bool = False) -> Any:
    """Return a value in its one form. `origin` is the error's subject, such as "DETSDK_SEED"."""
    try:
        parsed = OPTIONS[option].parse(value, is_text)
        return frozenset(map(_skip_name, sorted(parsed))) if option == "skip" else parsed
    except BadValueError as refusal:
        raise UsageError(f"{origin} {refusal}", code="bad-option") from None


def _skip_name(name: str) -> str:
    if name in GROUPS:
        return name
    libraries = [library for library in all_libraries() if library.control_specs]
    names = [library.name for library in libraries]
    controls = [control for library in libraries for control in library.control_specs]
    controls += [f"{each.name}.{BATCH_USE}" for each in all_libraries() if each.has("model")]
    if name in names or name in controls:
        return name
    for library in libraries:
        if name in library.aliases:
            return library.name
    hint = choices_hint(name, controls if "." in name else [*GROUPS, *names])
    raise BadValueError(f"names {name!r}, which is no group, library or control. {hint}")


def keeps_streams(request: Request, outer: Outer | None, role: Role) -> bool:
    """Return whether the outer lock's streams go on, as they do if no seed is named."""
    if outer is None or outer.withholds_seeds or role.withholds_seeds:
        return False
    return "seed" not in request.arguments


def resolve(request: Request, outer: Outer | None, role: Role) -> Settings:
    """Return a new lock's settings. The outer lock's options stay unless the call names them."""
    earlier = outer.settings if outer else None
    values = {**request.values, **(_carried_over(earlier, request) if earlier else {})}
    settings = Settings(**values, threads_source="given" if "threads" in values else "default")
    settings = _with_portability(settings, earlier)
    if not settings.threads_given:
        stays = earlier is not None and earlier.threads_in_use
        settings = settings.with_threads(
            earlier.thread_count if earlier and stays else role.threads()
        )
    if outer is not None and keeps_streams(request, outer, role):
        settings = dataclasses.replace(settings, seed=outer.settings.seed)
        settings = settings.skipping(*outer.settings.skip & {SEEDS})
        return settings if SEEDS in settings.skip else settings.skipping(*outer.unseeded)
    return settings.skipping(SEEDS) if role.withholds_seeds else settings


def _carried_over(earlier: Settings, request: Request) -> dict[str, object]:
    """Return the earlier options that the call does not name. A skip of seeds is not among them."""
    values = {name: getattr(earlier, name) for name in OPTIONS}
    values["skip"] = (earlier.skip - {SEEDS}) | request.values.get("skip", frozenset())
    return {
        name: value
        for name, value in values.items()
        if name != "seed" and name not in request.arguments
        if (earlier.threads_given if name == "threads" else value != OPTIONS[name].default)
    }


def resolve_child(
    parent: Settings, given: Mapping[str, Any], asked: int | None, default: int | None
) -> Settings:
    """Return a child's settings.

    Args:
        parent: The parent's settings.
        given: The options that the parent has set for this child.
        asked: The thread count that the child's own variables ask for.
        default: The thread count of a rank or a worker, where nobody has chosen one.
    """
    source = "given" if "threads" in given else parent.threads_source
    settings = dataclasses.replace(parent, **given, threads_source=source)
    if settings.portable and not parent.portable and "threads" not in given:
        settings = settings.with_threads(ThreadCount(PORTABLE_THREADS, "given"))
    settings = _with_portability(settings, parent)
    if asked and asked != settings.threads and not settings.threads_given:
        return settings.with_threads(ThreadCount(asked, "chosen"))
    if default and settings.threads_source == "default":
        return settings.with_threads(ThreadCount(default, "default"))
    return settings


def _with_portability(settings: Settings, earlier: Settings | None) -> Settings:
    """Add what portable mode implies. It stays on, since libraries keep their instruction sets."""
    if not (settings.portable or (earlier and earlier.portable)):
        return settings
    for name in _NOT_PORTABLE:
        if getattr(settings, name):
            message = f"portable cannot go with {name}=True, whose results follow the CPU."
            raise UsageError(message, code="portable-conflict")
    if not settings.threads_given:
        # As if given, so that neither the environment nor a pool or a launcher changes the count.
        settings = settings.with_threads(ThreadCount(PORTABLE_THREADS, "given"))
    return dataclasses.replace(settings, portable=True, tf32=False, onednn=False, nnpack=False)
