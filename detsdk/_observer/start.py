"""Called by detsdk.pth and by `sitecustomize`, in that order."""

from __future__ import annotations

import functools

from detsdk._observer.observer import Observer
from detsdk._run_context.run_config import RunConfig


@functools.cache
def watch() -> Observer:
    observer = Observer(RunConfig.from_environment())
    observer.start()
    if observer.plan.traces:
        observer.start_tracing()
    return observer
