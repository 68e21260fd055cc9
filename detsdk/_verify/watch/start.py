"""Called by detsdk.pth and by `sitecustomize`, in that order."""

from __future__ import annotations

import functools

from detsdk._verify.watch.observer import Observer
from detsdk._verify.watch.plan import Plan


@functools.cache
def watch() -> Observer:
    observer = Observer(Plan.from_environment())
    observer.start()
    if observer.plan.traces:
        observer.start_tracing()
    return observer
