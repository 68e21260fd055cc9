"""The capability `steps`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from detsdk._contracts import Capability

#: Layers' names, by their id().
Layers = dict[int, str]

#: Called with the weights after each optimizer step.
OnStep = Callable[[Sequence[Any]], None]


class Steps(Capability):
    """How to see a library train."""

    def watch_steps(self, on_step: OnStep) -> None:
        """Call back after each optimizer step, until the process ends."""

    def watch_training(self, value: Any) -> AbstractContextManager[Layers] | None:
        """For a model: a context that collects the layers that run in training mode."""
        return None
