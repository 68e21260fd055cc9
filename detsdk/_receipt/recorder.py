"""Turning a process's optimizer steps and recorded values into records."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from xxhash import xxh3_64_hexdigest

from detsdk._receipt import digests
from detsdk._receipt.records import WEIGHTS, StepRecord


class Recorder:
    """Numbers and digests what one process computes, and hands each record to `keep`.

    `on_step` suits a library's `watch_steps`, and `on_record` the listener of `record()`.
    """

    def __init__(
        self,
        keep: Callable[[StepRecord], object],
        rank: str | None = None,
        scope_name: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._keep, self._rank, self._scope_name = keep, rank, scope_name
        self._counts: dict[tuple[str | None, str | None], Iterator[int]] = {}

    def on_step(self, weights: Sequence[object]) -> None:
        """Record the weights after an optimizer step."""
        self._add(None, {WEIGHTS: digests.of_weights(weights)})

    def on_record(self, name: str, value: object) -> None:
        """Record a value, unless it holds no result."""
        if parts := dict(digests.of_value(value)):
            self._add(name, parts)

    def _add(self, name: str | None, parts: Mapping[str, str]) -> None:
        scope = self._scope_name()
        scope = scope and xxh3_64_hexdigest(os.fsencode(scope))
        step = next(self._counts.setdefault((name, scope), itertools.count(1)))
        self._keep(StepRecord(step, self._rank, parts, name, scope))
