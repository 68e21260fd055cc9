"""What lock() sets in transformers."""

from __future__ import annotations

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.transformers import checkpoints


class TransformersControls(Controls):
    """The controls of transformers."""

    def controls(self, settings: Settings) -> list[Control]:
        return [PatchControl("transformers.checkpoints", checkpoints.patch_trainer)]
