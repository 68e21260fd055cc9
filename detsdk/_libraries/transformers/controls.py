"""What lock() sets in transformers."""

from __future__ import annotations

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.transformers import checkpoints, positions


class TransformersControls(Controls):
    """The controls of transformers."""

    def controls(self, settings: Settings) -> list[Control]:
        controls: list[Control] = [
            PatchControl("transformers.checkpoints", checkpoints.patch_trainer)
        ]
        if settings.batch_invariant:
            controls.append(PatchControl("transformers.positions", positions.patch_models))
        return controls
