"""Running the advisories' probes: scripts that print a line which starts with BAD, OK or SKIP."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from detsdk._audit.advisory import FOLDER, Advisory
from detsdk._audit.finding import Finding
from detsdk._audit.matching import about
from detsdk._environment.interpreter import Interpreter
from detsdk._environment.model import Environment, Install
from detsdk._environment.versions import is_affected
from detsdk._libraries import all_libraries
from detsdk._system.cpus import usable_cores
from detsdk._system.subprocesses import ProcessResult, run_all

_ANSWER = re.compile(r"^(BAD|OK|SKIP)\b[ :]*(.{0,300})", re.MULTILINE)
_RACE = " (it is a race, so this proves little)"
_OUTSIDE = "This release is outside the known range, but the probe shows the fault. "


@dataclass(frozen=True)
class ProbeResult:
    """What one probe gave for one package."""

    id: str
    package: str
    status: str
    detail: str
    #: It crashed, hung or raised an error, where a skip would have given its reason.
    failed: bool = False


def check(
    findings: Iterable[Finding],
    advisories: Sequence[Advisory],
    host: Environment,
    interpreter: Interpreter,
    on_start: Callable[[str], None] | None,
) -> tuple[tuple[Finding, ...], tuple[ProbeResult, ...]]:
    """Return the findings, with those that only a probe found, and every probe's result.

    A probe runs at any version and build, which is how new bad ones are caught. One that passes
    clears no finding, since it tries one input on one machine.
    """
    pairs = [
        (advisory, install)
        for install in host.libraries
        for advisory in about(install.package, advisories, host)
        if advisory.probe and is_affected(install.version, [advisory.probe.versions]) is not False
    ]
    results = run(pairs, interpreter, on_start)
    found = {(each.id, each.package): each for each in findings}
    for (advisory, install), result in zip(pairs, results):
        key = advisory.id, install.package
        if key not in found and result.status == "confirmed":
            note = _OUTSIDE if advisory.affected else ""
            found[key] = Finding.of(advisory, install.package, install.version, note, match="probe")
        if key in found:
            found[key] = replace(found[key], probe=result.status, probe_detail=result.detail)
    return tuple(found.values()), tuple(results)


def run(
    pairs: Sequence[tuple[Advisory, Install]],
    interpreter: Interpreter,
    on_start: Callable[[str], None] | None = None,
) -> list[ProbeResult]:
    """Run each advisory's probe in a child process, and return the results in order."""
    jobs = [
        interpreter.job(
            advisory.probe.script,
            install.package,
            seconds=advisory.probe.seconds,
            label=advisory.id,
            variables=_variables() if advisory.probe.script.is_relative_to(FOLDER) else {},
        )
        for advisory, install in pairs
        if advisory.probe
    ]
    finished = run_all(jobs, min(usable_cores(), 4), on_start)
    return [_result(*pair, process) for pair, process in zip(pairs, finished)]


def _variables() -> dict[str, str]:
    return {name: value for e in all_libraries() for name, value in e.probe_variables.items()}


def _result(advisory: Advisory, install: Install, process: ProcessResult) -> ProbeResult:
    printed = {word: text.strip() for word, text in _ANSWER.findall(process.stdout)}
    subject = advisory.id, install.package
    if "BAD" in printed:
        return ProbeResult(*subject, "confirmed", printed["BAD"] or "it printed BAD")
    if process.failure or not printed:
        failure = process.failure or "printed no line that starts with BAD, OK or SKIP"
        return ProbeResult(*subject, "not-run", f"it {failure}", failed=True)
    if "SKIP" in printed:
        return ProbeResult(*subject, "not-run", printed["SKIP"] or "it printed SKIP")
    caveat = _RACE if advisory.probe and advisory.probe.race else ""
    return ProbeResult(*subject, "not-reproduced", (printed["OK"] or "it printed OK") + caveat)
