"""AnyIO's worker threads, which work for the block that has called them."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.blocks import Blocks
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import scopes


@around
def _bringing_block(original: Function, func: Function, *args: Any, **kwargs: Any) -> Any:
    block = scopes.current_block()
    return original(scopes.working_for(block)(func) if block else func, *args, **kwargs)


class AnyIOBlocks(Blocks):
    """The routing of AnyIO to blocks."""

    def route(self) -> list[Change]:
        return [Patch(loaded("anyio.to_thread"), "run_sync", _bringing_block)]
