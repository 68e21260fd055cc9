"""What lock() sets in Lightning."""

from __future__ import annotations

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.lightning import checkpoints


class LightningControls(Controls):
    """The controls of Lightning."""

    def controls(self, settings: Settings) -> list[Control]:
        name = f"{self.library.name}.checkpoints"
        package = self.library.control_specs[name].waits_for or self.library.module
        return [PatchControl(name, lambda: checkpoints.patch_trainer(package))]
