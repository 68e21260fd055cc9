"""Which part of the job this process and this thread are, in terms that repeat."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from detsdk._python import thread_basics
from detsdk._random import scopes
from detsdk._system import ranks

#: The nearest watched ancestor: "run folder|process id|its rank variables".
_ANCESTOR = "_DETSDK_WATCHED"
_WORKER_ARGUMENTS = ("--multiprocessing-fork", "--process-name")


class Role(NamedTuple):
    #: "main", "rank", "command" or "worker".
    kind: str
    rank: str | None

    @property
    def is_child(self) -> bool:
        return self.kind in ("worker", "command")


def _rank() -> str | None:
    return (ranks.label() or "0") if ranks.variables() else None


def at_start(folder: str) -> Role:
    own = str(os.getpid()), repr(ranks.variables())
    run, process, variables = [*os.environ.get(_ANCESTOR, "").rsplit("|", 3)[:3], "", ""][:3]
    kept = os.environ.get(_ANCESTOR, "").rpartition("|")[2]
    if run != folder:
        kind = "main"
    elif process == own[0]:  # lock() has restarted it
        kind = kept
    elif _is_worker():
        kind = "worker"
    else:
        kind = "command" if variables == own[1] or not ranks.variables() else "rank"
    os.environ[_ANCESTOR] = "|".join([folder, *own, kind])
    return Role(kind, _rank())


def _is_worker() -> bool:
    command = " ".join(getattr(sys, "orig_argv", sys.argv))
    return any(each in command for each in (*_WORKER_ARGUMENTS, "import main;"))


def strand_name() -> str:
    """A name for the running thread or task that is quick to find, and repeats under a lock."""
    if (root := scopes.root()) is None:
        return "" if thread_basics.is_main_thread() else thread_basics.thread_name()
    return f"{root.key or ''}{scopes.thread_key() or ''}"


def scope_name() -> str | None:
    """The lock's name for the running process, thread or task, if there is a lock."""
    root = scopes.root()
    return scopes.current(root).name if root else None
