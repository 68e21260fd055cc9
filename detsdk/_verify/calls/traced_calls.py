"""Tracing calls of a function in this process, to find where they diverge."""

from __future__ import annotations

import contextlib
import dataclasses
import linecache
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from detsdk._blame.divergence import Divergence
from detsdk._blame.explanation import VANISHED, explain
from detsdk._blame.flow import Link
from detsdk._blame.search import Search
from detsdk._blame.store import Store
from detsdk._libraries import loaded_libraries
from detsdk._python.patches import Patch
from detsdk._tracing.digests import is_traced
from detsdk._tracing.statement_run import StatementRun
from detsdk._tracing.tracer import Tracer
from detsdk._values.compare import compare
from detsdk._values.flatten import Leaves, detached, flatten
from detsdk._verify.calls.call_under_test import CallUnderTest

_TRIES = 2
_FIXES = {
    "generator": "switch to inference, give it a seed of its own, or pass reseed=True",
    "state": "reset what it keeps between calls, or pass that in as an argument",
}


def find_divergence(call: CallUnderTest) -> Divergence:
    """The first line at which two traced calls with different outputs diverge."""
    with tempfile.TemporaryDirectory(prefix="detsdk-") as name:
        folders = [Path(name, str(number)) for number in range(1 + _TRIES)]
        first = _traced_call(call, folders[0])
        differing = (each for each in folders[1:] if any(compare(first, _traced_call(call, each))))
        if (other := next(differing, None)) is None:
            return VANISHED.divergence
        traces = [each.glob("trace-*") for each in (folders[0], other)]
        store = Store(Path(name, "traces.sqlite"), traces)
        with contextlib.closing(store.db):
            outputs = store.with_role("output")
            search = Search(store, [Link(each.event.key, is_weighty=True) for each in outputs])
            found = (explain(search, linecache.getlines) or VANISHED).divergence
    call.notes += dict.fromkeys(store.problems)
    return dataclasses.replace(found, cure=_FIXES.get(found.kind, found.cure))


def _traced_call(call: CallUnderTest, folder: Path) -> Leaves:
    folder.mkdir()
    tracer = Tracer(str(folder), os.getcwd(), sees_operations=True)
    tracer.roots.uses_locks_names = False
    tracer.recording.layers = {
        key: name
        for each in call.used.values()
        for key, name in each.layers.names(call.objects).items()
    }
    args, kwargs = call.inputs.fresh()
    call.rewind()
    statement = StatementRun(1, None, None)
    statement.may_draw = True
    with contextlib.ExitStack() as stack:
        tracer.start()
        stack.callback(tracer.stop)
        for library in filter(is_traced, loaded_libraries()):
            tracer.add_library(library)
        _reach_older_threads(tracer, stack)
        with tracer.busy():
            tracer.implicit_inputs.note_draws(StatementRun(0, None, None))
            statement.reads = tracer.digester.entries("the model", call.fn)
            names = (each.compiled_name(call.fn) for each in tracer.digester.tracings)
            statement.facts["compiled"] = next(filter(None, names), None)
        tracer.thread.running = statement
        output = call.fn(*args, **kwargs)
        with tracer.busy():
            tracer.implicit_inputs.note_draws(statement)
        tracer.recording.note_result("output", [output])
        tracer.write(statement)
    return detached(flatten(output))


def _reach_older_threads(tracer: Tracer, stack: contextlib.ExitStack) -> None:
    def following(original: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            tracer.follow_this_thread()
            return original(*args)

        return run

    if item := getattr(sys.modules.get("concurrent.futures.thread"), "_WorkItem", None):
        stack.callback(Patch(item, "run", following).undo)
