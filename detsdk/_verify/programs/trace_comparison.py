"""`detsdk compare`: two saved runs cannot be replayed, so their traces are the evidence."""

from __future__ import annotations

import dataclasses
import re
import tempfile
from pathlib import Path

from detsdk._blame.explanation import UNSEEN, Explanation
from detsdk._environment import diff, formats
from detsdk._verify.programs import verdicts
from detsdk._verify.programs.compare import NATIVE, Comparison, compare_runs
from detsdk._verify.programs.diagnosis import diagnose
from detsdk._verify.programs.trace_file import DAMAGE, Saved, read
from detsdk._verify.report import VerifyReport
from detsdk.errors import UsageError, describe

_NOT_IN_FORMAT_1 = "a trace in format 1 does not hold it in full"
#: The files that only one of the formats lists.
_READ_OTHERWISE = re.compile(
    r"(^|/)(\.|wandb/|mlruns/)|tfevents|(\.data-\d+-of-\d+|saved_model\.pb|fingerprint\.pb|-wal|-shm)$"
)


def compare_saved(paths: tuple[Path, Path]) -> VerifyReport:
    with tempfile.TemporaryDirectory(prefix="detsdk-") as folder:
        first, second = (read(path, Path(folder, str(number))) for number, path in enumerate(paths))
        try:
            report = _compare(first, second)
        except DAMAGE as error:
            names = " or ".join(map(str, paths))
            raise UsageError(f"{names} seems to have been edited: {describe(error)}") from error
    sides = (str(paths[0]), str(paths[1])) if report.divergence else None
    check = dataclasses.replace(report.checks[0], sides=sides)
    return dataclasses.replace(report, checks=(check,))


def _compare(first: Saved, second: Saved) -> VerifyReport:
    if first.format != second.format:
        _keep_what_both_hold(*sorted((first, second), key=lambda each: each.format))
    notes = _changes(first, second)
    comparison, explanation = _judge(first, second, notes)
    runs = [first.outcome, second.outcome]
    failed = (comparison, 2) if comparison.findings else None
    evidence = verdicts.Evidence(runs, [comparison], failed, explanation, is_replayed=False)
    return verdicts.report_of(first.program, evidence, first.environment, notes)


def _keep_what_both_hold(old: Saved, new: Saved) -> None:
    """Format 1 has no variables, hidden files or links, and only a part of stderr."""
    for run in old.outcome, new.outcome:
        for name, listing in list(run.results.items()):
            if listing.kind == "variable" or name.startswith("stderr") or name.endswith(NATIVE):
                old.outcome.leave_out(name, _NOT_IN_FORMAT_1)
                del run.results[name]
    for run in old.outcome, new.outcome:
        for name, listing in list(run.files.items()):
            has_contents = re.fullmatch("[0-9a-f]+", listing.digest)
            if _READ_OTHERWISE.search(Path(name).as_posix()) or not has_contents:
                old.outcome.leave_out(name, _NOT_IN_FORMAT_1)
                del run.files[name]


def _judge(first: Saved, second: Saved, notes: list[str]) -> tuple[Comparison, Explanation | None]:
    runs, script = (first.outcome, second.outcome), first.script
    are_far_apart = first.environment != second.environment
    whole = compare_runs(*runs, script, sets_measurements_aside=False).without_leftovers()
    if not whole.findings:
        return whole, None
    diagnosis = diagnose(runs, whole, are_far_apart=are_far_apart)
    notes += diagnosis.problems
    rest = compare_runs(
        *runs, script, diagnosis.timed, sets_measurements_aside=True
    ).without_leftovers()
    if rest.findings:
        others = diagnose(runs, rest, are_far_apart=are_far_apart)
        is_numeric = all(
            mark.position >= 0 for each in rest.findings for mark in each.verdict.firsts
        )
        if not (others.is_only_timing and is_numeric):
            return rest, others.explanation or UNSEEN
        rest.excuse(verdicts.TRACED_TIMES)
    if diagnosis.is_only_reported or diagnosis.is_only_timing:
        return rest, None
    return whole, diagnosis.explanation or UNSEEN


def _changes(first: Saved, second: Saved) -> list[str]:
    environments = (formats.from_verify(each.environment) for each in (first, second))
    facts = [
        ("the program", first.program, second.program),
        ("the steps taken", first.outcome.steps, second.outcome.steps),
        *((each.what, each.saved, each.now) for each in diff.changes_between(*environments)),
    ]
    notes = [f"The runs differ in {name}: {a} and {b}." for name, a, b in facts if a != b]
    ours, theirs = first.outcome.sources, second.outcome.sources
    edited = sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name])
    return notes + [
        f"{name} differs between the runs, and lines that have moved are not paired."
        for name in edited
    ]
