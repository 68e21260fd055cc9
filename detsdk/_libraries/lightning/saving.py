"""The lock's entry in a Lightning checkpoint: where the loop stands, and each rank's snapshot."""

from __future__ import annotations

import datetime
import json
from dataclasses import dataclass, field
from typing import Any

from detsdk._python.modules import LazyModule
from detsdk._random import checkpoints
from detsdk.errors import Message

torch = LazyModule("torch")
KEY, FORMAT = "detsdk", 1
#: The stages of the loop at which a checkpoint can be resumed exactly.
BATCH, VALIDATED, ADVANCED, ENDING, ENDED = "batch", "validated", "advanced", "ending", "ended"
#: Before a batch that has been fetched.
FETCHED = "fetched"
_PATIENCE = datetime.timedelta(seconds=30)


@dataclass
class Fit:
    """What the lock knows of one Trainer."""

    stage: str = ""
    #: The place at which `fit` was told to stop. What it runs after that, an unbroken one does not.
    stopped: dict[str, Any] | None = None
    #: The entry of the checkpoint that is being resumed, until it is restored. {} if it has none.
    resuming: dict[str, Any] | None = None
    problems: list[Message] = field(default_factory=list)
    #: The global step of the last checkpoint, and how many it has had.
    saves: tuple[int, int] = (0, 0)


def fit_of(trainer: Any) -> Fit:
    fit: Fit = vars(trainer).setdefault("_detsdk_fit", Fit())
    return fit


def _stage(trainer: Any) -> str:
    stage, batches = fit_of(trainer).stage, trainer.fit_loop.epoch_loop.batch_progress.total
    if stage != BATCH or batches.processed == batches.ready:
        return stage
    return FETCHED if batches.started < batches.ready else ""


def place(trainer: Any) -> dict[str, Any]:
    """Return where this rank stands now."""
    loop, stage = trainer.fit_loop, _stage(trainer)
    fetcher, (snapshot, problems) = loop._data_fetcher, checkpoints.take()
    fit_of(trainer).problems += problems
    is_in_epoch = stage in (BATCH, FETCHED, VALIDATED, ADVANCED)
    batches = loop.epoch_loop.batch_progress.current.ready - (stage == FETCHED)
    is_accumulating = (
        is_in_epoch
        and batches % trainer.accumulate_grad_batches != 0
        and (stage == FETCHED or loop.epoch_loop._should_accumulate())
    )
    parameters = trainer.lightning_module.named_parameters() if is_accumulating else ()
    gradients = {name: each.grad for name, each in parameters if each.grad is not None}
    metrics = trainer._logger_connector._callback_metrics.items()  # reading more would sync ranks
    own = {
        "snapshot": snapshot,
        "ahead": len(getattr(fetcher, "batches", ())) + (stage == FETCHED),
        "consumed": list(
            getattr(getattr(loop._combined_loader, "_iterator", None), "_consumed", ())
        ),
        "metrics": {name: float(each) for name, each in metrics if each.numel() == 1},
    }
    is_alone = trainer.world_size == 1
    return {
        "format": FORMAT,
        "step": trainer.global_step,
        "stage": stage,
        "loop": loop.state_dict(),
        "reloaded": loop._last_train_dl_reload_epoch,
        "gradients": {n: g.detach().cpu().clone() for n, g in gradients.items() if is_alone},
        "lacks_gradients": bool(gradients) and not is_alone,
        "ranks": [own],
    }


def entry(trainer: Any) -> dict[str, Any]:
    """Return what goes into a checkpoint. That of the first rank holds all ranks' places."""
    fit, step = fit_of(trainer), trainer.global_step
    found = fit.stopped if fit.stopped and fit.stopped["step"] == step else place(trainer)
    if trainer.world_size == 1:
        return found
    # Through the store, since a collective would hang for good if only this rank is saving.
    fit.saves = step, fit.saves[1] + 1 if fit.saves[0] == step else 1
    store = torch.distributed.distributed_c10d._get_default_store()
    keys = [f"detsdk/checkpoint/{fit.saves}/{rank}" for rank in range(trainer.world_size)]
    if not trainer.is_global_zero:
        store.set(keys[trainer.global_rank], json.dumps(found["ranks"][0]))
        return found
    store.wait(keys[1:], _PATIENCE)
    others = [json.loads(store.get(key)) for key in keys[1:]]
    for key in keys[1:]:
        store.delete_key(key)
    return {**found, "ranks": [*found["ranks"], *others]}
