"""Following StatefulDataLoader, which saves its position but no generator, and draws to resume."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.torch.loading import hooks, passes, resuming
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import Function, around


@around
def _making(original: Function, loader: Any, /) -> Any:
    if (state := loader.next_iter_state) is None:
        return hooks.begin(loader, lambda: original(loader))
    stored = state.get("_snapshot", {})
    parts = [each for each in stored.get("_worker_snapshots", {}).values() if each]
    has_state = any(
        each["dataset_state"] is not None
        or (each["fetcher_state"] or {"dataset_iter_state": True})["dataset_iter_state"] is not None
        for each in parts[:1]
    )
    # It reads again what came after its last snapshot, or all of a dataset without a state.
    skipped = stored["_snapshot_step"] if has_state else 0
    if not stored and not isinstance(loader.dataset, loaded("torch.utils.data").IterableDataset):
        skipped = state["_num_yielded"]
    if (plan := resuming.plan_for(loader)) is not None and plan.entry["passes"]:
        return plan.begin_loaded(loader, skipped, lambda: original(loader))
    return hooks.begin(loader, lambda: original(loader))


@around
def _resetting(original: Function, iterator: Any, /, loader: Any, *args: Any, **kwargs: Any) -> Any:
    def reset() -> Any:
        original(iterator, loader, *args, **kwargs)
        return iterator

    is_new = passes.starting.current is not None or kwargs.get("first_iter")
    return reset() if is_new else hooks.begin(loader, reset)


def _patch_loader() -> Iterator[Change]:
    module = loaded("torchdata.stateful_dataloader.stateful_dataloader")
    with_workers = module._StatefulMultiProcessingDataLoaderIter
    yield hooks.OnAssignment(with_workers, "_worker_init_fn", hooks.recording)
    yield Patch(module.StatefulDataLoader, "_get_iterator", _making)
    yield Patch(with_workers, "_mark_worker_as_unavailable", hooks.dismissing)
    yield Patch(with_workers, "_reset", _resetting)


class TorchdataControls(Controls):
    """The controls of torchdata."""

    def controls(self, settings: Settings) -> list[Control]:
        return [PatchControl("torchdata.loader", _patch_loader)]
