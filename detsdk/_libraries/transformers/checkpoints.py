"""Having the Trainer's checkpoints carry a snapshot, and its resumed runs go on from that.

By itself it saves three global generators, puts them back after it has fetched the first batches,
starts other workers, and leaves out the end of an epoch whose last step it has saved.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detsdk._libraries.torch.loading import resuming
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around, before
from detsdk._random import checkpoints, lock_state, scopes
from detsdk._system.files import write_atomically
from detsdk._system.stored_files import Envelope
from detsdk.errors import DetsdkError, describe

_FILE = Envelope(
    "the lock's part of a Trainer's checkpoint",
    "format",
    1,
    fix="Resume from another checkpoint.",
    marks={"kind": "detsdk-trainer-state"},
)
_LARGEST_FILE = 2**30
_LOOP = "_init_training_state", "_run_epoch"


@dataclass
class _Progress:
    """Where one call of `train()` stands. The Trainer cannot tell it for a stream of no length."""

    epoch: int = 0
    #: The global step at which the epoch began, and whether its end has been run.
    first_step: int = 0
    has_ended: bool = False
    #: Whether it ended because training was told to stop.
    is_stopped: bool = False
    #: The checkpoint's, until it is restored.
    snapshot: Any = None
    #: Whether the epoch that is resumed has been restored, and so needs nothing of the Trainer.
    is_resumed: bool = False


def _progress(owner: Any) -> _Progress:
    """Return that of a Trainer, or of its handler of callbacks."""
    handler = getattr(owner, "callback_handler", owner)
    progress: _Progress = vars(handler).setdefault("_detsdk_progress", _Progress())
    return progress


def _path(trainer: Any, folder: str) -> Path:
    rank = f"_{trainer.args.process_index}" if trainer.args.world_size > 1 else ""
    return Path(folder, f"detsdk_state{rank}.json")


@around
def _adding(original: Function, trainer: Any, /, output_dir: str) -> None:
    original(trainer, output_dir)
    if scopes.root() is None:
        return
    progress, (snapshot, problems) = _progress(trainer), checkpoints.take()
    place = {
        name: getattr(progress, name) for name in ("epoch", "first_step", "has_ended", "is_stopped")
    }
    contents = {"step": trainer.state.global_step, "ranks": trainer.args.world_size, **place}
    try:
        text = json.dumps({**_FILE.header, **contents, "snapshot": snapshot})
        write_atomically(_path(trainer, output_dir), text.encode())
    except (OSError, DetsdkError) as error:
        problems = [checkpoints.NOT_ADDED.format(describe(error))]
    vars(trainer)["_detsdk_problems"] = problems


@around
def _reporting(original: Function, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = original(trainer, *args, **kwargs)
    # Only now, since a filter may raise, and the checkpoint must be whole first.
    lock_state.warn_once(*vars(trainer).pop("_detsdk_problems", ()))
    return result


def _read(trainer: Any, folder: str) -> Any:
    """Return what `_adding` wrote, or say why that is of no use and return None."""
    path, saved = _path(trainer, folder), None
    if not path.exists():
        lock_state.warn_once(checkpoints.NOT_FOUND.format(f"has no {path.name}"))
        return None
    try:
        saved = _FILE.read(path, largest=_LARGEST_FILE)
        fits = saved["step"], saved["ranks"], saved["snapshot"] is None
        is_whole = fits == (trainer.state.global_step, trainer.args.world_size, False)
        why = "" if is_whole else f"has a {path.name} that does not belong to this run"
    except (DetsdkError, KeyError) as error:
        why = f"is of no use ({describe(error)})"
    if why:
        lock_state.report_problem(checkpoints.NOT_FOUND.format(why))
    return None if why else saved


@around
def _starting(original: Function, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
    start = original(trainer, *args, **kwargs)
    resuming.expect_trainer()
    progress = vars(trainer.callback_handler)["_detsdk_progress"] = _Progress()
    folder = kwargs.get("resume_from_checkpoint", args[3] if len(args) > 3 else None)
    if folder is None or scopes.root() is None or not (saved := _read(trainer, folder)):
        return start
    per_epoch = kwargs.get("num_update_steps_per_epoch", args[1] if len(args) > 1 else None)
    steps = saved["step"] - saved["first_step"]
    # An epoch that was cut short, by max_steps or a callback, goes on as it does without the lock.
    is_cut = saved["is_stopped"] and steps < per_epoch
    progress.snapshot, progress.first_step = saved["snapshot"], saved["first_step"]
    if (saved["has_ended"] and not is_cut) or trainer.args.ignore_data_skip:
        progress.has_ended = True
        return start if trainer.args.ignore_data_skip else (saved["epoch"] + 1, 0)
    return saved["epoch"], steps * trainer.args.gradient_accumulation_steps


def _restore(progress: _Progress) -> None:
    snapshot, progress.snapshot = progress.snapshot, None
    progress.is_resumed = checkpoints.put_back(snapshot)


@around
def _calling(original: Function, handler: Any, /, event: str, *args: Any, **kwargs: Any) -> Any:
    progress = _progress(handler)
    if event == "on_epoch_begin" and progress.snapshot and progress.has_ended:
        _restore(progress)
        resuming.end_other_passes()
    elif event == "on_epoch_end":
        progress.has_ended, progress.is_stopped = True, args[2].should_training_stop
    elif event in ("on_substep_end", "on_pre_optimizer_step"):
        checkpoints.begin_training()
    return original(handler, event, *args, **kwargs)


@around
def _running(original: Function, trainer: Any, /, **kwargs: Any) -> Any:
    progress = _progress(trainer)
    progress.epoch, progress.has_ended, progress.is_stopped = kwargs["epoch"], False, False
    if progress.snapshot is None:
        progress.first_step = trainer.state.global_step
    else:
        _restore(progress)
        batches = kwargs["steps_trained_in_current_epoch"]
        if progress.is_resumed and batches < kwargs["steps_in_epoch"]:  # else only its end is left
            progress.is_resumed = _has_place(kwargs["train_dataloader"])
        resuming.end_other_passes()
    try:
        return original(trainer, **kwargs)
    finally:
        progress.is_resumed = False
        checkpoints.begin_training()


def _has_place(loader: Any) -> bool:
    """Return whether accelerate's `skip_first_batches` will find the loader's restored pass."""
    if resuming.place_of(getattr(loader, "base_dataloader", loader)) is None:
        why = "holds no place for this train loader"
        lock_state.report_problem(checkpoints.NOT_FOUND.format(why))
        return False
    return True


@around
def _loading(original: Function, trainer: Any, /, checkpoint: str | None) -> None:
    if not _progress(trainer).is_resumed:
        original(trainer, checkpoint)


@before
def _saying_inexact(_: Any) -> None:
    why = "is resumed by a release of transformers whose training loop the lock cannot steer"
    lock_state.warn_once(checkpoints.NOT_FOUND.format(why))


def patch_trainer() -> Iterator[Patch]:
    module = loaded("transformers.trainer")
    kind = module.Trainer
    if not all(hasattr(kind, name) for name in _LOOP):  # training itself is as locked as ever
        yield Patch(kind, "_load_rng_state", _saying_inexact)
        return
    yield Patch(kind, "_save_rng_state", _adding)
    yield Patch(kind, "_save_checkpoint", _reporting)
    yield Patch(kind, "_init_training_state", _starting)
    yield Patch(kind, "_run_epoch", _running)
    yield Patch(kind, "_load_rng_state", _loading)
    yield Patch(module.CallbackHandler, "call_event", _calling)
