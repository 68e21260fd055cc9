"""This process's lock, in the forms that a child, a reference and a report take."""

from __future__ import annotations

from typing import Any

from detsdk._config.settings import OPTIONS
from detsdk._lock.engine import ENGINE
from detsdk._random import lock_state


def options() -> dict[str, Any] | None:
    """The lock's options, or None without a lock."""
    if (settings := lock_state.settings) is None:
        return None
    return {name: getattr(settings, name) for name in OPTIONS if name != "receipt"}


def in_brief() -> dict[str, int | None] | None:
    """The seed and the thread count that are in use, or None without a lock."""
    if (settings := lock_state.settings) is None:
        return None
    return {"seed": settings.seed_in_use, "threads": settings.threads_in_use}


def portability_gaps() -> tuple[list[str], str]:
    """The libraries in use that portable mode does not cover, and the reasons as sentences."""
    gaps = ENGINE.portability_gaps()
    return list(gaps), " ".join(each.text for each in gaps.values())
