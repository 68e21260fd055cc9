"""Streams that belong to one `with lock(seed)` block, and not to the whole process."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detsdk._random.scopes import ProcessScope


class Block:
    def __init__(self, seed: int, root: ProcessScope) -> None:
        self.seed, self.root, self.outer = seed, root, current()
        self.is_open = True
        #: What stands in for each global generator, made when it is first used.
        self.generators: dict[str, Any] = {}


_current: ContextVar[Block | None] = ContextVar("detsdk block", default=None)
#: By library: what prepares each thread that works for a block, and returns its undo.
thread_hooks: dict[str, Callable[[], Callable[[], None]]] = {}


def current() -> Block | None:
    """A task that outlives its block goes back to the streams around it."""
    block = _current.get()
    while block is not None and not block.is_open:
        block = block.outer
    return block


def switch_to(block: Block | None) -> None:
    _current.set(block)


@contextlib.contextmanager
def working_for(block: Block | None) -> Iterator[None]:
    """With None, the caller has the process's own generators meanwhile."""
    token = _current.set(block)
    undos = [hook() for hook in list(thread_hooks.values())] if block else []
    try:
        yield
    finally:
        for undo in undos:
            undo()
        _current.reset(token)
