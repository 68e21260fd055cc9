"""What lock() sets in multiprocess."""

from __future__ import annotations

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.python import patch_spawn, pools


class MultiprocessControls(Controls):
    """The controls of multiprocess."""

    def controls(self, settings: Settings) -> list[Control]:
        return [
            PatchControl("multiprocess.spawn", lambda: patch_spawn("multiprocess.spawn")),
            PatchControl("multiprocess.pool", lambda: pools.patch_pool("multiprocess.pool")),
        ]
