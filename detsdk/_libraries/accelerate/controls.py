"""Having `skip_first_batches` go on with a restored pass.

By itself it makes another loader, which shuffles anew and starts workers of its own.
"""

from __future__ import annotations

from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.torch.loading import resuming
from detsdk._python.modules import loaded
from detsdk._python.patches import PatchWithAliases
from detsdk._python.wrappers import Function, around


class _Rest:
    """Stands for a DataLoader, and gives what follows the first batches of its restored pass."""

    def __init__(self, loader: Any, batches: int) -> None:
        self._loader, self._batches = loader, batches

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def __len__(self) -> int:
        return max(len(self._loader) - self._batches, 0)

    def __iter__(self) -> Any:
        resuming.go_on(self._loader, batches=self._batches)
        return iter(self._loader)


@around
def _skipping(original: Function, dataloader: Any, num_batches: int = 0) -> Any:
    skipping = original(dataloader, num_batches)
    inner = getattr(dataloader, "base_dataloader", dataloader)
    taken = resuming.place_of(inner) if num_batches else None
    if taken is None:
        return skipping
    if type(skipping).__name__ == "DataLoaderDispatcher":  # it cuts and pads all that it has read
        skipping.base_dataloader, skipping.skip_batches = _Rest(inner, 0), num_batches
    elif taken - num_batches not in (0, 1):  # it fetches one ahead; other counts are not a resume's
        return skipping
    elif inner is dataloader:
        return _Rest(inner, num_batches)
    else:
        skipping.base_dataloader, skipping.skip_batches = _Rest(inner, num_batches), 0
    return skipping


class AccelerateControls(Controls):
    """The controls of Accelerate."""

    def controls(self, settings: Settings) -> list[Control]:
        def patch() -> list[PatchWithAliases]:
            module = loaded("accelerate.data_loader")
            return [PatchWithAliases(module, "skip_first_batches", _skipping)]

        return [PatchControl("accelerate.skipping", patch)]
