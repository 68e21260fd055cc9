"""The receipt that a run keeps for `verify`, in place of any that its lock names."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

from detsdk._python.patches import Patch
from detsdk._run_context.program_code import is_program_file
from detsdk._run_context.run_config import RECEIPT_FILE


class OwnReceipt:
    """Keeps it from now on, in the run's folder."""

    def __init__(self, folder: str) -> None:
        from detsdk._receipt.keeping import KEEPER

        Patch(SourceFileLoader, "path_stats", _without_bytecode)
        KEEPER.keep(os.path.join(folder, RECEIPT_FILE))
        self._keeper = KEEPER
        #: Ends it with no end marked, since the program may catch its interruption.
        self.cut_off = KEEPER.cut_off

    def call_on_resume(self, listener: Callable[[int], None]) -> None:
        """Tell of the steps that a restored snapshot has counted."""
        self._keeper.on_resume = lambda: listener(self.steps)

    @property
    def steps(self) -> int:
        """The number of this process's last step, which a restored snapshot carries on."""
        return self._keeper.session.steps if self._keeper.session else 0


def _without_bytecode(original: Callable[..., Any]) -> Callable[..., Any]:
    """Bytecode is stamped with a size and a whole second, which two commits can share."""

    def path_stats(loader: object, path: str) -> Any:
        if is_program_file(os.fspath(path)):
            raise OSError("its source is compiled")  # importlib then reads and writes no bytecode
        return original(loader, path)

    return path_stats
