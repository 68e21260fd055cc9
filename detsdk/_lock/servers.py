"""Telling a server's workers apart, when each loads an app that calls lock(seed)."""

from __future__ import annotations

import dis
import os
from collections.abc import Iterator
from types import FrameType

from detsdk._python.modules import is_user_file
from detsdk._random import lock_state, scopes
from detsdk._random.keys import Key
from detsdk._system import ranks

#: Where servers load an app, call its factory, or run its start-up handlers.
_LOADING = {
    ("uvicorn.config", "load"),
    ("uvicorn.config", "load_app"),
    ("uvicorn.lifespan.on", "main"),
    ("gunicorn.workers.base", "load_wsgi"),
    ("hypercorn.utils", "load_application"),
    ("hypercorn.asyncio.lifespan", "handle_lifespan"),
    ("granian._internal", "load_target"),
}
#: This process's id, and what tells it from the other workers.
_identity = 0, ""


def key_of_worker(seed: int, caller: FrameType) -> Key | None:
    """Return a key of its own for a worker that meets the same line as its siblings, else None."""
    global _identity
    stack = list(_stack(caller))
    is_loading = any(_place(frame) in _LOADING for frame in stack)
    if not (is_loading or _is_shared_line(stack, seed)):
        return None
    if _identity[0] != os.getpid():
        if (identity := _identify(stack, is_loading=is_loading)) is None:
            return None
        _identity = os.getpid(), identity
    return Key.of(seed, "worker", _identity[1])


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield the frames up to where this process began, if `multiprocessing` began it."""
    while frame is not None and _place(frame) != ("multiprocessing.process", "_bootstrap"):
        yield frame
        frame = frame.f_back


def _place(frame: FrameType) -> tuple[object, str]:
    return frame.f_globals.get("__name__"), frame.f_code.co_name


def _is_shared_line(stack: list[FrameType], seed: int) -> bool:
    """Whether a module makes the call as it is imported, with the same seed for every worker."""
    imports = [
        depth
        for depth, frame in enumerate(stack[:-1])
        if frame.f_code.co_name == "<module>"
        and stack[depth + 1].f_code.co_filename.startswith("<frozen importlib")
    ]
    if not imports or ranks.variables():  # ranks must start from the same weights
        return False
    # A function of the program's that imports it may have chosen a seed for this child.
    below = [frame.f_code for frame in stack[imports[-1] + 1 :]]
    is_programs = any(is_user_file(code.co_filename) for code in below)
    return not is_programs or _is_written_out(stack[0], seed)


def _is_written_out(caller: FrameType, seed: int) -> bool:
    # From Python 3.14, a small integer is part of its instruction and not among the constants.
    loads = "LOAD_CONST", "LOAD_SMALL_INT"
    written = [each.argval for each in dis.get_instructions(caller.f_code) if each.opname in loads]
    return any(type(each) is int and each == seed for each in written)


def _identify(stack: list[FrameType], *, is_loading: bool) -> str | None:
    """Return something that no sibling has, not even the one that this worker replaces."""
    process = scopes.root()
    is_child = is_loading and lock_state.is_locked_by_parent
    if not (ranks.is_forked() or ranks.is_worker() or is_child):
        return None
    if process is not None and process.key is not None:
        return str(process.key)
    for frame in stack:
        is_gunicorns = _place(frame) == ("gunicorn.workers.base", "init_process")
        if is_gunicorns and (age := getattr(frame.f_locals.get("self"), "age", None)):
            return f"gunicorn {age}"
    for module in ranks.process_modules():
        if numbers := getattr(module.current_process(), "_identity", None):
            return f"process {numbers}"
    lock_state.log.keep(left_random=["this worker's streams, as its parent is not locked"])
    return os.urandom(16).hex()
