"""What lock() sets in loky."""

from __future__ import annotations

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.python import pools


class LokyControls(Controls):
    """The controls of loky."""

    def controls(self, settings: Settings) -> list[Control]:
        executor = "loky.process_executor", "ProcessPoolExecutor"
        return [PatchControl("loky.executor", lambda: pools.patch_executor(*executor))]
