from __future__ import annotations

import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from detsdk._render.document import Document, Section
from detsdk._render.report import Report, count
from detsdk._verify.difference import Difference

_KEPT_DIFFERENCES = 100
_SHOWN_DIFFERENCES = 3


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["identical", "rounding", "different", "skipped"]
    #: How many runs were compared. After a difference there are no more.
    runs: int
    #: How many outputs each run had.
    compared: int
    #: Why it was skipped, or what is known of the cause.
    reason: str | None = None
    #: The first 100.
    differences: tuple[Difference, ...] = ()
    training_layers: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.status == "identical"


def check_from(
    name: str,
    runs: int,
    compared: int,
    differences: Sequence[Difference],
    reason: str,
    training_layers: tuple[str, ...] = (),
) -> Check:
    is_rounding = all(difference.status == "rounding" for difference in differences)
    kept = tuple(differences[:_KEPT_DIFFERENCES])
    status: Literal["rounding", "different"] = "rounding" if is_rounding else "different"
    return Check(name, status, runs, compared, reason, kept, training_layers)


@dataclass(frozen=True, repr=False)
class VerifyReport(Report):
    """The verdict, and each check behind it."""

    verdict: str
    checks: tuple[Check, ...]
    environment: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    #: Where the runs part. This release does not look for it.
    divergence: None = None

    @property
    def ok(self) -> bool:
        """Whether something was compared, and every check passed."""
        return bool(self.checks) and all(check.ok for check in self.checks)

    def _document(self) -> Document:
        sections = [section for check in self.checks for section in _sections(check)]
        return Document(
            self.verdict, [*sections, Section("Notes", [(note,) for note in self.notes])]
        )


def verdict_for(subject: str, check: Check, runs: str = "run") -> str:
    if check.status == "identical":
        agreement = (
            f"{count(check.runs, runs)} gave the same bits in {count(check.compared, 'output')}"
        )
        return f"{subject} repeats: {agreement}."
    if check.status == "skipped":
        return f"{subject} was not verified: nothing was compared."
    size = ", by no more than rounding" if check.status == "rounding" else ""
    return f"{subject} does not repeat: run {check.runs} differs from run 1{size}."


def describe_environment(
    lock: Mapping[str, Any] | None, libraries: Mapping[str, str]
) -> dict[str, Any]:
    return {
        "python": {"version": platform.python_version()},
        "system": {"name": platform.system(), "machine": platform.machine()},
        "libraries": [{"name": name, "version": version} for name, version in libraries.items()],
        "lock": lock,
    }


def _sections(check: Check) -> Iterator[Section]:
    for difference in check.differences[:_SHOWN_DIFFERENCES]:
        yield Section(_heading(difference), list(_rows(difference, check.runs)))
    hidden = len(check.differences) - _SHOWN_DIFFERENCES
    lines = [f"Other outputs differ too; .to_dict() lists {hidden} more." if hidden > 0 else None]
    yield Section("", [(line,) for line in (*lines, check.reason) if line])


def _heading(difference: Difference) -> str:
    if difference.differing is None or difference.index == ():
        what = (
            "differs"
            if difference.what in ("values", "contents")
            else f"differs in {difference.what}"
        )
        return f"{difference.output} {what}"
    share = f"{difference.differing:,} of {count(difference.total or 0, 'element')}"
    verb = "differs" if difference.differing == 1 else "differ"
    return f"{difference.output}: {share} {verb}, first at index {list(difference.index or ())}"


def _rows(difference: Difference, run: int) -> Iterator[tuple[str, str]]:
    yield "run 1", difference.first
    yield f"run {run}", difference.second
    if difference.max_abs is not None:
        sizes = f"absolute {difference.max_abs:.3g}, relative {difference.max_rel:.3g}"
        steps = "" if difference.max_ulp is None else f", {difference.max_ulp:,} ULP"
        yield "largest", sizes + steps
    if difference.non_finite:
        yield "NaN or inf", f"in {count(difference.non_finite, 'differing element')}"
