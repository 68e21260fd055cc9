"""Weights & Biases, whose own files are written by a process that has a clock of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from detsdk._python.modules import loaded
from detsdk._python.patches import Patch

MODULE = "wandb.sdk.wandb_run"


def watch_logged(on_logged: Callable[[str, object], None]) -> None:
    def reporting(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def log(self: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
            on_logged("wandb.log()", data)
            return original(self, data, *args, **kwargs)

        return log

    Patch(loaded(MODULE).Run, "log", reporting)
