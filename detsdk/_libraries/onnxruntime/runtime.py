"""ONNX Runtime's settings, for another thread count or another process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from detsdk._contracts.runtime import Runtime
from detsdk._libraries.onnxruntime.model import new_session, options_of, providers_of, source_of
from detsdk._python.modules import loaded
from detsdk._random import lock_state

ort = loaded("onnxruntime")


def _session_in_child(source: Any, options: dict[str, Any], providers: Sequence[Any]) -> Any:
    settings = lock_state.settings
    if settings is not None and settings.threads_given:  # the count that is being tried
        options["intra_op_num_threads"] = settings.threads
    return new_session(source, options, providers)


class OnnxRuntimeRuntime(Runtime):
    """The process-wide settings of ONNX Runtime."""

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        if not isinstance(value, ort.InferenceSession):
            return None
        return _session_in_child, (source_of(value), options_of(value), providers_of(value))
