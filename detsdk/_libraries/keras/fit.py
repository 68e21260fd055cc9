"""Resuming Keras 3's `fit` from a snapshot that one of its callbacks took.

A new `fit` differs from one that goes on in three ways. It looks at a first batch, which draws from
the global generators. Some releases shuffle arrays by a count that ignores `initial_epoch`. And it
begins at the start of its data, where the other may be inside an epoch or an endless dataset.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from types import FrameType
from typing import Any

from detsdk._contracts.controls import AbsentError
from detsdk._libraries.keras import epoch_logs
from detsdk._python.modules import is_loaded, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, after, around, before
from detsdk._random import lock_state, scopes
from detsdk.errors import Message

NAME = "keras.fit"
#: The attribute under which a data adapter has the series of its batches' streams.
SERIES = "_detsdk_series"
_DRAWN_FROM = ("python", "numpy", "torch")
_REWINDS, _RESTORED, _PROGRESS = "_detsdk_rewinds", "_detsdk_restored", "_detsdk_progress"
_LEFT_OUT = Message(
    "The snapshot was taken inside an epoch, and fit() leaves out its other batches or its "
    "validation, so this run may differ from an unbroken one. Pass initial_epoch={}.",
    code="state-not-restored",
)


class _Progress:
    """How far an `EpochIterator` has come."""

    #: The steps that it has handed out in this epoch.
    steps = 0
    #: The iterator of the batches, and the adapter's count of epochs when that was first read.
    batches: Any = None
    first_epoch: int | None = None


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _running_fit() -> FrameType | None:
    return next(filter(_is_fit, _frames()), None)


def _is_fit(frame: FrameType) -> bool:
    is_keras = str(frame.f_globals.get("__name__")).startswith("keras.src.backend.")
    return is_keras and frame.f_code.co_name == "fit"


def training_adapter() -> Any:
    """Return the adapter of the running `fit`'s training data, if it has one yet."""
    iterator = (fit := _running_fit()) and fit.f_locals.get("epoch_iterator")
    return iterator and iterator.data_adapter


def fetch_variables() -> None:
    """Put back the variables that JAX keeps outside the model while `fit` runs."""
    if fit := _running_fit():
        reader = loaded("keras").callbacks.Callback()
        reader.set_model(fit.f_locals["self"])
        _ = reader.model


def running_epoch() -> int:
    return int(fit.f_locals.get("epoch", 0)) if (fit := _running_fit()) else 0


def _size(iterator: Any) -> list[int | None]:
    counts = (
        iterator.data_adapter.num_batches,
        iterator.steps_per_epoch,
        iterator.steps_per_execution,
    )
    return [None if each is None else int(each) for each in counts]


def get_state() -> dict[str, Any] | None:
    """Return where the running `fit` stands, or None outside one."""
    if (fit := _running_fit()) is None:
        return None
    iterator = fit.f_locals["epoch_iterator"]
    if _RESTORED in vars(iterator):  # it has not got there yet
        return dict(vars(iterator)[_RESTORED])
    state = {"epoch": getattr(iterator.data_adapter, "_epoch", None)}
    if (progress := vars(iterator).get(_PROGRESS)) is None:
        return state
    hooks = {each.f_code.co_name for each in _frames()} & {
        "on_train_batch_begin",
        "on_train_batch_end",
    }
    is_stopped = (
        fit.f_locals["self"].stop_training
        and inspect.getgeneratorstate(iterator._epoch_iterator) == inspect.GEN_SUSPENDED
    )
    is_inside = bool(hooks or is_stopped)
    is_unvalidated = is_stopped and fit.f_locals.get("validation_data") is None
    is_carried = iterator.steps_per_epoch and iterator._current_iterator is not None
    carried = iterator._steps_seen // iterator.steps_per_execution - is_inside * progress.steps
    return {
        **state,
        "size": _size(iterator),
        "inside": fit.f_locals["epoch"] if is_inside else None,
        "steps": is_inside * progress.steps - ("on_train_batch_begin" in hooks),
        "carried": int(carried) if is_carried else None,
        "first epoch": progress.first_epoch,
        "series": vars(iterator.data_adapter).get(SERIES),
        "in a step": bool(hooks),
        "measured": epoch_logs.save(fit) if hooks or is_unvalidated else None,
    }


def set_state(state: dict[str, Any] | None) -> None:
    if state is None:
        return
    if (fit := _running_fit()) is not None:
        _go_on(fit.f_locals["epoch_iterator"], state)
    elif process := scopes.root():
        process.waiting[NAME] = state


def _set_epoch(iterator: Any, epoch: int | None) -> None:
    if epoch is not None and hasattr(iterator.data_adapter, "_epoch"):
        iterator.data_adapter._epoch = epoch


def _go_on(iterator: Any, state: Any) -> None:
    _set_epoch(iterator, state["epoch"])
    if state.get("series"):
        vars(iterator.data_adapter)[SERIES] = state["series"]
    if "size" in state and _PROGRESS not in vars(iterator):
        vars(iterator)[_RESTORED] = state


def _rewinds() -> list[Callable[[], object]]:
    restored = process.restored if (process := scopes.root()) else []
    drawn_from = [*filter(None, map(lock_state.generators.get, _DRAWN_FROM)), *restored]
    return [each.saved() for each in drawn_from]


def _forget_converters() -> None:
    """Keras wraps iterators in torch's loaders, and those cannot be read a second time."""
    if loaded("keras").backend.backend() == "torch":
        from detsdk._libraries.torch.loading import hooks

        hooks.forget("ConverterIterableDataset")


@before
def _noting_states(iterator: Any) -> None:
    if (process := scopes.root()) and NAME in process.waiting and _running_fit():
        _forget_converters()
        vars(iterator)[_REWINDS] = process.waiting.pop(NAME), _rewinds()


@after
def _going_on(iterator: Any) -> None:
    if _REWINDS in vars(iterator):
        state, rewinds = vars(iterator).pop(_REWINDS)
        vars(iterator).pop(_PROGRESS, None)  # of the look at a first batch
        _go_on(iterator, state)
        for rewind in rewinds:
            rewind()


def _counted(iterator: Any, steps: Iterator[Any]) -> Iterator[Any]:
    progress = vars(iterator).setdefault(_PROGRESS, _Progress())
    progress.steps = 0
    for step in steps:
        if progress.batches != id(step[-1]) or iterator._steps_seen <= iterator.steps_per_execution:
            progress.batches = id(step[-1])
            progress.first_epoch = getattr(iterator.data_adapter, "_epoch", None)
        progress.steps += 1
        yield step


def _skip_step(iterator: Any, batches: Iterator[Any]) -> None:
    adapter = iterator.data_adapter
    if type(adapter).__name__ == "GeneratorDataAdapter":
        return  # the program starts its own generator where it likes
    is_jax = loaded("keras").backend.backend() == "jax"
    is_stacked = is_jax and "super_batch" in inspect.signature(adapter.get_jax_iterator).parameters
    next(batches)
    for _ in range(0 if is_stacked else iterator.steps_per_execution - 1):
        next(batches, None)


def _replaying(iterator: Any) -> contextlib.AbstractContextManager[bool]:
    if "tensorflow" not in lock_state.generators:
        return contextlib.nullcontext(False)
    from detsdk._libraries.tensorflow import resuming

    return resuming.replaying(getattr(iterator.data_adapter, "_dataset", None))


def _catch_up(iterator: Any, state: dict[str, Any], begin: Function) -> Iterator[Any]:
    """Read the batches that the stopped `fit` has had, and return the steps that remain."""
    fit = _running_fit()
    later = 0 if state["inside"] is None or fit is None else fit.f_locals["epoch"] - state["inside"]
    if state["size"] != _size(iterator) or later not in (0, 1):
        return begin()  # type: ignore[no-any-return]  # it is another training
    _forget_converters()
    rewinds = _rewinds()
    if fit is not None and state["inside"] is not None and not later:
        epoch_logs.load(fit, state.get("measured"))
    with _replaying(iterator) as skips_itself:
        steps = begin()
        if state["carried"] is not None:
            _set_epoch(iterator, state["first epoch"] if state["carried"] else None)
            batches = iterator._current_iterator = iter(iterator._get_iterator())
            for _ in range(0 if skips_itself else state["carried"]):
                _skip_step(iterator, batches)
            iterator._steps_seen = state["carried"] * iterator.steps_per_execution
            progress = vars(iterator)[_PROGRESS] = _Progress()
            progress.batches, progress.first_epoch = id(batches), state["first epoch"]
            _set_epoch(iterator, state["epoch"])
        for _ in range(0 if skips_itself else state["steps"]):
            _skip_step(iterator, next(steps)[-1])
    for rewind in rewinds:
        rewind()
    if later and not skips_itself:
        is_left_out = fit is not None and fit.f_locals.get("validation_data") is not None
        with iterator.catch_stop_iteration():
            for step in steps:
                _skip_step(iterator, step[-1])
                is_left_out = True
        if is_left_out and state.get("in a step"):
            lock_state.report_problem(_LEFT_OUT.format(state["inside"]))
        return begin()  # type: ignore[no-any-return]
    return steps  # type: ignore[no-any-return]


@around
def _following(original: Function, self: Any) -> Iterator[Any]:
    def begin() -> Iterator[Any]:
        return _counted(self, original(self))

    state = vars(self).pop(_RESTORED, None)
    yield from begin() if state is None else _catch_up(self, state, begin)


def patch() -> list[Patch]:
    if not is_loaded("keras.src.trainers"):
        raise AbsentError("Keras 2 shuffles inside TensorFlow's kernels")
    iterator = import_module("keras.src.trainers.epoch_iterator").EpochIterator
    if not hasattr(iterator, "reset"):
        raise AbsentError("this Keras starts each epoch afresh")
    return [
        Patch(iterator, "__init__", _noting_states),
        Patch(iterator, "reset", _going_on),
        Patch(iterator, "_enumerate_iterator", _following),
    ]
