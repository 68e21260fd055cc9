"""Keras's settings, for another thread count or another process."""

from __future__ import annotations

from detsdk._contracts.runtime import Runtime
from detsdk._python.modules import loaded

keras = loaded("keras")


class KerasRuntime(Runtime):
    """The process-wide settings of Keras."""

    def variables(self) -> dict[str, str]:
        return {"KERAS_BACKEND": keras.backend.backend()}
