"""The selftest's outcomes, and its evidence file."""

from __future__ import annotations

import re
import socket
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from detsdk._environment.model import Gpu
from detsdk._render.document import Document, Section
from detsdk._render.report import Report, count
from detsdk._selftest.catalogue import BENCHMARK, CHECK, REPEATS, Case
from detsdk._selftest.processes import SIDES, Answer
from detsdk._system.stored_files import Envelope

EVIDENCE = Envelope(
    "a selftest's evidence", "format", 1, "Name another file with --out.", {"detsdk": "selftest"}
)
_KEPT_CHARACTERS = 5000

Outcome = Literal[
    "confirmed", "did-not-vary", "passed", "measured", "skipped", "failed", "unfinished"
]
#: Those that show a case's controls at work.
CONFIRMING = ("confirmed", "passed")


@dataclass(frozen=True)
class CaseResult:
    """What a case has shown."""

    name: str
    #: The controls that it rests on.
    controls: tuple[str, ...]
    outcome: Outcome
    detail: str = ""
    #: In its slowest process.
    seconds: float = 0.0
    #: A benchmark's, by name.
    figures: Mapping[str, float] = field(default_factory=dict)
    #: After a failure, the end of what its process wrote.
    stderr: str = ""


@dataclass(frozen=True, repr=False)
class SelftestReport(Report):
    """Every case's result on one device, and what they ran on."""

    device: str
    date: str
    gpus: tuple[Gpu, ...]
    versions: Mapping[str, str]
    seconds: float
    cases: tuple[CaseResult, ...]

    @property
    def ok(self) -> bool:
        """Whether a case has run, and none has failed or been cut off."""
        outcomes = {each.outcome for each in self.cases}
        return bool(outcomes - {"skipped"}) and not outcomes & {"failed", "unfinished"}

    def to_dict(self) -> dict[str, Any]:
        return {**EVIDENCE.header, **super().to_dict()}

    def _document(self) -> Document:
        tally = Counter(each.outcome for each in self.cases)
        where = self.gpus[0].name if self.gpus else self.device
        counts = ", ".join(f"{number} {outcome}" for outcome, number in tally.most_common())
        verdict = f"{'Ok' if self.ok else 'Not ok'} on {where}, in {self.seconds:.0f} s: {counts}."
        programs: dict[str, list[tuple[str, ...]]] = {}
        for each in self.cases:
            program, _, function = each.name.rpartition(".")
            programs.setdefault(program, []).append((function, each.outcome, _shown(each)))
        return Document(verdict, [Section(*each) for each in programs.items()], _next_step(tally))


def _shown(result: CaseResult) -> str:
    return result.detail or "; ".join(f"{name}: {n:g}" for name, n in result.figures.items())


def _next_step(tally: Mapping[Outcome, int]) -> str | None:
    if "failed" in tally:
        return "Read each failure's `stderr` in the evidence file."
    if "unfinished" in tally:
        return "Give a longer --timeout, or choose cases with --only."
    if set(tally) == {"skipped"}:
        return "No case has run. Install a framework that sees the GPU, or pass --device cpu."
    return None


def judged(case: Case, answers: Sequence[Answer]) -> CaseResult:
    """A case's result, from the answers that have come so far."""
    seconds = round(max((each.seconds for each in answers), default=0), 1)
    result = CaseResult(case.name, case.controls, "unfinished", seconds=seconds)
    if failed := next((each for each in answers if each.failure), None):
        side = ("locked: " if failed.is_locked else "plain: ") if case.kind == REPEATS else ""
        detail, stderr = _anonymous(f"{side}{failed.failure}"), _anonymous(failed.stderr)
        return replace(
            result, outcome="failed", detail=detail[:300], stderr=stderr[-_KEPT_CHARACTERS:]
        )
    if len(answers) < (len(SIDES) if case.kind == REPEATS else 1):
        return result
    if reason := next((each.skipped for each in answers if each.skipped), None):
        return replace(result, outcome="skipped", detail=_anonymous(reason))
    if case.kind == CHECK:
        return replace(result, outcome="passed", detail=_anonymous(answers[0].value or ""))
    if case.kind == BENCHMARK:
        figures = {name: float(f"{number:.3g}") for name, number in answers[0].value.items()}
        return replace(result, outcome="measured", figures=figures)
    return _compared(result, answers)


def _compared(result: CaseResult, answers: Sequence[Answer]) -> CaseResult:
    def differing(*, is_locked: bool) -> int:
        first, second = (each.value for each in answers if each.is_locked == is_locked)
        return sum(a != b for a, b in zip(first, second))

    plain, locked = differing(is_locked=False), differing(is_locked=True)
    calls = count(len(answers[0].value), "call")
    detail = f"of {calls}, {plain} differ when plain and {locked} when locked"
    outcome: Outcome = "failed" if locked else "confirmed" if plain else "did-not-vary"
    return replace(result, outcome=outcome, detail=detail)


def _anonymous(text: str) -> str:
    """The text with only the last part of each path, and without the host's name."""
    for folder in sorted({*sys.path, str(Path.home())}, key=len, reverse=True):
        if Path(folder).is_absolute() and Path(folder).name:
            text = text.replace(folder, "...")
    text = re.sub(r"""(?<![\w./])(?:[A-Z]:)?(?:[/\\][^\s/\\"']+)+(?=[/\\])""", "...", text)
    return re.sub(rf"\b{re.escape(socket.gethostname())}\b", "HOST", text)
