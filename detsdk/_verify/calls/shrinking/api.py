"""Shrinking the first failed check that can be shrunk."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

from detsdk._contracts.model import CheckSkippedError
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.calls.shrinking import fewer_nodes, smaller_arrays, starts
from detsdk._verify.calls.shrinking.runner import NoResultError, Runner
from detsdk._verify.calls.shrinking.script import files_of
from detsdk._verify.calls.shrinking.search import Budget, OutOfTimeError, Search, faults_in, is_near
from detsdk._verify.report import Check
from detsdk._verify.shrunk import Shrunk
from detsdk.errors import describe

#: How long the last run of the script may take: this many seconds, or ten times the first try.
_PATIENCE = 60.0
_MOST_OBSTACLES = 3
_NO_SCRIPT = {
    "process": "Only a process that is set up like yours shows this difference.",
    "reference": "A stored result is of the whole model. Pass the earlier model as the reference.",
}


def shrunk_from(call: CallUnderTest) -> Shrunk | None:
    """The script for a failed check, or why there is none. None if no check found a difference."""
    failed = {each.name: each for each in call.checks if each.differences and not each.ok}
    deadline, first = time.monotonic() + call.options.shrink_seconds, None
    for check in (failed[name] for name in starts.CHECKS if name in failed):
        try:
            with Runner() as runner:
                return _shrunk(call, check, Budget(runner, deadline))
        except CheckSkippedError as error:
            first = first or Shrunk(check.name, reason=error.message)
        except Exception as error:  # noqa: BLE001  # the verdict stands without a script
            first = first or Shrunk(check.name, reason=f"Shrinking raises {describe(error)}")
    return first or next((Shrunk(name, reason=_NO_SCRIPT[name]) for name in failed), None)


def _shrunk(call: CallUnderTest, check: Check, budget: Budget) -> Shrunk:
    obstacles: list[str] = []
    try:
        for start in starts.starts_for(call, check, obstacles):
            if (search := _search_from(start, budget, obstacles)) and (found := _best(search)):
                return replace(found, check=check.name)
            if search:
                obstacles.append("A script showed the fault, but not again in a fresh process.")
    except OutOfTimeError:
        obstacles.insert(0, f"The time, {call.options.shrink_seconds:g} s, was up.")
    reasons = list(dict.fromkeys(obstacles))[:_MOST_OBSTACLES] or [
        "detsdk cannot write these two ways of running it as a script."
    ]
    raise CheckSkippedError(" ".join(reasons))


def _search_from(start: starts.Start, budget: Budget, obstacles: list[str]) -> Search | None:
    """A search, if the start shows the check's fault."""
    comparison, began = start.comparison, time.monotonic()
    what = "The pickled function" if comparison.has_pickle else "The recorded graph"
    is_guess = start.real is not None and comparison.reference is None  # at whose fault it is
    try:
        expected, actual = budget.results(comparison, files_of(comparison), budget.seconds / 2)
    except NoResultError as error:
        obstacles += [] if is_guess else [f"{what} does not run in a script: {error}."]
        return None
    for fault in faults_in(expected, actual, comparison.tolerance):
        if all(
            any(is_near(each, array, fault, comparison.tolerance) for each in real)
            for array, real in zip((fault.expected, fault.actual), start.real or ())
        ):
            return Search(budget, comparison, fault, time.monotonic() - began)
    obstacles += [] if is_guess else [f"{what} does not show the fault in a script."]
    return None


def _reduce(search: Search) -> None:
    has_one_model = search.best.reference is None
    fewer_nodes.keep_wrong_output(search)
    if has_one_model:
        fewer_nodes.drop_halves(search)
        search.allow_narrow_margin()
        fewer_nodes.drop_single_nodes(search)
    search.begin_stage()
    search.ask_witness()
    smaller_arrays.shorten_axes(search, only_to_one=True)
    has_changed = True
    while has_changed:
        has_changed = smaller_arrays.simplify_values(search)
        has_changed |= smaller_arrays.shorten_axes(search)
        has_changed |= has_one_model and fewer_nodes.drop_single_nodes(search)


def _best(search: Search) -> Shrunk | None:
    """The smallest script that fails in a fresh process."""
    whole, is_smallest = search.best, False
    with suppress(OutOfTimeError):
        _reduce(search)
        is_smallest = search.budget.seconds > 0  # or the last try was stopped early
    stages = {id(each[0]): each for each in [(search.best, search.fault), *search.stages[::-1]]}
    for comparison, fault in stages.values():
        files = files_of(comparison, fault)
        if search.budget.runner.reproduces(files, max(_PATIENCE, 10 * search.seconds)):
            nodes = comparison.graph.nodes
            return Shrunk(
                "",
                expected=comparison.expected.title,
                actual=comparison.actual.title,
                operations=tuple(node.kind for node in nodes),
                layers=tuple(node.name for node in nodes if node.name),
                operations_before=len(whole.graph.nodes),
                shapes=tuple(x.shape for x in comparison.inputs.values()),
                shapes_before=tuple(x.shape for x in whole.inputs.values()),
                has_own_values=smaller_arrays.has_own_values(comparison),
                has_own_code=comparison.has_pickle,
                is_smallest=is_smallest and comparison is search.best,
                tries=search.budget.tries,
                _contents=files,
            )
    return None
