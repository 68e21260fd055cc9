"""Cutting one call of the user's function into statements, each with a key that repeats."""

from __future__ import annotations

import ast
from contextlib import ExitStack
from types import FrameType
from typing import TYPE_CHECKING, Any

from detsdk._run_context import process_role
from detsdk._tracing import events, statements
from detsdk._tracing.accesses import Accesses
from detsdk._tracing.folding import Folding
from detsdk._tracing.statement_run import StatementRun
from detsdk._tracing.statements import Statement

if TYPE_CHECKING:
    from detsdk._tracing.tracer import Tracer

_LOOPS, _WITHS = (ast.For, ast.AsyncFor), (ast.With, ast.AsyncWith)
#: A statement's latest turn: the key of the loop's pass around it, its count in that pass, its own
#: key, and its first run in that pass.
_Turn = tuple[int, int, int, StatementRun]


class Call:
    """One call of a function of the user's, as its frame's trace hook."""

    def __init__(self, tracer: Tracer, path: str, source: statements.Source, key: int) -> None:
        self.tracer, self._path, self._source, self._key = tracer, path, source, key
        self._caller: StatementRun | None = None
        self._previous: int | None = None
        self._turns: dict[Statement, _Turn] = {}
        self._current: Accesses | None = None
        self._statement: Statement | None = None
        self._on_leaving: ExitStack | None = None
        self._folding = Folding()
        self._is_folded = False
        self._task = ""

    def after_fork(self, salt: int) -> None:
        """Start afresh with other keys, since after a bare `os.fork()` the call goes on."""
        self._key, self._turns = hash((self._key, salt)), {}
        self._current = self._caller = self._previous = None
        self._task = process_role.thread_label()

    def enter(self, frame: FrameType) -> None:
        """Begin the call, or resume it if it is a generator or a coroutine."""
        tracer, thread = self.tracer, self.tracer.thread
        self._caller = thread.running
        self._task = "" if self._caller else process_role.thread_label()
        if self._caller is None:
            self._on_leaving = ExitStack()
            tracer.trace_operations(self._on_leaving)
        elif self._caller.may_draw:
            tracer.implicit_inputs.note_draws(self._caller)
        thread.calls.append(self)
        if self._statement is not None and self._statement.targets:  # `x = await y` goes on
            self._begin(self._statement, frame)

    def on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        """The hook for a line, a return or an exception in the frame."""
        tracer, statement = self.tracer, self._source.by_line.get(frame.f_lineno)
        if self._is_folded and event == "line" and statement in self._folding.hot:
            if statement is not self._statement and statement and self._current:
                self._statement = statement
                self._take_turn(statement, self._current.run)
            return self.on_event
        if tracer.is_busy():
            return self.on_event
        tracer.thread.is_busy = True
        try:
            if event == "line":
                self._on_line(frame)
            elif event == "return":
                self._on_return(frame, argument)
            elif self._current and not issubclass(argument[0], StopIteration):
                self._current.run.facts["has_raised"] = True
        except Exception as error:  # noqa: BLE001  # it must not become the program's
            tracer.note_problem(f"{self._path}:{frame.f_lineno} was not traced", error)
        finally:
            tracer.thread.is_busy = False
        # Before 3.13 this snapshot is written back, which would undo other threads' assignments.
        frame.f_locals  # noqa: B018
        return self.on_event

    def _on_line(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_name == "<lambda>":
            statement = self._source.lambdas.get(code.co_firstlineno)
        else:
            statement = self._source.by_line.get(frame.f_lineno)
        last = self._statement
        if statement is None or (statement is last and self._current):
            return
        has_left_loop = last is not None and last.kind in _LOOPS and not statement.is_in(last)
        self._finish(frame, assigns=not has_left_loop)
        self._begin(statement, frame)

    def _take_turn(self, statement: Statement, running: StatementRun) -> _Turn:
        loop = self._turns.get(statement.loop) if statement.loop else None
        around, last = loop[2] if loop else self._key, self._turns.get(statement)
        count = last[1] + 1 if last and last[0] == around else 0
        key = hash((around, statement.number, count))
        turn = self._turns[statement] = around, count, key, last[3] if last and count else running
        return turn

    def _begin(self, statement: Statement, frame: FrameType) -> None:
        fold = self._folding.merged(statement)
        running = StatementRun(0, self._caller, f"{self._path}:{(fold or statement).line}")
        _, count, key, first = self._take_turn(statement, running)
        # A folded stretch must not be paired with a single statement.
        running.key = hash((key, 0)) if fold else key
        running.previous, self._previous = self._previous, running.key
        self._statement, self._is_folded = statement, fold is not None
        self._current = Accesses(running, fold or statement, self.tracer.digester)
        self.tracer.thread.running = running
        if self._task:
            running.facts["task"] = self._task
        outer = statement
        while outer.loop is not None:
            outer = outer.loop
        if (statement.loop or statement.kind in _LOOPS) and outer in self._turns:
            running.facts["pass"] = outer.line, self._turns[outer][1] + 1
        if fold:
            running.facts["is_folded"] = True
        elif count and statement.kind in _LOOPS:  # its iterable was worked out once
            running.facts["continues"], running.may_draw = first.key, first.may_draw
        if fold or not (count and statement.kind in _LOOPS + _WITHS):
            self._current.before(frame)
            for path in self._current.files:
                self.tracer.implicit_inputs.add_file(running, path, is_written=False)

    def _finish(self, frame: FrameType, *, assigns: bool, returned: Any = None) -> None:
        if (current := self._current) is None:
            return
        running, statement, tracer = current.run, current.statement, self.tracer
        self._current, tracer.thread.running = None, self._caller
        if self._is_folded:
            assigns, self._is_folded = True, False
        else:
            self._folding.note(statement, running)
        if assigns and (target := current.uninitialised_target(frame)) is not None:
            tracer.implicit_inputs.poison(target)
        is_leaving = statement.kind in _WITHS and self._turns[statement][1]
        current.after(frame, assigns=assigns and not is_leaving)
        if returned is not None:
            running.writes.update(tracer.digester.entries(events.RETURN, returned, keeps=True))
        if running.may_draw:
            tracer.implicit_inputs.note_draws(running)
        if running.logs:
            tracer.implicit_inputs.note_logs(running)
        tracer.write(running)

    def _on_return(self, frame: FrameType, returned: Any) -> None:
        thread, statement = self.tracer.thread, self._statement
        try:
            assigns = statement is not None and statement.kind not in _LOOPS
            self._finish(frame, assigns=assigns, returned=returned)
            if (on_return := self.tracer.on_return.get(frame.f_code)) is not None:
                on_return(frame)
        finally:
            thread.running = self._caller
            if self in thread.calls:
                thread.calls.remove(self)
            if self._on_leaving is not None:
                self._on_leaving.close()
                self._on_leaving = None
