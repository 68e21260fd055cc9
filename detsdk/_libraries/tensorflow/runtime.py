"""TensorFlow's settings, for another thread count or another process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from detsdk._contracts.runtime import Runtime
from detsdk._libraries.tensorflow import threads
from detsdk._python.modules import loaded

tf = loaded("tensorflow")


class TensorFlowRuntime(Runtime):
    """The process-wide settings of TensorFlow."""

    def settings(self) -> dict[str, Any]:
        config = loaded("tensorflow.python.framework.config")
        return {
            "deterministic": config.is_op_determinism_enabled(),
            "tf32": config.tensor_float_32_execution_enabled(),
        }

    def variables(self) -> dict[str, str]:
        count = threads.configured("intra")
        return {"TF_NUM_INTRAOP_THREADS": str(count)} if count else {}

    def adopt(self, settings: Mapping[str, Any]) -> None:
        tf.config.experimental.enable_tensor_float_32_execution(settings["tf32"])
        if settings["deterministic"]:
            tf.config.experimental.enable_op_determinism()
