"""One process's share of a receipt: which series each record belongs to, and where that goes on."""

from __future__ import annotations

import bisect
import contextlib
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager

from detsdk._contracts.steps import Step
from detsdk._python import thread_basics
from detsdk._random import lock_state, scopes
from detsdk._receipt import file_format, resuming
from detsdk._receipt.fact_log import FactLog
from detsdk._receipt.facts import RESUME
from detsdk._receipt.facts.gathering import Gatherer
from detsdk._receipt.held_values import HeldValues
from detsdk._receipt.packing import packed
from detsdk._receipt.reader import Receipt, Series
from detsdk._receipt.records import Fact, SeriesKey, StepRecord
from detsdk._receipt.series_log import SeriesLog, refusal
from detsdk._receipt.watching import scope_of
from detsdk._receipt.writer import ReceiptWriter
from detsdk._run_context import process_role
from detsdk._system import ranks
from detsdk.errors import Message, UsageError, end_without_traceback

#: Among a snapshot's counts: the key of the steps, and what comes before a record's name.
_STEPS, _RECORD = "steps", "record "
_GAP = Message(
    "The receipt lacks {} ({}). Hand that over with detsdk.step(), and report this to detsdk.",
    code="receipt-incomplete",
)
_NO_STEPS = Message(
    "No training step was found, so {} has nothing to compare. "
    "Call detsdk.step(loss=loss, weights=weights) at the end of each step.",
    code="no-steps",
)
_LEFT_ALONE = Message(
    "{} already holds a run, and this one has taken no step that continues it. Nothing was added "
    "or replaced. Name another receipt, or delete this one.",
    code="receipt-exists",
)


class Session:
    """Follows this process's steps, and appends them to a receipt."""

    def __init__(self, writer: ReceiptWriter, job_start: int) -> None:
        """`job_start` is the receipt's size as the job began."""
        self.path, self.gatherer = writer.path, Gatherer(writer)
        self._writer, self._job_start, self._facts = writer, job_start, FactLog(writer)
        self._size_at_start, first = os.path.getsize(self.path), writer.first_record()
        self._has_earlier_job = first is not None and first < job_start
        self._begin_process(had_records=first is not None)

    def _begin_process(self, *, had_records: bool) -> None:
        self._mutex, self._had_records = thread_basics.RLock(), had_records
        self._logs: dict[SeriesKey, SeriesLog] = {}
        self._receipt: Receipt | None = None
        #: The counts of a restored snapshot.
        self._restored: dict[str, int] = {}
        #: The series of the last step.
        self._own: SeriesKey | None = None
        self._refusal: UsageError | None = None
        #: The values that wait until the first step shows that this job belongs in the receipt.
        self._held = HeldValues(self.path) if self._has_earlier_job else None
        self._is_restarted = False
        if had_records:
            self._facts.hold()

    def after_fork(self) -> None:
        """Start a child's own series. Workers are made anew in each epoch, with the same facts."""
        self._begin_process(had_records=self._had_records or self.has_steps)
        self.gatherer.after_fork()

    @property
    def has_steps(self) -> bool:
        """Whether this process has taken a step, or has tried to."""
        return self._own is not None or self._refusal is not None

    @property
    def steps(self) -> int:
        """The number of this process's last step."""
        return self._logs[self._own].step if self._own else self._restored.get(_STEPS, 0)

    def counts(self) -> dict[str, int]:
        """How many steps and recorded values there have been, for a snapshot."""
        with self._mutex:
            scope = self._series(None).scope
            own = {k.name: e.step for k, e in self._logs.items() if k.scope == scope}
            records = {_RECORD + name: count for name, count in own.items() if name is not None}
            return {**self._restored, **records, _STEPS: self.steps}

    def go_on_from(self, counts: Mapping[str, int]) -> None:
        """Take a snapshot's counts. Once steps have been taken, a restore is no resume."""
        with self._mutex:
            if not self.has_steps and counts[_STEPS]:
                self._restored = {name: int(count) for name, count in counts.items()}
                for key, log in self._logs.items():
                    log.step = max(log.step, self._restored.get(f"{_RECORD}{key.name}", 0))
                self._drop_values()

    def note(self, kind: str, name: str, value: object) -> None:
        """Keep a fact, unless the receipt has it."""
        if kind == RESUME and self._is_restarted:  # it has taken the stored steps itself
            return
        with self._mutex:
            rank = (self._own and self._own.rank) or ranks.label() or "0"
            self._facts.note(Fact(kind, name, value, self.steps + 1, rank))

    def untraced(self) -> AbstractContextManager[object]:
        """See `Follower`."""
        return contextlib.nullcontext()

    def on_gap(self, what: str, reason: str) -> None:
        """See `Follower`."""
        if not self._facts.has("gap", what):
            self.note("gap", what, reason.partition(":")[0])  # the rest could quote the data
            lock_state.report_problem(_GAP.format(what, reason))

    def on_step(self, record: StepRecord, step: Step) -> None:
        """Append a step."""
        with self._deciding():
            key = self._series(step.rank)
            record = record._replace(rank=key.rank, scope=key.scope)
            if key in self._logs:
                self._own = key
                self._keep_step(record)
                return
            before = step.weights_before
            start = before and resuming.digest_of(packed(before))
            self.gatherer.prepare(is_step=True)
            # Alone, so that of two jobs that begin together the second sees the first.
            with self._writer.alone():
                self._begin_steps(record, start)

    def on_record(self, record: StepRecord, value: object) -> None:
        """Append a recorded value."""
        with self._deciding():
            self.gatherer.before_record(is_step=False)
            key = self._series(None, record.name)
            record = record._replace(rank=key.rank, scope=key.scope)
            if self._held is None or key.scope is not None:
                self._keep_value(record)
            else:
                self._held.add(record)

    @contextlib.contextmanager
    def _deciding(self) -> Iterator[None]:
        """Once a job is refused it stays so, also if the program catches the error."""
        with self._mutex:
            if self._refusal is not None:
                raise self._refusal
            try:
                yield
            except UsageError as error:
                self._refusal = error
                self._facts.hold()
                end_without_traceback(error)
                raise

    def _series(self, rank: str | None, name: str | None = None) -> SeriesKey:
        is_main = thread_basics.is_main_thread()
        if is_main and self._own is not None and self._own.scope is None:
            return self._own._replace(name=name)
        root = scopes.root()
        is_command = lock_state.is_locked_by_parent and not (root and root.is_rank)
        is_child = ranks.is_worker() or ranks.is_forked() or is_command
        is_ordered = is_main and (rank is not None or not is_child)
        scope = None if is_ordered else scope_of(process_role.scope_name() or "")
        return SeriesKey(rank or ranks.label() or "0", scope, name)

    def _new_log(self, key: SeriesKey, *, looks: bool) -> SeriesLog:
        # Until its first step, another job may have come since this process last looked.
        if looks and not (self._receipt and self.has_steps) and os.path.exists(self.path):
            if self._receipt is None:
                self._receipt = Receipt(self.path)
            self._receipt.read_on()
        stored = self._receipt and self._receipt.series.get(key)
        earlier = (self._receipt, stored) if self._receipt and stored and stored.steps else None
        return SeriesLog(self._writer, earlier)

    def _follows(self, stored: Series) -> bool:
        """Whether this job has stored it, in an earlier command or a task with the same key."""
        is_over = stored.key.scope is not None or stored.offsets[-1] < self._size_at_start
        return is_over and stored.offsets[0] >= self._job_start

    def _begin_steps(self, first: StepRecord, start: str | None) -> None:
        log = self._new_log(first.series, looks=True)
        log.step = 0 if self.has_steps else self.steps
        if self._receipt is not None and (stored := log.stored) is not None:
            found = resuming.step_before(self._receipt, stored, first, start, log.step)
            if found is None and start is None and not self._follows(stored):
                found = resuming.step_before_equal(self._receipt, stored, first)
            is_later = self._follows(stored) and (stored.is_ended or first.scope is not None)
            if not found and stored.is_ended and not is_later:
                raise refusal(self.path, f"that run has ended, after step {stored.steps[-1]:,}")
            log.step = found or (stored.steps[-1] if is_later else 0)
            log.may_only_repeat = self._is_restarted = not log.step
            if log.step and not self._restored:
                self._count_values_before(stored, log.step + 1)
        elif self._receipt is not None and not (self.has_steps or self._restored):
            log.step = self._step_before_new(self._receipt, first, start)
        self._logs[first.series], self._own = log, first.series
        if start is not None and first.scope is None:
            self.note(resuming.START, "weights", start)
        self._release_values()
        self._keep_step(first)
        if self._receipt is not None:
            for key in [each for each in self._receipt.series if each.rank != first.rank]:
                unused = self._receipt.series.pop(key)
                del unused.steps[:], unused.offsets[:]

    def _step_before_new(self, receipt: Receipt, first: StepRecord, start: str | None) -> int:
        """A job with other ranks or threads than the stored one must go on from its weights."""
        if (why := resuming.other_layout(receipt, first.series, self._job_start)) is None:
            return 0
        main = receipt.series.get(SeriesKey("0"))
        if found := main and main.steps and resuming.step_before(receipt, main, first, start):
            return found
        raise refusal(self.path, why)

    def _keep_step(self, record: StepRecord) -> None:
        log = self._logs[record.series]
        if log.may_only_repeat and log.is_behind:
            self._facts.hold()
        else:
            self._facts.release(log.step + 1, self._receipt.facts if self._receipt else ())
        self.gatherer.before_record(is_step=True)
        log.keep(record)

    def _count_values_before(self, steps: Series, step: int) -> None:
        """Go on with the recorded values from where they were as that step was first taken."""
        end = steps.offset_of(step) or os.path.getsize(self.path)
        for each in self._receipt.series.values() if self._receipt else ():
            count = bisect.bisect_left(each.offsets, end)
            if count and each.key._replace(name=None) == steps.key:
                self._restored[f"{_RECORD}{each.key.name}"] = each.steps[count - 1]
        self._drop_values()

    def _drop_values(self) -> None:
        """Forget what a resumed job has recorded so far: the first process has recorded it too."""
        if self._held is not None:
            self._held.clear()

    def _release_values(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            try:
                for record in held:
                    self._keep_value(record)
            finally:
                held.clear()

    def _keep_value(self, record: StepRecord) -> None:
        key = record.series
        if (log := self._logs.get(key)) is None:
            log = self._logs[key] = self._new_log(key, looks=self._had_records or not key.scope)
            log.step = self._restored.get(f"{_RECORD}{key.name}", 0)
            if not log.step and (stored := log.stored) is not None:
                log.step = stored.steps[-1] if self._follows(stored) else 0
                log.may_only_repeat = self._is_restarted or not (self._restored or self.steps)
        log.keep(record._replace(numbers={"after_step": self.steps}))

    def end(self, *, is_orderly: bool) -> None:
        """Mark the end of this process's steps, or say that there were none."""
        with self._mutex:
            if self._refusal is not None or not is_orderly:
                return
            if self._restored:
                self._release_values()
            for key, log in self._logs.items():
                is_known = log.stored is not None and (log.is_behind or log.stored.is_ended)
                if key.name is None and key.scope is None and not is_known:
                    self._writer.append(file_format.end_line(key, log.step))
            is_child = ranks.is_worker() or ranks.is_forked() or lock_state.is_locked_by_parent
            if not (is_child or self._logs or self._restored) and os.path.exists(self.path):
                if self._writer.first_record() is None:
                    lock_state.warn_once(_NO_STEPS.format(self.path))
                elif os.path.getsize(self.path) == self._job_start:
                    lock_state.warn_once(_LEFT_ALONE.format(self.path))
