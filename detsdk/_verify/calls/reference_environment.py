"""What a reference records of where it was made. It is committed, so it names no path."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from detsdk._config.settings import OPTIONS
from detsdk._environment import current, diff, formats
from detsdk._random import lock_state


def recorded() -> dict[str, Any]:
    """Return a reference's keys for the lock and the environment of this process."""
    now = current.in_full(_lock())
    return {"lock": now.lock, "environment": formats.for_reference(now)}


def changes_since(stored: Mapping[str, Any]) -> tuple[diff.EnvironmentChange, ...]:
    """Return how this process differs from the one that made a reference."""
    saved = replace(formats.from_audit_or_reference(stored["environment"]), lock=stored["lock"])
    return diff.changes_between(saved, current.in_full(_lock()))


def _lock() -> dict[str, Any] | None:
    if lock_state.settings is None:
        return None
    settings = asdict(lock_state.settings)
    values = {name: settings[name] for name in OPTIONS if name in settings and name != "strict"}
    return {k: sorted(v) if isinstance(v, frozenset) else v for k, v in values.items()}
