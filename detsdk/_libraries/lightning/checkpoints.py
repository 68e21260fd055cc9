"""Having Lightning's checkpoints carry a snapshot, and a resumed `fit` go on from that.

By itself it saves no generator, begins the loader's pass anew, and leaves out a validation or an
epoch's end that was still to come. Here its loops are put back as they stood, and simply go on.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from detsdk._libraries.lightning import saving
from detsdk._libraries.lightning.saving import (
    ADVANCED,
    BATCH,
    ENDED,
    ENDING,
    FETCHED,
    VALIDATED,
    fit_of,
)
from detsdk._libraries.torch.loading import resuming
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, after, around, before
from detsdk._random import checkpoints, lock_state, scopes
from detsdk.errors import describe

torch = LazyModule("torch")
_FLAGS = "_restarting", "_loaded_from_state_dict", "_resuming_from_checkpoint"


@around
def _adding(original: Function, connector: Any, /, *args: Any, **kwargs: Any) -> Any:
    checkpoint, fit = original(connector, *args, **kwargs), fit_of(connector.trainer)
    if scopes.root() and "optimizer_states" in checkpoint and (fit.stage or fit.stopped):
        try:
            checkpoint[saving.KEY] = saving.entry(connector.trainer)
        except Exception as error:  # noqa: BLE001  # the checkpoint matters more
            fit.problems.append(checkpoints.NOT_ADDED.format(describe(error)))
    return checkpoint


@after
def _reporting(trainer: Any) -> None:
    fit = fit_of(trainer)
    problems, fit.problems = fit.problems, []
    lock_state.warn_once(*problems)


def _note_stop(trainer: Any) -> None:
    fit = fit_of(trainer)
    if fit.stopped is None and scopes.root():
        try:
            fit.stopped = saving.place(trainer)
        except Exception as error:  # noqa: BLE001  # the program may never save
            fit.problems.append(checkpoints.NOT_ADDED.format(describe(error)))


@before
def _in_batch(loop: Any) -> None:
    fit = fit_of(loop.trainer)
    fit.stage, fit.stopped = BATCH, None
    checkpoints.begin_training()


@around
def _after_batch(original: Function, loop: Any, /, *args: Any) -> None:
    trainer, fit = loop.trainer, fit_of(loop.trainer)
    if (trainer.should_stop or loop._is_training_done) and not loop._num_ready_batches_reached():
        _note_stop(trainer)
    fit.stage = "validating"
    try:
        original(loop, *args)
    except SystemExit:  # how it answers SIGTERM, once all is done
        fit.stage = ADVANCED
        raise
    fit.stage = ADVANCED


@before
def _after_validation(loop: Any) -> None:
    if (fit := fit_of(loop.trainer)).stage == "validating":
        fit.stage = VALIDATED


@around
def _ending_epoch(original: Function, loop: Any, /) -> None:
    fit = fit_of(loop.trainer)
    fit.stage = ENDING
    try:
        original(loop)
    finally:
        if loop.epoch_progress.total.completed == loop.epoch_progress.total.ready:
            fit.stage = ENDED


@before
def _ending_fit(loop: Any) -> None:
    checkpoints.begin_training()
    if fit_of(loop.trainer).stage:
        _note_stop(loop.trainer)  # its loaders and their workers are about to be ended


@after
def _reading(connector: Any) -> None:
    trainer, checkpoint = connector.trainer, connector._loaded_checkpoint
    resuming.expect_trainer()
    is_resumed = checkpoint and trainer.state.fn == "fit" and scopes.root()
    fit_of(trainer).resuming = dict(checkpoint.get(saving.KEY, {})) if is_resumed else None


@after
def _forgetting(connector: Any) -> None:
    """Leave it to Lightning where a tuner goes back to a checkpoint of its own."""
    vars(connector.trainer)["_detsdk_fit"] = saving.Fit()


def _why_not(trainer: Any, entry: dict[str, Any]) -> str:
    if entry.get("format") != saving.FORMAT:
        return "was saved by a newer detsdk"
    if len(entry["ranks"]) != trainer.world_size:
        return f"was saved by {len(entry['ranks'])} ranks, and here are {trainer.world_size}"
    if entry["stage"] not in (BATCH, FETCHED, VALIDATED, ADVANCED, ENDING, ENDED):
        return "was saved in the midst of a step, of a validation or of an epoch's start"
    if entry["step"] != trainer.global_step or not all(e["snapshot"] for e in entry["ranks"]):
        return "has no snapshot of its step"
    return ""


def _loops_in(loop: Any) -> Iterator[Any]:
    yield loop
    for each in list(vars(loop).values()):
        if hasattr(each, "_restarting"):
            yield from _loops_in(each)


@around
def _resetting(original: Function, loop: Any, /) -> None:
    trainer, fit = loop.trainer, fit_of(loop.trainer)
    fit.stage, fit.stopped, entry = "", None, fit.resuming
    if entry == {}:
        lock_state.warn_once(checkpoints.NOT_FOUND.format("has no snapshot"))
    elif entry and (why := _why_not(trainer, entry)):
        lock_state.report_problem(checkpoints.NOT_FOUND.format(why))
        entry = None
    if not entry:
        fit.resuming = None
        original(loop)
        return
    loop.load_state_dict(entry["loop"])
    for each in _loops_in(loop):
        vars(each).update(dict.fromkeys(_FLAGS, False))
    original(loop)
    loop._last_train_dl_reload_epoch = entry["reloaded"]
    metrics = entry["ranks"][trainer.global_rank]["metrics"].items()
    trainer._logger_connector._callback_metrics.update((n, torch.tensor(v)) for n, v in metrics)
    if entry["stage"] == ENDING:
        if loop.epoch_loop._num_ready_batches_reached():
            loop.epoch_loop.update_lr_schedulers("epoch", update_plateau_schedulers=True)
        loop.epoch_progress.increment_completed()
    elif entry["stage"] != ENDED:  # so that the epoch's start is not run again
        loop._restart_stage = loaded(type(loop).__module__).RestartStage.RESTARTED_MID_EPOCH


@before
def _beginning_epoch(loop: Any) -> None:
    trainer, fit = loop.trainer, fit_of(loop.trainer)
    fit.stage, fit.stopped = "beginning", None
    if fit.resuming and fit.resuming["stage"] in (ENDING, ENDED):
        entry, fit.resuming = fit.resuming, None
        loop._combined_loader_states_to_load = []
        checkpoints.put_back(entry["ranks"][trainer.global_rank]["snapshot"])
        resuming.end_other_passes()


@around
def _keeping_progress(original: Function, loop: Any, /) -> None:
    if not fit_of(loop.trainer).resuming:
        original(loop)


@around
def _beginning_batches(original: Function, loop: Any, /, fetcher: Any) -> None:
    trainer, fit = loop.trainer, fit_of(loop.trainer)
    if not fit.resuming:
        original(loop, fetcher)
        return
    entry, fit.resuming = fit.resuming, None
    stage, progress = entry["stage"], loop.batch_progress
    for counts in progress.total, progress.current:
        counts.ready = counts.started = counts.completed = counts.processed
    progress.is_last_batch &= stage != FETCHED
    _go_on(trainer, entry, fetcher)
    loop._restarting = True  # so that it keeps the iterator
    original(loop, fetcher)
    loop._restarting = False
    if stage in (BATCH, VALIDATED):
        fit.stage, loop._skip_next_val = stage, stage == VALIDATED
        loop.on_advance_end(fetcher)


def _go_on(trainer: Any, entry: dict[str, Any], fetcher: Any) -> None:
    """Restore the snapshot and the gradients, and start the loaders where they stood."""
    own, loop = entry["ranks"][trainer.global_rank], trainer.fit_loop
    combined = loop._combined_loader
    if states := loop._combined_loader_states_to_load:
        loop._combined_loader_states_to_load = []
        combined._load_state_dicts(states)
    if checkpoints.put_back(own["snapshot"]):
        for loader in combined.flattened:
            has_place = resuming.go_on(loader, ahead=own["ahead"])
            if not (has_place or hasattr(loader, "load_state_dict")):
                why = f"holds no place for the train loader, a {type(loader).__name__}"
                lock_state.report_problem(checkpoints.NOT_FOUND.format(why))
        resuming.end_other_passes()
    iter(fetcher)
    if own["consumed"]:
        combined._iterator._consumed = list(own["consumed"])
    for name, parameter in trainer.lightning_module.named_parameters():
        if name in entry["gradients"]:
            parameter.grad = entry["gradients"][name].to(parameter.device)
    if entry["lacks_gradients"]:
        why = "was saved between two optimizer steps, without the gradients that its ranks had"
        lock_state.report_problem(checkpoints.NOT_FOUND.format(why))


@after
def _saying_inexact(connector: Any) -> None:
    if connector._loaded_checkpoint and connector.trainer.state.fn == "fit":
        why = "is resumed by a release of Lightning whose loops the lock cannot steer"
        lock_state.warn_once(checkpoints.NOT_FOUND.format(why))


def patch_trainer(package: str) -> Iterator[Patch]:
    """Patch `lightning.pytorch` or `pytorch_lightning`."""
    module = loaded(f"{package}.trainer.connectors.checkpoint_connector")
    connector = getattr(module, "_CheckpointConnector", None) or module.CheckpointConnector
    if not hasattr(loaded(f"{package}.loops.fit_loop"), "RestartStage"):
        yield Patch(connector, "restore_training_state", _saying_inexact)
        return
    loops = loaded(f"{package}.loops")
    yield Patch(connector, "dump_checkpoint", _adding)
    yield Patch(connector, "restore_training_state", _reading)
    yield Patch(connector, "restore", _forgetting)
    yield Patch(loaded(package).Trainer, "save_checkpoint", _reporting)
    yield Patch(loops._FitLoop, "reset", _resetting)
    yield Patch(loops._FitLoop, "on_advance_start", _beginning_epoch)
    yield Patch(loops._FitLoop, "on_advance_end", _ending_epoch)
    yield Patch(loops._FitLoop, "on_run_end", _ending_fit)
    yield Patch(loops._TrainingEpochLoop, "reset", _keeping_progress)
    yield Patch(loops._TrainingEpochLoop, "on_run_start", _beginning_batches)
    yield Patch(loops._TrainingEpochLoop, "advance", _in_batch)
    yield Patch(loops._TrainingEpochLoop, "on_advance_end", _after_batch)
    yield Patch(loops._EvaluationLoop, "on_run_end", _after_validation)
