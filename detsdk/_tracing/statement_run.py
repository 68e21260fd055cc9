"""One execution of a statement: what it reads as it starts, and has written when it ends."""

from __future__ import annotations

import ast
import sys
from collections import OrderedDict, defaultdict, deque
from time import monotonic_ns, perf_counter
from types import FrameType, ModuleType
from typing import Any

from detsdk._run_context.program_code import is_program_file
from detsdk._tracing import callees, events
from detsdk._tracing.callees import Callee
from detsdk._tracing.digests import Fingerprints
from detsdk._tracing.events import Value, Values
from detsdk._tracing.lookup import MISSING, Found, Scope, on_class
from detsdk._tracing.statements import Statement, Use

#: The identity that stands for what libraries keep to themselves: seeds, and gradients.
UNSEEN_STATE = 1
_SHALLOW_CALLS = ("builtins.len", "builtins.isinstance", "builtins.type")
_DEAR, _ALLOWANCE = 2e-4, 1.0  # seconds


class StatementRun:
    def __init__(self, key: int, within: StatementRun | None, place: str | None) -> None:
        self.key, self.within, self.place = key, within, place
        self.previous: int | None = None
        self.start = monotonic_ns()
        self.reads: Values = {}
        self.writes: Values = {}
        self.facts: dict[str, Any] = {}
        self.may_draw = self.has_called = self.logs = False
        self._counts: dict[object, int] = {}
        #: What a call or an assignment may change in place, with its entries as it started.
        self._changeable: list[tuple[Use, Any, Values]] = []
        self._appended: list[tuple[str, Any]] = []
        self.callees: dict[Use, Callee] = {}

    def next_key(self, kind: int) -> int:
        """For something that happens inside it."""
        self.has_called = True
        count = self._counts[kind] = self._counts.get(kind, 0) + 1
        return hash((self.key, kind, count))

    def note_source(self, kind: str, name: str, *, is_timing: bool = False) -> None:
        sources = self.facts.setdefault("sources", [])
        if [kind, name, is_timing] not in sources:
            sources.append([kind, name, is_timing])

    def begin(self, statement: Statement, frame: FrameType, prints: Fingerprints) -> None:
        scope, code = Scope(frame, prints.as_indexable), frame.f_code
        count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags >> 2 & 3).bit_length()
        parameters = code.co_varnames[:count]
        for use in statement.uses:
            found = scope.follow(use)
            value = self._call(use, found, prints) if use.is_called else self._operand(use, found)
            if value is not MISSING:
                flags = events.PARAMETER * (use.root in parameters)
                is_method = use.is_called and not (found.is_complete and value is found.value)
                self._read(
                    use,
                    is_method,
                    value,
                    flags + events.TIMING * self._is_timing(use),
                    statement,
                    prints,
                )
        for use in statement.targets:
            if use.steps and _is_only_partly_seen(use, found := scope.follow(use)):
                self._read(use, False, found.value, "", statement, prints)
        if not all(map(callees.is_predictable_method, statement.other_calls)):
            self.facts["is_unpredictable"] = self.may_draw = True
        sole = self.callees.get(statement.sole_call) if statement.sole_call else None
        if (
            statement.sole_call
            and sole
            and not (sole.is_users or sole.name.startswith("builtins."))
        ):
            self.facts["call"] = statement.sole_call.text
        if statement.makes_set:
            self.facts["makes_set"] = True
        if sys.flags.hash_randomization and (statement.makes_set or "sources" in self.facts):
            self.facts["hashes_at_random"] = True
        self.start = monotonic_ns()

    def _is_timing(self, use: Use) -> bool:
        if use.timing is None:
            return False
        return all(each in self.callees and self.callees[each].is_users for each in use.timing)

    def _call(self, use: Use, found: Found, prints: Fingerprints) -> Any:
        """The object that it reads, if any."""
        if found.root is MISSING:
            return MISSING
        receiver = callees.receiver_of(found)
        callee = self.callees[use] = callees.identify(found, receiver, use.last_name)
        for tracing in prints.tracings:
            if compiled := tracing.compiled_name(found.value):
                self.facts["compiled"] = compiled
                callee = self.callees[use] = Callee(compiled, False, None, True, False)
        if callee.is_users:
            return MISSING
        if callee.is_third_party and not callee.is_predictable:
            self.facts.setdefault("call", use.text)
        self.may_draw |= callee.is_third_party or use.last_name == "seed" or not found.is_complete
        self.logs |= callee.name.startswith("logging.")
        if not callee.is_predictable:
            self.facts["is_unpredictable"] = True
        if callee.source:
            self.note_source(callee.source, use.text, is_timing=self._is_timing(use))
        is_seeding = "seed" in use.last_name.lower() and receiver is MISSING
        if is_seeding or use.last_name == "backward":
            unseen = Value(None, UNSEEN_STATE, events.OPAQUE + events.PARTIAL)
            self.writes["seeds" if is_seeding else "gradients"] = unseen
        if use.last_name == "append" and type(receiver) in (list, deque):
            self._appended.append((use.text.rpartition(".")[0], receiver))
            return MISSING
        return receiver

    def _operand(self, use: Use, found: Found) -> Any:
        callee = self.callees.get(use.passed_to) if use.passed_to else None
        if callee is not None and callee.is_users and found.is_complete:
            return MISSING  # it counts where the callee reads it
        if callee is not None and callee.name in _SHALLOW_CALLS and found.is_complete:
            return len(found.value) if type(found.value) in (list, dict, str) else MISSING
        if found.value is id and use.passed_to:
            self.note_source("address", "id")
        return MISSING if _is_users_step(found) else found.value

    def _read(
        self,
        use: Use,
        is_method: bool,
        value: Any,
        flags: str,
        statement: Statement,
        prints: Fingerprints,
    ) -> None:
        name = use.text.rpartition(".")[0] if is_method else ""
        name = name or use.text
        if name in self.reads and events.TIMING not in self.reads[name].flags:
            flags = flags.replace(events.TIMING, "")
        entries = _within_budget(use, name, value, flags, statement, prints, keeps=False)
        self.reads.update(entries)
        callee = self.callees.get(use.passed_to) if use.passed_to else None
        can_change = name in entries and entries[name].identity
        if can_change and (
            use.is_called or (callee is not None and callee.name != "builtins.print")
        ):
            self._changeable.append((use, value, entries))

    def finish(
        self, statement: Statement, frame: FrameType, prints: Fingerprints, *, assigns: bool
    ) -> None:
        statement.spent += (monotonic_ns() - self.start) / 1e9
        for use, value, before in self._changeable:
            self._note_changes(use, value, before, statement, prints)
        for name, holder in self._appended:
            if holder:
                self._write_part(name, holder[-1], [holder], prints)
        scope = Scope(frame, prints.as_indexable) if assigns and statement.targets else None
        for use in statement.targets if scope else ():
            assert scope
            code = frame.f_code
            is_local = use.root in code.co_varnames and statement.kind is not ast.AugAssign
            is_module = code.co_name == "<module>" and statement.kind is not ast.AugAssign
            self._assign(use, scope.follow(use), is_local or is_module, statement, prints)

    def _note_changes(
        self, use: Use, value: Any, before: Values, statement: Statement, prints: Fingerprints
    ) -> None:
        name, whole = next(iter(before.items()))
        after = _within_budget(use, name, value, events.CHANGED, statement, prints, keeps=False)
        is_used_up = use.is_called or (use.passed_to and use.passed_to.text == "next")
        for key, entry in after.items():
            is_changed = key not in before or before[key].digest != entry.digest
            is_touched = key == name and events.OPAQUE in entry.flags
            if is_changed and entry.digest is not None:
                # What was done to an opaque object earlier may still be in it.
                self.writes[key] = entry.flagged(events.PARTIAL * is_touched)
            elif events.FILE in entry.flags or (
                is_touched and (is_used_up or whole.digest is None)
            ):
                self.writes[key] = Value(None, entry.identity, entry.flags + events.PARTIAL)

    def _assign(
        self, use: Use, found: Found, is_private: bool, statement: Statement, prints: Fingerprints
    ) -> None:
        if found.root is MISSING:
            return
        if not use.steps:
            flags = "" if is_private else events.CHANGED
            is_new = statement.kind is not ast.AugAssign and statement.kind is not ast.ImportFrom
            self.writes.update(
                _within_budget(
                    use, use.text, found.value, flags, statement, prints, keeps=True, is_owed=is_new
                )
            )
        elif found.is_complete:
            self._write_part(use.text, found.value, [found.owner, found.root], prints)
        elif not _is_users_step(found):
            entries = _within_budget(
                use, use.text, found.value, events.CHANGED, statement, prints, keeps=True
            )
            for name, entry in entries.items():
                is_partial = name == use.text and events.OPAQUE in entry.flags
                self.writes[name] = entry.flagged(events.PARTIAL * is_partial)

    def _write_part(self, name: str, value: Any, holders: list[Any], prints: Fingerprints) -> None:
        prints.describe(name, value, self.writes, events.CHANGED, keeps=True)
        if (part := self.writes.get(name)) is None:
            return
        for number, holder in enumerate({id(each): each for each in holders}.values()):
            array = prints.as_indexable(holder)
            identity = id(holder) if array is None else _address(array)
            if identity == part.identity:
                self.writes[name] = part.flagged(events.PARTIAL)
            elif not isinstance(holder, ModuleType):
                flags = events.PARTIAL + events.CHANGED + events.ARRAY * (array is not None)
                self.writes[f"{name}@{number}"] = Value(part.digest, identity, flags)


def _address(array: Any) -> int:
    while type(array.base) is type(array):
        array = array.base
    return int(array.__array_interface__["data"][0])


def _is_only_partly_seen(target: Use, found: Found) -> bool:
    """Then its whole holder counts as written, so what was in that is an input."""
    if found.is_complete or found.root is MISSING or _is_users_step(found):
        return False
    step = found.next_step
    if step is None or step is not target.steps[-1]:
        return True
    is_new = isinstance(step, str) and on_class(type(found.value), step) is MISSING
    return not (is_new or type(found.value) in (dict, defaultdict, OrderedDict))


def _is_users_step(found: Found) -> bool:
    """A property or an index of the user's own, which is traced inside."""
    if found.is_complete:
        return False
    step = found.next_step
    method = on_class(type(found.value), step if isinstance(step, str) else "__getitem__")
    code = getattr(method.fget if isinstance(method, property) else method, "__code__", None)
    return code is not None and is_program_file(code.co_filename)


def _within_budget(
    use: Use,
    name: str,
    value: Any,
    flags: str,
    statement: Statement,
    prints: Fingerprints,
    *,
    keeps: bool,
    is_owed: bool = False,
) -> Values:
    """A quick statement in a long loop must not digest a large object each time."""
    entries: Values = {}
    if use.cost > _ALLOWANCE + 3 * statement.spent and not is_owed:
        array = prints.as_indexable(value)
        identity = id(value) if array is None else _address(array)
        return {name: Value(None, identity, flags + events.OPAQUE + events.PARTIAL)}
    start = perf_counter()
    prints.describe(name, value, entries, flags, keeps=keeps)
    if (taken := perf_counter() - start) > _DEAR:
        use.cost += taken
    return entries
