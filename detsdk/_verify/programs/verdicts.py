"""The report on a program's runs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from detsdk._render.page import Excerpt, Figure, Page
from detsdk._verify.blame.explanation import Explanation
from detsdk._verify.checks.rerun import NAME
from detsdk._verify.programs.compare import Comparison
from detsdk._verify.programs.diagnosis import source_lines
from detsdk._verify.programs.outcome import Outcome
from detsdk._verify.report import Check, VerifyReport, check_from, judged, verdict_for

_NAMED, _AROUND = 5, 4
_NOTHING = (
    "It took no optimizer step, wrote no file, and printed no more than times and fixed messages. "
    "Have it print or save its results, or pass them to detsdk.record()."
)


def compared_in_all(comparisons: Sequence[Comparison]) -> list[str]:
    """Only what every run had counts as repeated."""
    return [
        name
        for name in comparisons[0].compared
        if all(name in each.compared for each in comparisons)
    ]


def report_of(
    name: str,
    first: Outcome,
    comparisons: Sequence[Comparison],
    explanation: Explanation | None,
    environment: Mapping[str, Any],
    notes: Sequence[str],
    more: str = "",
) -> VerifyReport:
    runs, last, compared = len(comparisons) + 1, comparisons[-1], compared_in_all(comparisons)
    if last.findings:
        check = replace(
            check_from(NAME, runs, len(last.compared), last.differences, ""), reason=None
        )
    elif compared:
        check = Check(NAME, "identical", runs, len(compared))
    else:
        check = Check(NAME, "skipped", runs, 0, reason=_NOTHING)
    verdict = verdict_for(name, check, "fresh run")
    if check.status == "identical" and first.is_cut_short:
        verdict = verdict.replace(" repeats:", f" repeats up to step {first.steps:,}:", 1)
    if explanation is not None:
        step = explanation.divergence.step or last.findings[0].step
        explanation = replace(explanation, divergence=replace(explanation.divergence, step=step))
        if parting := _parting(explanation):
            verdict = f"{name} does not repeat: the runs part {parting}."
    return VerifyReport(
        f"{verdict} {more.strip()}".strip(),
        (judged(check),),
        environment,
        tuple(dict.fromkeys(notes)),
        explanation.divergence if explanation else None,
        _page(first, explanation) if explanation else Page(),
    )


def _parting(explanation: Explanation) -> str | None:
    found = explanation.divergence
    rank = f", first on rank {found.rank}" if found.rank else ""
    if found.step:
        return f"in step {found.step:,}{rank}"
    if explanation.loop and not found.inside:
        return "in step {1:,} of the loop at {0}".format(*explanation.loop) + rank
    return f"at {found.file}:{found.line}{rank}" if found.file else None


def _page(run: Outcome, explanation: Explanation) -> Page:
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


def notes_on(
    first: Outcome, latest: Outcome, comparisons: Sequence[Comparison], steps: int | None
) -> Iterator[str]:
    if settings := ", ".join(
        f"{name}={value}" for name, value in (first.lock or {}).items() if value is not None
    ):
        yield f"Locked with {settings}."
    if compared := compared_in_all(comparisons):
        names = [
            f"{name} after each of {first.steps:,} steps" if name == "the weights" else name
            for name in compared
        ]
        yield f"Compared: {_some(names)}."
    if steps is not None and not first.is_cut_short:
        yield f"--steps had no effect: it ended after {first.steps:,} optimizer steps."
    if compared and not first.steps:
        yield (
            "No optimizer step was seen, so values that are not printed, saved or recorded were "
            "not compared."
        )
    yield from _on_what_was_left_out(first, latest, comparisons)
    yield from first.problems


def _on_what_was_left_out(
    first: Outcome, latest: Outcome, comparisons: Sequence[Comparison]
) -> Iterator[str]:
    ignored: dict[str, dict[str, None]] = {}
    for kind, places in itertools.chain(*(each.ignored.items() for each in comparisons)):
        ignored.setdefault(kind, {}).update(dict.fromkeys(places))
    if ignored:
        yield (
            "Ignored: "
            + "; ".join(f"{kind} in {_some(list(places))}" for kind, places in ignored.items())
            + "."
        )
    if (
        (first.folder / "stderr").exists()
        and (first.folder / "stderr").stat().st_size
        and "stderr" not in first.results
    ):
        yield "Not compared: what libraries wrote to stderr."
    for path, other in comparisons[-1].renamed[:1]:
        yield f"Names that vary were not compared: {path} was paired with {other}."
    for reason, paths in itertools.chain(
        comparisons[0].left_out.items(), comparisons[-1].left_out.items()
    ):
        yield f"Not compared ({reason}): {_some(paths)}."
    if latest.leftovers:
        yield (
            "A later run read what an earlier one had written, and may have skipped work: "
            f"{_some(list(latest.leftovers))}."
        )
    if not first.is_watched:
        yield "No Python process was watched, so no steps were seen and no file was guarded."


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")
