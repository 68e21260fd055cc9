"""One event for a long stretch of a hot loop, which would take minutes statement by statement."""

from __future__ import annotations

import ast
import dataclasses
import itertools

from detsdk._tracing import events
from detsdk._tracing.statement_run import StatementRun
from detsdk._tracing.statements import Statement, Use

#: A call's first statements are all traced, and so are those after any new one.
_FIRST, _STREAK = 3000, 60


class Folding:
    """Finds the hot statements of one call of a function."""

    def __init__(self) -> None:
        #: The statements that called nothing traced, and whether each has a source of chance.
        self.hot: dict[Statement, bool] = {}
        self._count = self._streak = 0
        self._merged: Statement | None = None

    def note(self, statement: Statement, running: StatementRun) -> None:
        """Count a statement that has been traced by itself."""
        is_plain = not running.has_called and running.facts.keys().isdisjoint(("said", "threads"))
        is_plain &= not (running.logs or statement.kind in (ast.Return, ast.With))
        is_plain &= all(events.FILE not in each.flags for each in running.writes.values())
        self._count += 1
        self._streak = self._streak + 1 if is_plain and statement in self.hot else 0
        if is_plain and statement.loop and statement not in self.hot:
            self._merged = None
        if is_plain and (statement.loop or statement.kind in (ast.For, ast.While)):
            self.hot.setdefault(statement, "sources" in running.facts)
        elif self.hot.pop(statement, None) is not None:
            self._merged = None

    def merged(self, statement: Statement) -> Statement | None:
        """What stands for all the hot statements, if a stretch of them should begin here."""
        if self._count < _FIRST or self._streak < _STREAK or statement not in self.hot:
            return None
        self._streak = 0
        if self._merged is None:
            self._merged = _merge(self.hot)
        return self._merged


def _merge(hot: dict[Statement, bool]) -> Statement:
    shown = max(hot, key=lambda each: (hot[each], bool(each.targets), each.line))
    merged = Statement(shown.line, 0, None, ast.AugAssign)
    copies = {use: _whole(use) for each in hot for use in each.uses}
    for use in copies.values():
        use.passed_to = copies.get(use.passed_to) if use.passed_to else None
        use.timing = use.timing and tuple(copies[each] for each in use.timing)
    merged.uses = list(copies.values())
    merged.targets = [_whole(use) for each in hot for use in each.targets]
    merged.uses += [_whole(use) for each in hot for use in each.targets if use.steps]
    merged.other_calls = [name for each in hot for name in each.other_calls]
    return merged


def _whole(use: Use) -> Use:
    """The use without its indices, which change from pass to pass."""
    steps = tuple(itertools.takewhile(lambda step: isinstance(step, str), use.steps))
    text = ".".join((use.root, *map(str, steps)))
    is_called = use.is_called and steps == use.steps
    return dataclasses.replace(use, text=text, steps=steps, is_called=is_called, cost=0.0)
