"""Putting the invariant operations in place: in a thread for one call, or in all for the lock."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from detsdk._libraries.python import here_and_in_main_thread, in_new_threads, in_pools_threads
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch, Reversible, Switch
from detsdk._python.wrappers import before
from detsdk._random import requests
from detsdk.errors import DetsdkError, describe

torch = loaded("torch")
_OLDEST = 2, 4
_FOR_THE_LOCK = Switch()


class _Wanted(Switch):
    """On under the lock, and for the one task of an event loop that is in a block."""

    def in_place(self) -> bool:
        return _FOR_THE_LOCK.in_place() or requests.model_call.get() is not None


class _Thread(threading.local):
    #: Its mode, while a call, a block or the lock needs it. An event loop's tasks share it.
    mode: Any = None
    #: How many calls and blocks need it.
    users = 0


_thread = _Thread()


def is_new_enough() -> bool:
    """Whether this release of torch has what the modes need."""
    return tuple(map(int, torch.__version__.split(".")[:2])) >= _OLDEST


def _new_mode() -> Any:
    try:
        if not is_new_enough():
            raise RuntimeError("they need torch {}.{} or later".format(*_OLDEST))
        from detsdk._libraries.torch.invariant.functions import Functions
    except (AttributeError, ImportError, RuntimeError) as error:
        raise DetsdkError(
            f"The invariant operations do not support torch {torch.__version__} "
            f"({describe(error)}). Pass tile=8 to batch_invariant().",
            code="not-invariant",
        ) from error
    return Functions(_Wanted())


def _restack(change: Callable[[list[Any]], object]) -> None:
    """Change this thread's list of modes, of which a `with` block expects its own to be last."""
    native = torch._C
    modes = [native._pop_torch_function_stack() for _ in range(native._len_torch_function_stack())]
    modes.reverse()
    change(modes)
    for each in modes:
        native._push_on_torch_function_stack(each)


def _own_mode() -> Any:
    if _thread.mode is None:
        mode = _thread.mode = _new_mode()

        def insert(modes: list[Any]) -> None:  # the default device's mode insists on being first
            modes.insert(sum(type(each).__name__ == "DeviceContext" for each in modes), mode)

        _restack(insert)
    return _thread.mode


def _follow_the_lock() -> None:
    """Give this thread the mode, or take away one that is idle."""
    if _FOR_THE_LOCK.in_place():
        _own_mode()
    elif (mode := _thread.mode) is not None and not _thread.users:
        _thread.mode = None
        _restack(lambda modes: modes.remove(mode) if mode in modes else None)


@contextmanager
def invariant_here() -> Iterator[None]:
    """Make torch's operations invariant in this thread."""
    mode, call = _own_mode(), requests.model_call.get()
    has_thread = not (call and call.may_pause)
    mode.calls += has_thread
    _thread.users += 1
    try:
        yield
    finally:
        mode.calls -= has_thread
        _thread.users -= 1
        _follow_the_lock()


@before
def _reaching_its_thread(_: Any) -> None:
    if _thread.mode is None:
        _follow_the_lock()


def invariant_everywhere() -> Iterator[Change]:
    """Make them invariant in every thread. A running one joins at its next layer or task."""
    _new_mode()  # fail now, and not in the program's call
    yield Reversible(lambda: here_and_in_main_thread(_follow_the_lock))
    yield from _FOR_THE_LOCK.turn_on()
    here_and_in_main_thread(_follow_the_lock)
    yield in_new_threads(_follow_the_lock)
    yield in_pools_threads(_follow_the_lock)
    yield Patch(torch.nn.Module, "__call__", _reaching_its_thread)
