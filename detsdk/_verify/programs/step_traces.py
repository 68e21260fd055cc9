"""`verify --trace FILE --step N`: one run, of which only that step is traced."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from detsdk._receipt.reader import Receipt
from detsdk._run_context.run_config import RECEIPT_FILE
from detsdk._verify.programs import trace_file
from detsdk._verify.programs.installed import arguments_of, environment_of, text_of
from detsdk._verify.programs.launcher import Launcher
from detsdk._verify.programs.reference_file import no_steps, series_of_steps
from detsdk._verify.programs.runs import Runner, RunSpec
from detsdk._verify.report import Check, VerifyReport
from detsdk.errors import UsageError


def save_step(runner: Runner, launcher: Launcher) -> VerifyReport:
    """Save the trace, and say so. Nothing is compared."""
    program, step, path = runner.program, runner.options.step, runner.options.trace
    assert step
    assert path
    variables = launcher.locked()
    run = runner.run(
        RunSpec("the run", variables, True, "operations", step, follow=_to_its_end, is_late=True)
    )
    with Receipt(run.folder / RECEIPT_FILE) as receipt:
        _check_taken(receipt, step, program.name)
        observed = replace(run.observed, only_step=step, inputs=_inputs(receipt))
    environment = environment_of(program, run)
    about = program.name, text_of(program), environment, arguments_of(program)
    trace_file.write(path, trace_file.SavedRun(replace(run, observed=observed), *about))
    verdict = f"Saved the trace of step {step:,} of {program.name} in {path}."
    return VerifyReport(
        verdict,
        (Check("trace", "identical", 1, 0, "Nothing was compared.", ok=True),),
        environment,
        (*observed.problems, *run.lock.problems, runner.workspace.description),
        protection=runner.workspace.protection,
        _next="Save that step of the other version too, and pass both to `detsdk compare`.",
        _findings=(),
    )


def _to_its_end(_: Path) -> Callable[[], bool]:
    return lambda: False


def _check_taken(receipt: Receipt, step: int, name: str) -> None:
    series = series_of_steps(receipt)
    if any(each.offset_of(step) for each in series):
        return
    if not series:
        raise no_steps(name, "no trace was saved")
    first, last = min(e.steps[0] for e in series), max(e.steps[-1] for e in series)
    why = f"it ended after step {last:,}. Choose an earlier step"
    if first > step:
        why = f"it resumed with step {first:,}. Start it from an earlier checkpoint"
    raise UsageError(f"{name} never took step {step:,}: {why}.", code="step-not-taken")


def _inputs(receipt: Receipt) -> Mapping[str, Any]:
    """What stands for each file and variable that the program has read, in the step or before."""
    facts = receipt.facts
    files = {f"the file {e.name}": e.value["digest"] for e in facts if e.kind == "file"}
    return {**files, **{e.name: e.value for e in facts if e.name[:1] == "$" and e.kind != "file"}}
