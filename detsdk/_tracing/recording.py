"""What libraries report from inside a statement: operations, results and output."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from detsdk._tracing import events
from detsdk._tracing.statement_run import StatementRun
from detsdk._values.digest import number_of

if TYPE_CHECKING:
    from detsdk._tracing.tracer import Tracer

_MOST_TEXT = 1 << 16
#: From Python 3.12, switching the trace hook off and on costs more than it saves.
_IS_SWITCHING_CHEAP = sys.version_info < (3, 12)


class Recording:
    """The `Recorder` that the libraries are given."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._thread, self._digester = tracer, tracer.thread, tracer.digester
        self.is_busy, self.follow_this_thread = tracer.is_busy, tracer.follow_this_thread
        #: The layers' names, by their id().
        self.layers: Mapping[int, str] = {}

    def place(self) -> str | None:
        return self._thread.running.place if self._thread.running else None

    def _begin(self, name: str, inputs: Sequence[Any]) -> StatementRun:
        key = self._tracer.caller().next_key(number_of(name))
        running = StatementRun(key, self._thread.running, self.place())
        for number, value in enumerate(inputs):
            running.reads.update(self._digester.entries(str(number), value))
        return running

    def begin_operation(self, name: str, inputs: Sequence[Any], facts: dict[str, Any]) -> Any:
        operation, find_layer = self._begin(name, inputs), facts.pop("layer", None)
        if self.layers and find_layer and (layer := self.layers.get(id(find_layer()))):
            facts["layer"] = layer
        operation.facts = facts
        if operation.within is not None and "joins" in facts:
            operation.within.facts["joins"] = name
        return operation, name

    def end_operation(self, operation: Any, outputs: Sequence[Any]) -> None:
        running, name = operation
        taken = [each.identity for each in running.reads.values()]
        for number, value in enumerate(outputs):
            running.writes.update(self._digester.entries(key := str(number), value, keeps=True))
            if key in running.writes and running.writes[key].identity in taken:
                running.writes[key] = running.writes[key].flagged(events.CHANGED)
        self._tracer.write(running, name, may_wait=running.within is not None)

    def pause(self) -> Any:
        self._thread.is_busy, hook = True, sys.gettrace() if _IS_SWITCHING_CHEAP else None
        if hook is not None:
            sys.settrace(None)
        return hook

    def resume(self, hook: Any) -> None:
        if hook is not None:
            sys.settrace(hook)
        self._thread.is_busy = False

    def note_result(self, kind: str, values: Sequence[Any], **facts: Any) -> None:
        """Trace a step's weights, a recorded value, or what a function has returned."""
        with self._tracer.guarded("Some results were not traced"):
            result = self._begin(kind, values)
            result.facts = {"result": kind, **facts}
            self._tracer.write(result, kind)

    def note_output(self, stream: str, text: str, is_users: bool) -> None:
        """Add printed text to the statement that is running."""
        if (running := self._thread.running) is not None:
            printed = running.facts.setdefault("said", {})
            if len(so_far := printed.get(stream, "")) < _MOST_TEXT:
                printed[stream] = so_far + text
            if is_users:
                running.facts["speaks"] = True
