"""What the models of transformers need for batch invariance, beyond torch's operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from detsdk._contracts.invariance import Invariance
from detsdk._libraries.transformers import positions
from detsdk._python.modules import is_loaded


class TransformersInvariance(Invariance):
    """Positions that ignore padding."""

    def operations(self) -> AbstractContextManager[object]:
        return positions.counting() if is_loaded(positions.MODELS) else nullcontext()

    def guard(self, objects: Sequence[Any]) -> Callable[[], None]:
        if is_loaded(positions.MODELS):
            positions.note_models(objects)
        return super().guard(objects)
