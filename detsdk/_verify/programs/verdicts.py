"""The report on a program's runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from detsdk._blame.explanation import Explanation
from detsdk._render.page import Excerpt, Figure, Page
from detsdk._verify.calls.checks.rerun import NAME
from detsdk._verify.programs.compare import LEFTOVERS, Comparison
from detsdk._verify.programs.diagnosis import source_lines
from detsdk._verify.programs.outputs.known_values import ADDRESSES, TIMESTAMPS
from detsdk._verify.programs.outputs.lines import MEASUREMENTS, ORDER
from detsdk._verify.programs.outputs.progress import PROGRESS
from detsdk._verify.programs.outputs.texts import TIMED
from detsdk._verify.programs.run_result import RunResult
from detsdk._verify.programs.series import RATIOS, SCALING
from detsdk._verify.report import (
    Check,
    Omission,
    VerifyReport,
    check_from,
    judged,
    some,
    verdict_for,
)

TRACED_TIMES = "numbers that a trace shows to be times"
_AROUND, _MOST_PLACES = 4, 1000
_NOTHING = (
    "It ended with no array or model, wrote no file with contents, and printed no more than times "
    "and fixed messages. Have it print or save its results, or pass them to detsdk.record()."
)
_BY_REPLAY = "they came out the same when the clock was replayed"
_BY_TRACE = "the traces lead them back to the clock"
#: For each kind of difference, why it is no result's. For the others it is `_HANDED`.
_EVIDENCE = {
    MEASUREMENTS: _BY_REPLAY,
    PROGRESS: _BY_REPLAY,
    SCALING: f"{_BY_REPLAY}, and changed in step when it was slowed",
    RATIOS: "each run's came out the same when its clock was replayed",
    TIMED: f"{_BY_REPLAY}, and more often when it was slowed",
    TRACED_TIMES: _BY_TRACE,
    TIMESTAMPS: "they are moments of their own run",
    ADDRESSES: "they lie in their own run's memory",
    LEFTOVERS: "no array, other number or output has changed with them",
    ORDER: "the same lines came from several threads or processes",
}
_HANDED = "each run was seen to be handed its own"


@dataclass(frozen=True)
class Evidence:
    runs: Sequence[RunResult]
    #: Each is of the first run and a later one.
    comparisons: Sequence[Comparison]
    #: The one that has findings, and the number of its run.
    failed: tuple[Comparison, int] | None
    explanation: Explanation | None
    is_replayed: bool = True


def compared_in_all(comparisons: Sequence[Comparison]) -> list[str]:
    """Only what every run had counts as repeated."""
    common = set.intersection(*(set(each.compared) for each in comparisons)) if comparisons else ()
    return [name for each in comparisons[:1] for name in each.compared if name in common]


def report_of(
    name: str,
    evidence: Evidence,
    environment: Mapping[str, Any],
    notes: Sequence[str],
    more: str = "",
) -> VerifyReport:
    first, explanation = evidence.runs[0], evidence.explanation
    check, verdict = _verdict(name, evidence)
    if explanation is not None and evidence.failed is not None:
        step = explanation.divergence.step or evidence.failed[0].findings[0].step
        explanation = replace(explanation, divergence=replace(explanation.divergence, step=step))
        if parting := _parting(explanation):
            verdict = f"{name} does not repeat: the runs part {parting}."
    return VerifyReport(
        f"{verdict} {more.strip()}".strip(),
        (check,),
        environment,
        tuple(dict.fromkeys([*_notes(evidence), *notes])),
        explanation.divergence if explanation else None,
        _page(first, explanation) if explanation else Page(),
        excused=tuple(_excused(evidence)),
        not_compared=tuple(_not_compared(evidence)),
    )


def _verdict(name: str, evidence: Evidence) -> tuple[Check, str]:
    first, runs = evidence.runs[0], len(evidence.runs)
    compared = compared_in_all(evidence.comparisons)
    if evidence.failed is not None:
        failed, number = evidence.failed
        check = replace(
            check_from(NAME, number, len(failed.compared), failed.differences, ""), reason=None
        )
        return judged(check), verdict_for(name, check)
    if left := [command for run in evidence.runs for command in run.unfinished]:
        cure = "Have the program wait for it or end it, or give it longer with --timeout."
        check = Check(NAME, "skipped", runs, 0, reason=f"Still running: {some(left)}. {cure}")
        return check, f"{name} was not verified: it left work running in the background."
    check = Check(NAME, "identical", runs, len(compared))
    if not compared:
        check = Check(NAME, "skipped", runs, 0, reason=_NOTHING)
    verdict = verdict_for(name, check, "fresh run")
    if first.is_cut_short:
        verdict = verdict.replace(" repeats:", f" repeats up to step {first.steps:,}:", 1)
    if compared and first.not_portable:
        libraries = " and ".join(first.not_portable)
        reason = f"Portable mode does not cover {libraries}. Do without it, or without --portable."
        verdict = (
            f"{name} repeats on this machine, but is not portable: it computes with {libraries}."
        )
        return replace(check, reason=reason), verdict
    return judged(check), verdict


def _parting(explanation: Explanation) -> str | None:
    found = explanation.divergence
    rank = f", first on rank {found.rank}" if found.rank else ""
    if found.step:
        return f"in step {found.step:,}{rank}"
    if explanation.loop and not found.inside:
        return "in step {1:,} of the loop at {0}".format(*explanation.loop) + rank
    return f"at {found.file}:{found.line}{rank}" if found.file else None


def _page(run: RunResult, explanation: Explanation) -> Page:
    found, excerpts = explanation.divergence, list[Excerpt]()
    places = [(found.file, found.line), *((each.file, each.line) for each in found.path)]
    for file in dict.fromkeys(file for file, _ in places if file):
        marked = [line for other, line in places if other == file and line]
        lines = enumerate(source_lines(run, file), 1)
        near = [each for each in lines if any(abs(each[0] - line) <= _AROUND for line in marked)]
        blamed = found.line if file == found.file else None
        excerpts.append(Excerpt(file, near, blamed, frozenset(marked)))
    label = f"{found.file}:{found.line}" if found.file else found.op or ""
    figure = (
        Figure(explanation.shares, explanation.position, label, explanation.events)
        if explanation.shares
        else None
    )
    return Page(figure, excerpts)


def _notes(evidence: Evidence) -> Iterator[str]:
    first = evidence.runs[0]
    if settings := ", ".join(
        f"{name}={value}" for name, value in (first.lock or {}).items() if value is not None
    ):
        yield f"Locked with {settings}."
    if compared := compared_in_all(evidence.comparisons):
        names = [
            f"{name} after each of {first.steps:,} steps" if name == "the weights" else name
            for name in compared
        ]
        yield f"Compared: {some(names)}."
    if evidence.failed and first.left_random:
        yield (
            f"The lock took these draws for ids or delays, and left them random: "
            f"{some(first.left_random)}. If one samples data, name its package in DETSDK_INCLUDE."
        )
    yield from (problem for run in evidence.runs for problem in run.problems)


def _excused(evidence: Evidence) -> Iterator[Omission]:
    """Once the runs have differed, the experiments that would excuse the rest are not made."""
    places: dict[str, dict[str, None]] = {}
    for comparison in [evidence.failed[0]] if evidence.failed else evidence.comparisons:
        for kind, names in comparison.excused.items():
            places.setdefault(kind, {}).update(dict.fromkeys(names))
    for kind, where in places.items():
        reason = _EVIDENCE.get(kind, _HANDED)
        if reason.startswith(_BY_REPLAY) and evidence.failed:
            reason = "they were set aside unchecked, since the runs differ in more"
        elif reason.startswith(_BY_REPLAY) and not evidence.is_replayed:
            reason = _BY_TRACE
        yield Omission(kind, tuple(where)[:_MOST_PLACES], len(where), reason)


def _not_compared(evidence: Evidence) -> Iterator[Omission]:
    places: dict[str, dict[str, None]] = {}
    for run in evidence.runs:
        for reason, names in run.not_compared.items():
            places.setdefault(reason, {}).update(dict.fromkeys(names))
    if not evidence.runs[0].is_watched:
        places["no Python process was watched"] = dict.fromkeys(["optimizer steps", "variables"])
    for reason, where in places.items():
        yield Omission("not compared", tuple(where)[:_MOST_PLACES], len(where), reason)
