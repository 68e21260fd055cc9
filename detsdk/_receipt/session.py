"""One process's share of a receipt: numbering its records, and deciding what to append."""

from __future__ import annotations

import bisect
import contextlib
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from detsdk._contracts.steps import Step
from detsdk._python import thread_basics
from detsdk._random import lock_state, scopes
from detsdk._receipt import file_format, resuming
from detsdk._receipt.facts.gathering import Gatherer
from detsdk._receipt.file_format import Names
from detsdk._receipt.mismatch import difference_between
from detsdk._receipt.packing import packed
from detsdk._receipt.reader import Receipt, Series
from detsdk._receipt.records import Fact, SeriesKey, StepRecord
from detsdk._receipt.watching import scope_of
from detsdk._receipt.writer import ReceiptWriter
from detsdk._run_context import process_role
from detsdk._system import JOB_START_VARIABLE, ranks
from detsdk.errors import Message, UsageError

_MOST_NAMES, _MOST_FACTS, _MOST_HELD = 64, 20_000, 10_000
_TAKEN = (
    "{} already holds a run, and this one does not continue it: {}. Nothing in it was replaced. "
    "Name another receipt or delete this one. To resume, pass detsdk.restore() a snapshot "
    "that was taken while the receipt was kept."
)
_WENT_ANOTHER_WAY = Message(
    "The resumed job differs from what {} holds for {} {}, in its {}. From there on the receipt "
    "follows the resumed job. To resume exactly, save detsdk.snapshot() with each checkpoint and "
    "pass it to detsdk.restore().",
    code="resume-differs",
)
_CANNOT_WRITE = Message(
    "The receipt {} lacks some steps, since it could not be written: {}. Free some space, and "
    "leave the file in place while the job runs.",
    code="cannot-write",
)
_GAP = Message(
    "The receipt lacks {} ({}). Hand over what it lacks with detsdk.step(), and report this.",
    code="receipt-incomplete",
)
_NO_STEPS = Message(
    "No training step was found, so {} {}. Call detsdk.step(loss=loss, weights=weights) at the "
    "end of each step.",
    code="no-steps",
)


@dataclass
class _Position:
    """How far one series has come."""

    step: int = 0
    #: What the receipt held of it, until the job has got past that.
    stored: Series | None = None
    #: Whether it has begun again from the start, and so may only repeat what is stored.
    is_restarted: bool = False
    names: dict[int, Names] = field(default_factory=dict)
    next_names: int = 0


class Session:
    """Follows this process's steps, and appends them to a receipt."""

    def __init__(self, path: str) -> None:
        self.path, self._writer = path, ReceiptWriter(path)
        self._size_at_start = os.path.getsize(path)
        self._facts: dict[tuple[str, str], object] = {}
        self.gatherer = Gatherer(path)
        #: What waits until the first step shows that this job belongs in the receipt.
        self._held: list[Fact | StepRecord] | None = [] if self._writer.had_records else None
        self._begin_process()

    def _begin_process(self) -> None:
        self._pid, self._mutex = os.getpid(), thread_basics.RLock()
        self._positions: dict[SeriesKey, _Position] = {}
        self._stored: Receipt | None = None
        #: The counts of a restored snapshot, by the name of the record. "" stands for the steps.
        self._restored: dict[str, int] | None = None
        #: The series of the last step.
        self._own: SeriesKey | None = None
        self._refusal: UsageError | None = None

    def after_fork(self) -> None:
        """Start a child's own series. Workers are made anew in each epoch, with the same facts."""
        self._held = [] if self.has_steps or self._held is not None else None
        self._begin_process()
        self.gatherer.after_fork()

    @property
    def has_steps(self) -> bool:
        """Whether this process has taken a step, or has tried to."""
        return self._own is not None or self._refusal is not None

    @property
    def steps(self) -> int:
        """The number of this process's last step."""
        return self._positions[self._own].step if self._own else (self._restored or {}).get("", 0)

    def untraced(self) -> AbstractContextManager[object]:
        """See `Follower`."""
        return contextlib.nullcontext()

    def counts(self) -> dict[str, int]:
        """How many steps and recorded values there have been, for a snapshot."""
        scope = self._series(None).scope
        named = {k.name: each.step for k, each in self._positions.items() if k.scope == scope}
        own = {f"record {name}": count for name, count in named.items() if name is not None}
        return {**(self._restored or {}), **own, "": self.steps}

    def go_on_from(self, counts: Mapping[str, int]) -> None:
        """Take a snapshot's counts. Once steps have been taken, a restore is no resume."""
        with self._mutex:
            if not self.has_steps:
                self._restored = {name: int(count) for name, count in counts.items()}
                for key, position in self._positions.items():
                    position.step = self._restored.get(f"record {key.name}", position.step)
                if self._held is not None:  # the first process has recorded these too
                    self._held = [each for each in self._held if isinstance(each, Fact)]

    def note(self, kind: str, name: str, value: object) -> None:
        """Keep a fact, unless the receipt has it."""
        with self._mutex:
            if (kind, name) in self._facts:
                if self._facts[kind, name] == value:
                    return
            elif len(self._facts) >= _MOST_FACTS:
                return
            self._facts[kind, name] = value
            rank = self._own and self._own.rank
            fact = Fact(kind, name, value, self.steps + 1, rank or ranks.label() or "0")
            if self._held is None:
                self._append_fact(fact)
            elif len(self._held) < _MOST_HELD:
                self._held.append(fact)

    def on_gap(self, what: str, reason: str) -> None:
        """See `Follower`."""
        if ("gap", what) not in self._facts:
            self.note("gap", what, reason.partition(":")[0])  # the rest could quote the data
            lock_state.report_problem(_GAP.format(what, reason))

    def _series(self, rank: str | None, name: str | None = None) -> SeriesKey:
        root = scopes.root()
        is_main = thread_basics.is_main_thread()
        if is_main and self._own is not None and self._own.scope is None:
            return self._own._replace(name=name)
        is_child = ranks.is_worker() or lock_state.first_pid != os.getpid()
        is_child |= lock_state.is_locked_by_parent and not (root and root.is_rank)
        is_ordered = is_main and (rank is not None or not is_child)
        scope = None if is_ordered else scope_of(process_role.scope_name() or "")
        return SeriesKey(rank or ranks.label() or "0", scope, name)

    def on_step(self, record: StepRecord, step: Step) -> None:
        """Append a step."""
        with self._mutex:
            if self._refusal is not None:
                raise self._refusal
            self.gatherer.before_record(is_step=True)
            key = self._series(step.rank)
            record = record._replace(rank=key.rank, scope=key.scope)
            if key in self._positions:
                self._own = key
                self._keep(record)
                return
            before = step.weights_before
            # Alone, so that of two jobs that begin together the second sees the first.
            with contextlib.ExitStack() as stack:
                with self._writing():
                    stack.enter_context(self._writer.alone())
                    self._stored = self._stored or Receipt(self.path)
                self._begin_series(record, before and resuming.digest_of(packed(before)))

    def on_record(self, record: StepRecord, value: object) -> None:
        """Append a recorded value."""
        with self._mutex:
            self.gatherer.before_record(is_step=False)
            key = self._series(None, record.name)
            numbers = {"after_step": self.steps}
            record = record._replace(rank=key.rank, scope=key.scope, numbers=numbers)
            if self._held is None:
                self._keep(record)
            elif len(self._held) < _MOST_HELD:
                self._held.append(record)

    def _begin_series(self, first: StepRecord, start: str | None) -> None:
        position = self._position_for(first, start)
        held, self._held = self._held or [], None
        self._positions[first.series], self._own = position, first.series
        if position.is_restarted:  # before anything is written
            self._is_stored(first._replace(step=1), position)
        stored = (
            {(e.kind, e.name, e.rank): e.value for e in self._stored.facts} if self._stored else {}
        )
        for each in held:
            if isinstance(each, StepRecord):
                self._keep(each._replace(numbers={"after_step": position.step}))
            else:
                line = file_format.fact_line(fact := each._replace(step=position.step + 1))
                before = stored.get((fact.kind, fact.name, fact.rank), self)
                if line != file_format.fact_line(fact._replace(value=before)):
                    self._append_fact(fact)
        if start is not None and first.scope is None and not position.is_restarted:
            self.note(resuming.START, "weights", start)
        self._keep(first)

    def _position_for(self, first: StepRecord, start: str | None) -> _Position:
        """Where a series goes on. It raises if the receipt holds another run."""
        position = self._stored_position(first.series)
        receipt, stored = self._stored, position.stored
        if self._restored is not None and not self.has_steps:
            position.step = self._restored.get("", 0)
        if receipt is None or stored is None or not stored.steps or position.step:
            return position
        found = resuming.step_before(receipt, stored, first, start) if start else None
        job_start, _, path = os.environ.get(JOB_START_VARIABLE, "").partition(":")
        is_this_jobs = path == self.path and stored.offsets[0] >= int(job_start)
        if not found and (first.scope == "" or (is_this_jobs and stored.is_ended)):
            found = stored.steps[-1]  # a later stage of the same command
        if found:
            position.step = found
            self._count_records_before(stored, found + 1)
        elif stored.is_ended:
            raise self._refuse(f"that run has ended, after step {stored.steps[-1]:,}")
        else:
            position.is_restarted = True
        return position

    def _stored_position(self, key: SeriesKey) -> _Position:
        stored = self._stored.series.pop(key, None) if self._stored else None
        return _Position(
            stored=stored, next_names=max(stored.names, default=-1) + 1 if stored else 0
        )

    def _count_records_before(self, steps: Series, step: int) -> None:
        """Go on with the recorded values from where they were as that step was first taken."""
        end = steps.offset_of(step) or self._size_at_start
        series = self._stored.series.values() if self._stored else ()
        own = [each for each in series if each.key._replace(name=None) == steps.key]
        counts = ((each, bisect.bisect_left(each.offsets, end)) for each in own)
        self._restored = {f"record {e.key.name}": e.steps[n - 1] for e, n in counts if n}
        self._held = self._held and [each for each in self._held if isinstance(each, Fact)]

    def _refuse(self, why: str) -> UsageError:
        self._refusal = UsageError(_TAKEN.format(self.path, why), code="receipt-exists")
        self._held, self._own = [], None
        return self._refusal

    def _keep(self, record: StepRecord) -> None:
        key = record.series
        if (position := self._positions.get(key)) is None:
            position = self._positions[key] = self._stored_position(key)
            position.step = (self._restored or {}).get(f"record {key.name}", 0)
        position.step += 1
        record = record._replace(step=position.step)
        if self._is_stored(record, position):
            return
        number = next((n for n, each in position.names.items() if each == record.names), None)
        is_new, number = number is None, position.next_names if number is None else number
        lines = file_format.names_line(key, number, record.names) if is_new else b""
        position.next_names += is_new
        if self._append(lines + file_format.step_line(record, number)) and is_new:
            if len(position.names) >= _MOST_NAMES:
                position.names.clear()
            position.names[number] = record.names

    def _is_stored(self, record: StepRecord, position: _Position) -> bool:
        """Whether the receipt has this very record, from before the job was stopped."""
        receipt, stored = self._stored, position.stored
        if receipt is None or stored is None:
            return False
        if (offset := stored.offset_of(record.step)) is None:
            if position.is_restarted and record.step < stored.steps[-1]:
                raise self._refuse(f"that run has no step {record.step:,}")
        elif not (found := difference_between(receipt.record_at(stored, offset), record)):
            return True
        elif position.is_restarted:
            raise self._refuse(f"it begins anew, and its step {record.step:,} is another")
        else:
            noun = "step" if record.name is None else f"{record.name!r}, value"
            lock_state.warn_or_raise(
                _WENT_ANOTHER_WAY.format(self.path, noun, record.step, found.part)
            )
        position.stored = None
        return False

    def _append_fact(self, fact: Fact) -> None:
        """Append a fact, unless another rank or worker has just said the same of the job."""
        line = file_format.fact_line(fact)
        is_shared = fact.kind not in (resuming.START, "gap")
        is_shared &= ranks.has_peers() or ranks.is_worker() or self._pid != lock_state.first_pid
        with self._writing(), self._writer.alone():
            if not (is_shared and line[: line.rindex(b'"rank":')] in self._writer.tail()):
                self._writer.append(line)

    def _append(self, lines: bytes) -> bool:
        with self._writing():
            self._writer.append(lines)
            return True
        return False

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """A full disk must not end the job."""
        try:
            yield
        except OSError as error:
            message = _CANNOT_WRITE.format(self.path, error.strerror)
            if self._facts.setdefault(("gap", "unwritten"), message) is message:
                lock_state.report_problem(message)

    def end(self, *, is_orderly: bool) -> None:
        """Mark the end of this process's steps, or say that there were none."""
        with self._mutex:
            if self._refusal is not None:
                return
            for key, position in self._positions.items() if is_orderly else ():
                is_behind = position.stored and position.step < position.stored.steps[-1]
                if key.name is None and key.scope is None and not is_behind:
                    self._append(file_format.end_line(key, position.step))
            is_first = not (ranks.is_worker() or lock_state.is_locked_by_parent)
            if is_orderly and is_first and not self._positions and self._restored is None:
                with self._writing():
                    self._warn_if_nothing_is_new()

    def _warn_if_nothing_is_new(self) -> None:
        if not self._writer.had_records:
            if not ReceiptWriter(self.path).had_records:
                lock_state.warn_once(_NO_STEPS.format(self.path, "has nothing to compare"))
        elif os.path.getsize(self.path) == self._size_at_start:
            lock_state.warn_once(_NO_STEPS.format(self.path, "still holds only an earlier run"))
