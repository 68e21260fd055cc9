"""Resuming Keras 3's `fit` from a snapshot that one of its callbacks took.

A new `fit` differs from one that goes on in two ways. It looks at a first batch, which draws from
the global generators. And some releases shuffle arrays by a count that ignores `initial_epoch`.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import FrameType
from typing import Any

from detsdk._contracts.controls import AbsentError
from detsdk._python.modules import is_loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import after, before
from detsdk._random import lock_state, scopes

NAME = "keras.fit"
_DRAWN_FROM = ("python", "numpy", "torch")
_REWINDS = "_detsdk_rewinds"


def _running_fit() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_fit(frame):
        frame = frame.f_back
    return frame


def _is_fit(frame: FrameType) -> bool:
    is_keras = str(frame.f_globals.get("__name__")).startswith("keras.src.backend.")
    return is_keras and frame.f_code.co_name == "fit"


def get_state() -> dict[str, Any] | None:
    """Return where the running `fit` stands, or None outside one."""
    if (fit := _running_fit()) is None:
        return None
    return {"epoch": getattr(fit.f_locals["epoch_iterator"].data_adapter, "_epoch", None)}


def set_state(state: dict[str, Any] | None) -> None:
    if state is None:
        return
    if (fit := _running_fit()) is not None:
        _go_on(fit.f_locals["epoch_iterator"], state)
    elif process := scopes.root():
        process.waiting[NAME] = state


def _go_on(iterator: Any, state: Any) -> None:
    if state["epoch"] is not None and hasattr(iterator.data_adapter, "_epoch"):
        iterator.data_adapter._epoch = state["epoch"]


@before
def _noting_states(iterator: Any) -> None:
    if (process := scopes.root()) and NAME in process.waiting and _running_fit():
        drawn_from = [*filter(None, map(lock_state.generators.get, _DRAWN_FROM)), *process.restored]
        vars(iterator)[_REWINDS] = process.waiting.pop(NAME), [each.saved() for each in drawn_from]


@after
def _going_on(iterator: Any) -> None:
    if _REWINDS in vars(iterator):
        state, rewinds = vars(iterator).pop(_REWINDS)
        _go_on(iterator, state)
        for rewind in rewinds:
            rewind()


def patch() -> list[Patch]:
    if not is_loaded("keras.src.trainers"):
        raise AbsentError("Keras 2 shuffles inside TensorFlow's kernels")
    iterator = import_module("keras.src.trainers.epoch_iterator").EpochIterator
    if not hasattr(iterator, "reset"):
        raise AbsentError("this Keras starts each epoch afresh")
    return [Patch(iterator, "__init__", _noting_states), Patch(iterator, "reset", _going_on)]
