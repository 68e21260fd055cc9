"""`verify --reference`: one run of a program, whose receipt is compared as it grows."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from detsdk._lock.program import Program
from detsdk._receipt.facts.secrecy import arguments_without_secrets
from detsdk._receipt.reader import Receipt
from detsdk._run_context.run_config import RECEIPT_FILE
from detsdk._verify.programs import reference_lock, reference_reports
from detsdk._verify.programs.launcher import Launcher
from detsdk._verify.programs.reference_file import ReferenceFile, reach_of
from detsdk._verify.programs.run_result import RunResult
from detsdk._verify.programs.runs import Runner, RunSpec
from detsdk._verify.receipts.search import Search
from detsdk._verify.receipts.verdicts import compare_receipts
from detsdk._verify.report import VerifyReport
from detsdk.errors import ProgramError


class ReferenceRun:
    """Checks a program against its reference, or stores that. `stack` closes the receipts."""

    _own: Receipt

    def __init__(self, runner: Runner, launcher: Launcher, stack: contextlib.ExitStack) -> None:
        self._runner, self._launcher, self._stack = runner, launcher, stack
        self._options = options = runner.options
        assert options.reference
        self._file = ReferenceFile(options.reference, stack, update=options.update)
        self._reference = self._file.receipt
        #: The last step that is compared, and the one after which the run is stopped.
        self._limit = self._stop = options.steps
        if self._reference is not None:
            last, cut_at = reach_of(self._reference)
            if cut_at is not None and (options.steps or cut_at) >= cut_at:
                self._limit = cut_at
            if not options.update:  # one step more shows that a run is longer
                self._stop = min(self._limit or last + 1, last + 1)
        self._has_differed = False

    def report(self) -> VerifyReport:
        """Run the program, and give the verdict."""
        adopted = self._adopted(has_own_lock=True)
        report, run = self._attempt(adopted)
        # The reference's lock can have been another program's, such as a notebook's.
        may_lack = report.divergence and run and not (run.lock.locks_itself or self._options.update)
        if may_lack and (whole := self._adopted(has_own_lock=False)) != adopted:
            report, run = self._attempt(adopted := whole)
        workspace = self._runner.workspace
        notes = (*report.notes, *self._notes(adopted, run), workspace.description)
        return replace(report, notes=notes, protection=workspace.protection)

    def _adopted(self, *, has_own_lock: bool) -> reference_lock.Adopted:
        if self._reference is None:
            return reference_lock.Adopted({}, ())
        environment = self._launcher.plain
        return reference_lock.adopted(self._reference, environment, has_own_lock=has_own_lock)

    def _attempt(self, adopted: reference_lock.Adopted) -> tuple[VerifyReport, RunResult | None]:
        variables = self._launcher.locked(more=adopted.variables)
        spec = RunSpec("the run", variables, locks=True, steps=self._stop, follow=self._follow)
        try:
            run = self._runner.run(spec)
        except ProgramError as error:
            # Whether a run is stopped before it fails is a matter of timing, and must not count.
            if self._options.update or not (report := self._compared(is_stopped=True)).divergence:
                raise
            return replace(report, notes=(*report.notes, f"Later, {error.message}")), None
        if self._options.update:
            return self._updated(run), run
        return self._compared(is_stopped=self._has_differed or run.observed.is_cut_short), run

    def _follow(self, path: Path) -> Callable[[], bool]:
        own = self._own = self._stack.enter_context(Receipt(path))
        own.path, self._has_differed = self._runner.program.name, False
        if self._reference is None or self._options.update:
            return lambda: False
        search = Search(self._reference, own, self._limit)

        def has_differed() -> bool:
            if not self._has_differed:
                own.read_on()
                self._has_differed = search.has_differed()
            return self._has_differed

        return has_differed

    def _compared(self, *, is_stopped: bool) -> VerifyReport:
        assert self._reference
        if not self._has_differed:  # what it has added since it was interrupted does not count
            self._own.read_on()
        report = compare_receipts(
            self._reference,
            self._own,
            steps=self._limit,
            is_stopped=is_stopped,
            program=_words_of(self._runner.program),
        )
        return reference_reports.of_check(report, self._own, reach_of(self._reference), self._limit)

    def _updated(self, run: RunResult) -> VerifyReport:
        self._own.read_on()
        name, path = self._runner.program.name, self._file.path
        if run.unfinished:
            message = f"{name} has left `{run.unfinished[0]}` running, so {path} was not stored."
            raise ProgramError(f"{message} Have the program wait for it.", code="program-failed")
        is_stopped = run.observed.is_cut_short
        changes = self._compared(is_stopped=is_stopped) if self._reference else None
        self._file.replace(run.folder / RECEIPT_FILE, self._own)
        return reference_reports.of_update(changes, self._own, path)

    def _notes(self, adopted: reference_lock.Adopted, run: RunResult | None) -> Iterator[str]:
        if adopted.names:
            yield f"The run had the reference's options: {', '.join(adopted.names)}."
        if self._has_differed:
            yield "The run was stopped once it differed."
        if run is not None:
            yield from run.lock.problems
        if self._options.keep is not None and run is not None:
            yield f"The files that the run wrote are in {self._options.keep}."


def _words_of(program: Program) -> list[str]:
    words = program.command[1:] if program.is_this_python else ("--", *program.command)
    return list(arguments_without_secrets(words))
