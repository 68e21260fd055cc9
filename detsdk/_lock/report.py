from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from types import TracebackType
from typing import TYPE_CHECKING

from detsdk._contracts.controls import State
from detsdk._libraries import superseded
from detsdk._libraries.python import commands
from detsdk._lock import children, wording
from detsdk._lock.engine import ENGINE
from detsdk._lock.frame import BoundControl, LockFrame
from detsdk._random import scopes
from detsdk._random.event_log import EVENT_LOG
from detsdk._render.report import Report, count

if TYPE_CHECKING:
    from detsdk._audit.finding import Finding
    from detsdk._lock.requests import Request
    from detsdk._render.document import Document


@dataclass(frozen=True)
class ControlReport:
    """One control, as it was read back."""

    name: str
    library: str
    state: State
    #: What was read back.
    value: str
    detail: str
    #: False if this control makes the report not ok.
    ok: bool


@dataclass(frozen=True, repr=False)
class LockReport(Report):
    """What the lock has done, as read back when the report was made."""

    locked: bool
    #: None where the group is skipped.
    seed: int | None
    threads: int | None
    controls: tuple[ControlReport, ...]
    #: The `error` advisories of the libraries in use.
    findings: tuple[Finding, ...]
    notices: tuple[str, ...]
    portable: bool = False
    #: What has computed that `portable` does not cover. The notices say why.
    not_portable: tuple[str, ...] = ()
    #: What has gone wrong in this process or its children that no control shows.
    problems: tuple[str, ...] = ()
    #: The libraries, or their functions, whose draws were taken for ids or delays and not seeded.
    left_random: tuple[str, ...] = ()
    _layer: LockFrame | None = field(default=None, compare=False)
    _request: Request | None = field(default=None, compare=False)

    @property
    def ok(self) -> bool:
        """Whether the process is locked, and `strict` would have nothing to raise."""
        is_troubled = self.findings or self.problems or self.not_portable
        return self.locked and not is_troubled and all(each.ok for each in self.controls)

    def __enter__(self) -> LockReport:
        if self._request is not None:
            self._request.enter()
        else:
            ENGINE.enter(self._layer)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._request is not None:
            self._request.close(check_drift=error is None)
        elif self._layer is not None:
            ENGINE.leave(self._layer, check_drift=error is None)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_layer": None, "_request": None}

    def _document(self) -> Document:
        from detsdk._audit.finding import section_for
        from detsdk._render.document import Document, Section

        problems = [each for each in self.controls if not each.ok]
        waiting = [each for each in self.controls if each.state == "pending"]
        others = [each for each in self.controls if each.ok and each.state != "pending"]
        sections = [
            Section("Problems", [_row(each) for each in problems]),
            Section("Problems in the run", [(problem,) for problem in self.problems]),
            *map(section_for, self.findings),
            Section("Controls", [_row(each) for each in others]),
            Section("Pending", _pending_rows(waiting)),
            Section("Notices", [(notice,) for notice in self.notices]),
        ]
        return Document(
            self._verdict(
                len(problems) + len(self.findings) + len(self.problems) + len(self.not_portable)
            ),
            sections,
        )

    def _verdict(self, problems: int) -> str:
        if not self.locked:
            return "Not locked: call detsdk.lock(seed)."
        seed = "no seed" if self.seed is None else f"seed {self.seed}"
        threads = "any thread count" if self.threads is None else count(self.threads, "thread")
        tally = Counter(each.state for each in self.controls)
        states = ", ".join(
            f"{tally[state]} {state}" for state in ("applied", "pending") if tally[state]
        )
        trouble = f", but not ok ({count(problems, 'problem')})" if problems else ""
        reach = ", portable" if self.portable else ""
        reach += f" except for {' and '.join(self.not_portable)}" if self.not_portable else ""
        return f"Locked with {seed} and {threads}{reach}{trouble}: {states or 'nothing applied'}."


def _row(control: ControlReport) -> tuple[str, str, str]:
    return control.name, control.state, ": ".join(filter(None, (control.value, control.detail)))


def _pending_rows(controls: list[ControlReport]) -> list[tuple[str, str]]:
    by_reason: dict[str, list[str]] = {}
    for control in controls:
        by_reason.setdefault(control.detail, []).append(control.name)
    return [
        (names[0] if len(names) == 1 else count(len(names), "control"), reason)
        for reason, names in by_reason.items()
    ]


def _control_report(slot: BoundControl) -> ControlReport:
    reading = ENGINE.read(slot)
    is_ok = not reading.is_problem or slot.library in ENGINE.dormant
    name, library = slot.spec.name, slot.library.name
    return ControlReport(name, library, reading.state, reading.value, reading.detail, is_ok)


def read_report(request: Request | None = None, *, enterable: bool = False) -> LockReport:
    """As the code inside `request` has it, or else the code outside any."""
    layer, callers = ENGINE.top, request or ENGINE.process_layer()
    if layer is None or callers is None:
        return LockReport(False, None, None, (), (), ENGINE.leftovers)
    commands.settle()
    settings = callers.settings
    slots = {**layer.slots, **(request.seeding.slots if request else {})}
    libraries = dict.fromkeys(slot.library for slot in slots.values())
    installed = [library for library in libraries if library.is_installed]
    notices = [*ENGINE.leftovers, *superseded]
    is_unseeded = layer.withholds_seeds and not children.is_worker()
    unseeded = [children.NOT_SEEDED] if is_unseeded else []
    if layer.withholds_seeds:
        notices.append(
            "This child is not seeded: its parent's seed would repeat its siblings' numbers."
        )
    if (process := scopes.root()) and process.key:
        notices.append(
            f"As a child or a split rank, this process has the streams of {process.key}."
        )
    if layer.earlier_seed is not None and not layer.is_for_requests:
        notices.append(
            f"Seeds are skipped, but generators that an earlier lock has seeded with "
            f"{layer.earlier_seed} stay seeded."
        )
    notices += [
        f"{library.name} was imported by another library; it is audited when it is first used."
        for library in installed
        if library in ENGINE.dormant
    ]
    if left_random := EVENT_LOG.values("left_random"):
        notices.append(
            f"Left random, as ids, names and delays must be: {', '.join(left_random)}. "
            "If your results depend on one of them, name its module in include=[...]."
        )
    gaps = ENGINE.portability_gaps(layer)
    notices += [each.text for each in wording.of_gaps(gaps)]
    return LockReport(
        locked=True,
        seed=settings.seed_in_use,
        threads=settings.threads_in_use,
        controls=tuple(_control_report(s) for s in slots.values() if s.library in installed),
        findings=tuple(ENGINE.findings(layer, [each for each in installed if each.is_loaded])),
        notices=tuple(notices),
        portable=settings.portable,
        not_portable=tuple(gaps),
        problems=tuple(dict.fromkeys(each.text for each in (*EVENT_LOG.problems(), *unseeded))),
        left_random=tuple(left_random),
        _layer=layer if enterable else None,
        _request=request if enterable else None,
    )
