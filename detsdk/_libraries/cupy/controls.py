"""What lock() sets in CuPy."""

from __future__ import annotations

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl, SeedControl
from detsdk._libraries.cupy import generators, histories


class CupyControls(Controls):
    """The controls of CuPy."""

    def controls(self, settings: Settings) -> list[Control]:
        shared = generators.GLOBAL
        return [
            SeedControl(
                "cupy.seed",
                settings.seed,
                put=shared.put,
                holds=None,  # a draw would start CUDA
                save=shared.set_aside,
                generator=shared,
            ),
            PatchControl("cupy.generators", generators.patch_entropy),
            PatchControl("cupy.snapshots", histories.patch_curand),
        ]
