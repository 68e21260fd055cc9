"""Judging smaller comparisons: each must show the same fault as the first, and show it clearly."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from detsdk._contracts.arrays import Array
from detsdk._contracts.scripts import Graph, Way
from detsdk._values.arrays import scale_of
from detsdk._values.digest import xxh128
from detsdk._verify.calls.shrinking.runner import NoResultError, Runner
from detsdk._verify.calls.shrinking.script import Comparison, Fault, files_of

#: How many times the tolerance an error must stay, so that another machine shows it too.
_MARGIN, _NARROW_MARGIN = 4.0, 1.25
#: Two models may differ on inputs that they were not made for. That is not the fault.
_MOST_GROWTH = 4.0
#: A try may take this many seconds, or ten times as long as the first.
_PATIENCE = 20.0
#: A witness is slow, so it is not asked about inputs of more elements.
_MOST_FOR_A_WITNESS = 50_000


class OutOfTimeError(Exception):
    """The time for shrinking is up."""


@dataclass
class Budget:
    """The time that is left, and the tries that have been made."""

    runner: Runner
    deadline: float
    tries: int = 0

    @property
    def seconds(self) -> float:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTimeError
        return left

    def results(
        self, comparison: Comparison, files: Mapping[str, bytes], seconds: float
    ) -> list[list[Any]]:
        """The expected outputs and the actual ones."""
        self.tries += 1
        ways = {"expected": comparison.expected, "actual": comparison.actual}
        with self.runner.written(files) as script:
            return [
                self.runner.outputs(script, name, way.variables, min(seconds, self.seconds))
                for name, way in ways.items()
            ]


def magnitude(array: Any) -> float:
    """The largest size among an array's floats, but for infinities and masks."""
    return scale_of(Array(array.dtype.name, array))


def faults_in(
    expected: Sequence[Any], actual: Sequence[Any], tolerance: float, least_scale: float = 0.0
) -> list[Fault]:
    """The outputs that differ, by the test that the script makes, and the worst first."""
    found = []
    for place, (want, got) in enumerate(zip(expected, actual)):
        scale = max(magnitude(want), least_scale)
        if size := _size_of_error(np.squeeze(want), np.squeeze(got), tolerance / 2, scale):
            found.append(Fault(place, *size, scale, want, got))
    return sorted(found, key=lambda each: -each.excess)


def is_near(first: Any, second: Any, fault: Fault, tolerance: float) -> bool:
    """Whether two arrays are the same, as far as matters beside a fault."""
    found = faults_in([first], [second], tolerance, fault.scale)
    return not found or found[0].error < fault.error / 4


def _size_of_error(
    want: Any, got: Any, rtol: float, scale: float
) -> tuple[str, float, float] | None:
    if want.shape != got.shape:
        return "shape", math.inf, math.inf
    if want.dtype.kind not in "fc":
        return None if np.array_equal(want, got) else ("integers", math.inf, math.inf)
    with np.errstate(all="ignore"):
        wrong = ~np.isclose(got, want, rtol=rtol, atol=rtol * scale, equal_nan=True)
        if not wrong.any():
            return None
        errors = np.abs(got[wrong] - want[wrong].astype(np.promote_types(want.dtype, "float64")))
        if not np.isfinite(errors).all():
            return "non-finite", math.inf, math.inf
        excess = errors / (rtol * (scale + np.abs(want[wrong])))
    return "values", float(errors.max()), float(excess.max())


@dataclass
class Search:
    """The smallest comparison so far that shows a fault."""

    budget: Budget
    best: Comparison
    fault: Fault
    #: How long the first try took.
    seconds: float
    #: The best of each stage so far, to go back to if a fresh process does not show the fault.
    stages: list[tuple[Comparison, Fault]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._kinds = {self.fault.kind, "values"}
        self._patience = max(_PATIENCE, 10 * self.seconds)
        #: The scripts that were tried, each with whether it ran.
        self._tried: dict[str, bool] = {}
        self._has_witness = False
        self.begin_stage()
        # A layer's output can be all rounding, as the mean of a normalised row is.
        inputs = max(map(magnitude, self.best.inputs.values()), default=0.0)
        self._least_scale = min(self.fault.scale, inputs) / 100

    def begin_stage(self) -> None:
        """Hold later tries to the size of this fault, since one value can be near 0 by chance."""
        self.stages.append((self.best, self.fault))
        self._least_scale = self.fault.scale
        self._least_excess = min(_MARGIN, self.fault.excess * 0.75)
        self._most_error = self.fault.error * _MOST_GROWTH if self.best.reference else math.inf

    def allow_narrow_margin(self) -> None:
        """A node that only makes an error look larger is no part of the fault."""
        self._least_excess = min(self._least_excess, _NARROW_MARGIN)
        self._tried.clear()

    def accepts(self, smaller: Comparison) -> bool:
        """Try a comparison, which is the best from now on if it shows the fault."""
        try:
            return self.tries(smaller)
        except NoResultError:
            return False

    def tries(self, smaller: Comparison) -> bool:
        """The same, with `NoResultError` for one that does not run."""
        files = files_of(smaller)
        digest = "".join(map(xxh128, files.values()))
        if digest in self._tried:
            if not self._tried[digest]:
                raise NoResultError("it has not run before")
            return False
        self._tried[digest] = False
        expected, actual = self.budget.results(smaller, files, self._patience)
        self._tried[digest] = True
        if not len(expected) == len(actual) == len(smaller.graph.outputs):
            return False
        for fault in faults_in(expected, actual, smaller.tolerance, self._least_scale):
            is_like = fault.kind in self._kinds and fault.error <= self._most_error
            if is_like and fault.excess >= self._least_excess and fault.expected.size:
                if not self._is_confirmed(smaller, fault):
                    break
                self.best, self.fault = smaller, fault
                return True
        return False

    def _witnessed(self, comparison: Comparison, fault: Fault) -> Any:
        """The wrong output as the witness computes it, or None if it cannot."""
        way = comparison.witness
        if way is None or sum(x.size for x in comparison.inputs.values()) > _MOST_FOR_A_WITNESS:
            return None
        try:
            return self._outputs(comparison.graph, way)[fault.output]
        except NoResultError:
            return None

    def _is_confirmed(self, smaller: Comparison, fault: Fault) -> bool:
        """Once a witness has agreed, it must go on doing so: a runtime accepts invalid shapes."""
        if len(self.stages) < 2:  # no array has changed yet
            return True
        found = self._witnessed(smaller, fault)
        agrees = found is not None and is_near(fault.expected, found, fault, smaller.tolerance)
        self._has_witness |= agrees
        return agrees or not self._has_witness

    def ask_witness(self) -> None:
        """Make the way that a third one confirms the expected one."""
        best, found = self.best, self._witnessed(self.best, self.fault)
        if found is None:
            return
        if is_near(self.fault.expected, found, self.fault, best.tolerance):
            self._has_witness = True
        elif is_near(self.fault.actual, found, self.fault, best.tolerance):
            self.accepts(replace(best, expected=best.actual, actual=best.expected))

    def accepts_graph(self, graph: Graph) -> bool:
        return self.accepts(replace(self.best, graph=graph.pruned()))

    def values(self, graph: Graph, names: Sequence[str]) -> dict[str, Any]:
        """These values of a graph. Raises `NoResultError` if it does not run."""
        part = replace(graph, outputs=tuple(names)).pruned()
        return dict(zip(names, self._outputs(part, self.best.recorder)))

    def _outputs(self, graph: Graph, way: Way) -> list[Any]:
        budget = self.budget
        with budget.runner.written(files_of(Comparison(graph, way, way, way, 0.0))) as script:
            seconds = min(self._patience, budget.seconds)
            found = budget.runner.outputs(script, "actual", way.variables, seconds)
        if len(found) != len(graph.outputs):
            raise NoResultError("it gives other outputs")
        return found
