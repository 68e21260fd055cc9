"""Telling `verify` of a process's steps and recorded values."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from detsdk._contracts.steps import Step
from detsdk._observer import events
from detsdk._receipt import digests
from detsdk._receipt.records import WEIGHTS, SeriesKey, StepRecord
from detsdk._receipt.watching import scope_of

if TYPE_CHECKING:
    from detsdk._observer.observer import Observer


class StepReporter:
    """The observer's `Follower`. It numbers the records, and stops the process when it is due."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def begin_process(self) -> None:
        """Count from the start."""
        self._steps = itertools.count(1)
        self._counts: dict[SeriesKey, Iterator[int]] = {}
        self._names: dict[SeriesKey, Mapping[str, Sequence[str]]] = {}

    def untraced(self) -> AbstractContextManager[object]:
        """See `Follower`."""
        return self._observer.untraced()

    def on_gap(self, what: str, reason: str) -> None:
        """See `Follower`."""
        text = f"The runs are compared without {what} (unsupported: {reason})."
        self._observer.write_once(events.Problem(text))

    def on_step(self, record: StepRecord, step: Step) -> None:
        """Report a step."""
        observer, number = self._observer, next(self._steps)
        tracer, window = observer.tracer, observer.window
        if observer.receipt is not None:
            number = observer.receipt.steps
        if tracer is not None:
            with self.untraced(), observer.guarded("Some weights are not compared"):
                record = record._replace(digests={WEIGHTS: digests.of_weights(step.weights)})
        elif observer.receipt is not None:
            record = record._replace(parts={}, names={})
        self._report(record, number if observer.receipt else None)
        if tracer is not None:
            tracer.recording.note_result("step", [*step.weights, *step.buffers], number=number)
        if tracer and window:  # a receipt can differ in nothing else
            generators = tracer.implicit_inputs.global_generators().values()
            tracer.recording.note_result("step", list(generators), number=number, name="random")
        if window is not None:
            window.after(number)
        is_due = observer.config.steps is not None and number >= observer.config.steps
        if is_due and not step.is_inner:  # which has no weights to compare
            observer.stop()

    def on_record(self, record: StepRecord, value: object) -> None:
        """Report a recorded value, by its texts, which say more than its digests."""
        if self._observer.receipt is None or self._observer.tracer is not None:
            self._report(record._replace(parts={}, names={}))
        if (tracer := self._observer.tracer) is not None:
            tracer.recording.note_result("record", [value], name=record.name)

    def _report(self, record: StepRecord, number: int | None = None) -> None:
        observer = self._observer
        record = record._replace(rank=observer.role.rank, scope=scope_of(observer.scope_name()))
        key, names = record.series, record.names
        step = number or next(self._counts.setdefault(key, itertools.count(1)))
        is_known, self._names[key] = key.scope is None and self._names.get(key) == names, names
        with self.untraced():
            observer.write(record._replace(step=step, names={} if is_known else names))
