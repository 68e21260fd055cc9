"""What lock() sets in TensorFlow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl, Undo, ValueControl, in_order
from detsdk._libraries.tensorflow import eager, seeds, threads
from detsdk._python.modules import loaded
from detsdk._python.patches import Change


def _experimental() -> Any:
    return loaded("tensorflow").config.experimental


def _set_op_determinism(enabled: bool) -> None:
    if enabled:
        _experimental().enable_op_determinism()
    else:
        loaded("tensorflow.python.framework.config").disable_op_determinism()


class OpDeterminism(ValueControl):
    """It makes unseeded random ops raise, so where seeds are skipped it brings random ones."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            "tensorflow.op-determinism",
            wanted=True,
            get=lambda: loaded("tensorflow.python.framework.config").is_op_determinism_enabled(),
            put=_set_op_determinism,
        )
        self._settings = settings

    def apply(self) -> Undo:
        return in_order([*seeds.stand_in_for_skipped(self._settings), super().apply()])


def _patch_datasets() -> Iterable[Change]:
    from detsdk._libraries.tensorflow import data  # large, and most programs never need it

    return data.patch_datasets()


class TensorFlowControls(Controls):
    """The controls of TensorFlow."""

    def entry_points(self) -> list[tuple[object, str]]:
        session = loaded("tensorflow.python.client.session").BaseSession
        return [(type(eager.context()), "ensure_initialized"), (session, "run")]

    def controls(self, settings: Settings) -> list[Control]:
        return [
            *seeds.controls(settings.seed),
            OpDeterminism(settings),
            PatchControl("tensorflow.data", _patch_datasets),
            threads.Pool("intra", settings),
            threads.Pool("inter", settings),
            ValueControl(
                "tensorflow.tf32",
                wanted=settings.tf32,
                get=lambda: _experimental().tensor_float_32_execution_enabled(),
                put=lambda enabled: _experimental().enable_tensor_float_32_execution(enabled),
            ),
        ]

    def chosen_threads(self) -> int | None:
        return threads.configured("intra")
