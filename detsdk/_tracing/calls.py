"""Cutting one call of the user's function into statements, each with a key that repeats."""

from __future__ import annotations

import ast
from contextlib import ExitStack
from types import FrameType
from typing import TYPE_CHECKING, Any

from detsdk._tracing import events, statements
from detsdk._tracing.folding import Folding
from detsdk._tracing.lookup import Scope
from detsdk._tracing.statement_run import StatementRun
from detsdk._tracing.statements import Statement

if TYPE_CHECKING:
    from detsdk._tracing.tracer import Tracer

_LOOPS = (ast.For, ast.AsyncFor)


class Call:
    def __init__(self, tracer: Tracer, path: str, source: statements.Source, key: int) -> None:
        self.tracer, self._path, self._source, self.key = tracer, path, source, key
        self.caller: StatementRun | None = None
        self.running: StatementRun | None = None
        self.previous: int | None = None
        #: For each statement: the key of the pass around it, its count in that pass, and its last
        #: and its first event in that pass.
        self.turns: dict[Statement, tuple[int, int, int, StatementRun]] = {}
        self._statement: Statement | None = None
        self._on_leaving: ExitStack | None = None
        self._folding = Folding()
        #: What stands for the statements that are running as one.
        self._fold: Statement | None = None

    def enter(self, frame: FrameType) -> None:
        tracer, thread = self.tracer, self.tracer.thread
        self.caller = thread.running
        if self.caller is None:
            self._on_leaving = ExitStack()
            tracer.watch_operations(self._on_leaving)
        elif self.caller.may_draw:
            tracer.surroundings.note_draws(self.caller)
        thread.calls.append(self)
        if self._statement is not None and self._statement.targets:  # `x = await y` goes on
            self._begin(self._statement, frame)

    def on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        tracer, statement = self.tracer, self._source.by_line.get(frame.f_lineno)
        if self._fold is not None and event == "line" and statement in self._folding.hot:
            if statement is not self._statement and statement is not None:
                self._statement = statement
                self._take_turn(statement, self.running)
            return self.on_event
        if tracer.is_busy():
            return self.on_event
        tracer.thread.is_busy = True
        try:
            if event == "line":
                self._on_line(frame)
            elif event == "return":
                self._on_return(frame, argument)
            elif self.running is not None and not issubclass(argument[0], StopIteration):
                self.running.facts["has_raised"] = True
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
        if statement is None or (statement is self._statement and self.running is not None):
            return
        last = self._statement
        self._finish(
            frame, assigns=last is None or last.kind not in _LOOPS or statement.is_in(last)
        )
        self._begin(statement, frame)

    def _take_turn(self, statement: Statement, running: Any) -> tuple[int, int, int, StatementRun]:
        loop = self.turns.get(statement.loop) if statement.loop else None
        around, last = loop[2] if loop else self.key, self.turns.get(statement)
        count = last[1] + 1 if last and last[0] == around else 0
        key = hash((around, statement.number, count))
        turn = self.turns[statement] = around, count, key, last[3] if last and count else running
        return turn

    def _begin(self, statement: Statement, frame: FrameType) -> None:
        self._fold = self._folding.merged(statement)
        running = StatementRun(0, self.caller, f"{self._path}:{(self._fold or statement).line}")
        _, count, key, first = self._take_turn(statement, running)
        # A stretch must not be paired with a single statement.
        running.key = key if self._fold is None else hash((key, 0))
        running.previous, self.previous = self.previous, running.key
        self._statement, self.running = statement, running
        self.tracer.thread.running = running
        outer = statement if statement.kind in _LOOPS and not statement.loop else statement.loop
        while outer is not None and outer.loop is not None:
            outer = outer.loop
        if outer in self.turns:
            assert outer
            running.facts["pass"] = outer.line, self.turns[outer][1] + 1
        if self._fold is not None:
            running.facts["is_folded"] = True
            running.begin(self._fold, frame, self.tracer.prints)
        elif count and statement.kind in _LOOPS:  # its iterable was worked out once
            running.facts["continues"], running.may_draw = first.key, first.may_draw
        elif not (count and statement.kind in (ast.With, ast.AsyncWith)):
            running.begin(statement, frame, self.tracer.prints)

    def _finish(self, frame: FrameType, *, assigns: bool, returned: Any = None) -> None:
        running, statement, tracer = self.running, self._statement, self.tracer
        if running is None or statement is None:
            return
        self.running, tracer.thread.running = None, self.caller
        if self._fold is not None:
            statement, assigns, self._fold = self._fold, True, None
        else:
            self._folding.note(statement, running)
        if (
            assigns
            and statement.sole_call in running.callees
            and running.callees[statement.sole_call].source == "uninitialised"
        ):
            found = Scope(frame, tracer.prints.as_indexable).follow(statement.targets[0])
            if found.is_complete and not running.facts.get("has_raised"):
                tracer.surroundings.poison(found.value)
        is_leaving = statement.kind in (ast.With, ast.AsyncWith) and self.turns[statement][1]
        running.finish(statement, frame, tracer.prints, assigns=assigns and not is_leaving)
        if returned is not None:
            tracer.prints.describe(events.RETURN, returned, running.writes, keeps=True)
        if running.may_draw:
            tracer.surroundings.note_draws(running)
        if running.logs:
            tracer.surroundings.note_logs(running)
        tracer.write(running)

    def _on_return(self, frame: FrameType, returned: Any) -> None:
        thread, statement = self.tracer.thread, self._statement
        try:
            assigns = statement is not None and statement.kind not in _LOOPS
            self._finish(frame, assigns=assigns, returned=returned)
            if (on_return := self.tracer.on_return.get(frame.f_code)) is not None:
                on_return(frame)
        finally:
            thread.running = self.caller
            if self in thread.calls:
                thread.calls.remove(self)
            if self._on_leaving is not None:
                self._on_leaving.close()
                self._on_leaving = None
