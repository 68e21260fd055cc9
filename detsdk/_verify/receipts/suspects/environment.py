"""Another seed, option of the lock, library or machine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from detsdk._config.settings import with_later_options
from detsdk._environment import diff, formats
from detsdk._environment.diff import EnvironmentChange
from detsdk._environment.model import Environment
from detsdk._libraries import thread_variables
from detsdk._verify.receipts.suspects import IDLE, Runs, Suspect, changed, shown, shown_if_any

_MACHINE = ("architecture", "gpu", "features", "system", "cpu", "driver")
_SCORES = {"high": 62, "medium": 40, "low": 8}
_PORTABLE = "run both on one kind of machine, or with lock(portable=True)"
_THREADS = "the thread count fixes the order of each sum"


def environment_in(sections: Mapping[str, Any]) -> Environment:
    """The environment that a run's facts describe."""
    return replace(formats.from_audit_or_reference(sections), lock=sections["lock"])


def find(runs: Runs) -> Iterator[Suspect]:
    """See the package."""
    old, new = runs.both("environment")
    if not (old and new):
        return
    for name, before, after in changed(*(with_later_options(e["lock"]) or {} for e in (old, new))):
        if name != "renamed":  # the streams tell whether that has changed anything
            yield _of_option(runs, name, before, after)
    first, second = (replace(environment_in(each), lock=None) for each in (old, new))
    has_threads = (old["lock"] or {}).get("threads") != (new["lock"] or {}).get("threads")
    variables = thread_variables(with_own=True)
    for kind, change in diff.changes_by_kind(first, second):
        is_count = change.what.endswith(", threads") or change.what in variables
        if not (is_count and has_threads):  # these only follow the lock's
            yield _of_change(runs, "threads" if is_count else kind, change)


def _rounding_score(runs: Runs, score: int) -> int:
    """The score of what changes the order of sums, and so no draw and seldom a batch."""
    is_rounding = runs.symptom and runs.symptom.is_rounding
    if runs.part in ("data", "random"):
        return score // 2 if runs.part == "data" else IDLE
    return score if is_rounding is None else score + 24 if is_rounding else score - 24


def _of_option(runs: Runs, name: str, old: Any, new: Any) -> Suspect:
    what, kind, reason = f"the lock's {shown(name)}", "option", "it is part of the result"
    fix = f"pass {shown(name)}={shown(repr(old))} to lock(), as the first run did"
    score = _rounding_score(runs, 64)
    if name == "seed":
        what, kind, reason, score = "the seed", "seed", "all random numbers follow it", 100
    elif name == "threads":
        what, kind, reason = "the thread count", "threads", _THREADS
    elif name in ("worker_invariant", "skip", "exempt", "include"):
        score = runs.by_part(65, data=90, random=90, value=90)
    elif name in ("strict", "ops"):
        reason, score = "it only decides what is an error", IDLE
    return Suspect(score, kind, what, shown_if_any(old), shown_if_any(new), reason, fix)


def _of_change(runs: Runs, kind: str, change: EnvironmentChange) -> Suspect:
    what, old, new = shown(change.what), shown_if_any(change.saved), shown_if_any(change.now)
    base, reason = _SCORES[change.likelihood], change.reason
    score, fix = _rounding_score(runs, base), f"use the first run's {what}"
    if kind in ("numerical", "feeding", "python"):
        score = max(score, runs.by_part(base, data=66, random=66))
        fix = f"go back to {what} {old}, or accept the new numbers"
    elif kind == "cores":  # the thread count has a fact of its own
        score = min(score, 20)
    elif kind == "threads":
        reason, fix = _THREADS, "give both runs one thread count, as in lock(threads=1)"
    elif kind in _MACHINE:
        fix = _PORTABLE
    elif kind == "variable":
        score = max(score, 40)
    elif kind in ("presence", "patch"):
        score = min(score, 25)
    word = "threads" if kind == "threads" else "machine" if kind in _MACHINE else "environment"
    return Suspect(score, word, what, old, new, reason, fix)
