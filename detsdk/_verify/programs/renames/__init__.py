"""Giving two versions' results the same names, so that a rename is no difference.

Only names are changed here. Every value is still compared, or listed as not compared.
"""

from __future__ import annotations

from collections.abc import Sequence

from detsdk._blame.versions.alignment import Alignment, Traced
from detsdk._blame.versions.changes import Changes
from detsdk._blame.versions.late_changes import LateChanges
from detsdk._verify.programs.renames.outputs import with_paired_outputs
from detsdk._verify.programs.renames.variables import with_paired_variables
from detsdk._verify.programs.run_result import RunResult


def across_versions(
    runs: tuple[RunResult, RunResult],
    arguments: tuple[Sequence[str] | None, Sequence[str] | None] = (None, None),
    *,
    is_alike: bool,
) -> tuple[tuple[RunResult, RunResult], Changes]:
    """An old and a new traced run as `compare_runs` should get them, and what `diagnose` needs.

    Args:
        runs: The runs, whose code can differ.
        arguments: Their programs' arguments, without secrets.
        is_alike: Whether they had the same lock, builds and machine.
    """
    old, new = map(_traced, runs, arguments)
    alignment = Alignment(old, new, runs[1].folder)
    if (matching := alignment.matching) is not None:
        runs = with_paired_outputs(with_paired_variables(runs, alignment, matching), matching)
    if (step := runs[1].observed.only_step or 1) > 1:
        return runs, LateChanges(alignment, step, are_set_up_alike=is_alike)
    return runs, Changes(alignment, are_set_up_alike=is_alike)


def _traced(run: RunResult, arguments: Sequence[str] | None) -> Traced:
    files = list(run.observed.sources) if (run.observed.only_step or 1) > 1 else []
    return Traced(run.traces(), run.source_lines, arguments, files, run.observed.inputs)
