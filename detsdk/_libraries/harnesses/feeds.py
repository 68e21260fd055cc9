"""Naming the arguments of a call, for a model that takes its inputs by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from detsdk.errors import UsageError


def feed_for(
    names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """From arrays in the model's order, one mapping, or keywords."""
    if len(args) == 1 and isinstance(args[0], Mapping):
        return {**args[0], **kwargs}
    if len(args) > len(names) or not (args or kwargs or not names):
        wanted = ", ".join(names) or "none"
        raise UsageError(f"The model got {len(args)} inputs, and it takes these: {wanted}.")
    return {**dict(zip(names, args)), **kwargs}
