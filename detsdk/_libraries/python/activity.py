"""Telling the observer of a program's threads, processes, log lines and logged metrics."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from detsdk._python.modules import attribute_at, loaded
from detsdk._python.patches import Patch


def before_each(owner: Any, name: str, callback: Callable[[Any], None]) -> None:
    """`callback` gets the object whose method is about to be called."""

    def reporting(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            callback(self)
            return original(self, *args, **kwargs)

        return call

    Patch(owner, name, reporting)


def watch_threads(on_start: Callable[[], None]) -> None:
    before_each(loaded("threading").Thread, "start", lambda _: on_start())


def watch_processes(on_start: Callable[[], None]) -> None:
    before_each(loaded("multiprocessing.process").BaseProcess, "start", lambda _: on_start())


def watch_log_files(on_line: Callable[[str], None]) -> None:
    before_each(
        loaded("logging").FileHandler, "emit", lambda handler: on_line(handler.baseFilename)
    )


def watch_metrics(target: str, on_logged: Callable[[object], None]) -> None:
    """Report the first argument of each call of a method, given as "module:Class.method"."""

    def reporting(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def log(self: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
            on_logged(data)
            return original(self, data, *args, **kwargs)

        return log

    Patch(*attribute_at(target), reporting)


def log_files() -> Iterator[str]:
    for reference in list(getattr(sys.modules.get("logging"), "_handlerList", ())):
        if path := getattr(reference(), "baseFilename", None):
            yield path
