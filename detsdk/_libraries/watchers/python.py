"""The standard library. The lock looks past this package's frames, so no stream changes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from detsdk._core.modules import loaded
from detsdk._core.patches import Patch


def after_each(owner: Any, name: str, callback: Callable[[Any], None]) -> None:
    """`callback` gets what the function has returned."""

    def reporting(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            callback(result := original(*args, **kwargs))
            return result

        return call

    Patch(owner, name, reporting)


def watch_uuids(on_uuid: Callable[[str], None]) -> None:
    for name in "uuid1", "uuid4":
        after_each(loaded("uuid"), name, lambda made: on_uuid(made.hex))


def watch_threads(on_start: Callable[[], None]) -> None:
    after_each(loaded("threading").Thread, "start", lambda _: on_start())


def log_files() -> Iterator[str]:
    for reference in list(getattr(sys.modules.get("logging"), "_handlerList", ())):
        if path := getattr(reference(), "baseFilename", None):
            yield path
